import re
import subprocess
import sys

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.model.events import Item, Setup
from isolation_suite.project.ci_log import read_order
from isolation_suite.project.suite import Suite

A, B, ODD = (
    "tests/test_a.py::test_a",
    "my tests/test_b.py::T::test_b",
    "tests/test_a.py::test_a[x y::z]",
)
SUITE = Suite(Setup((".",), (), (), True, (), "no"), [Item(t, 1, None, False) for t in (A, B, ODD)])


def order_of(tmp_path, text, encoding="utf-8", suite=SUITE):
    (tmp_path / "log").write_bytes(text.encode(encoding))
    return read_order(tmp_path / "log", suite)


@pytest.mark.parametrize(
    "text",
    [
        f"{B}\n{ODD}\n{A}\n",
        f"\ufeff{B}\r\n\r\n  ./{ODD}  \r\n{A}",
        f"collected 3 items\n{B} PASSED [ 33%]\n{ODD} SKIPPED (no) [ 66%]\n{A} FAILED [100%]\n",
        "".join(f"2026-01-01T10:00:00.1Z {t} \x1b[32mPASSED\x1b[0m\n" for t in (B, ODD, A)),
        f'[\n"{B}",\n"{ODD}",\n"{A}"\n]',
        f"{B}\n{ODD}\n{A}\n".replace("/", "\\"),
    ],
    ids=["list", "saved-on-windows", "verbose", "ci", "json", "backslashes"],
)
def test_a_serial_order_however_it_was_saved(tmp_path, text):
    assert order_of(tmp_path, text) == [[B, ODD, A]]


def test_the_summary_is_not_part_of_the_order(tmp_path):
    text = f"{B} PASSED\n==== short test summary info ====\nFAILED {A} - oops\n"
    assert order_of(tmp_path, text) == [[B]]


def test_each_xdist_worker_has_its_own_order(tmp_path):
    text = f"{A}\n{B}\n[gw1] [ 33%] PASSED {B}\n{ODD}\n"
    text += f"[gw0] [ 66%] PASSED {A}\n[gw1] FAILED {ODD}@db\n"
    assert order_of(tmp_path, text) == [[B, ODD], [A]]


def test_a_file_without_ids_says_what_is_needed(tmp_path):
    with pytest.raises(UsageError, match=r"names none.*pytest -v.*--junitxml"):
        order_of(tmp_path, "hello\n")


FILES = {
    "tests/test_a.py": (
        "import pytest, warnings\n"
        "def test_a(): warnings.warn('careful'); assert False\n"
        "@pytest.mark.xdist_group('db')\n"
        "@pytest.mark.parametrize('x', ['x y::z'], ids=str)\n"
        "def test_odd(x): pass\n"
    ),
    "my tests/test_b.py": "class T:\n    __test__ = True\n    def test_b(self): pass\n",
    "tests/v1.0/test_c.py": "def test_é(): pass\ndef test_a(): pass\n",
}
RAN = [
    B,
    "tests/v1.0/test_c.py::test_é",
    "tests/v1.0/test_c.py::test_a",
    A,
    "tests/test_a.py::test_odd[x y::z]",
]
REAL = Suite(SUITE.setup, [Item(test, 1, None, False) for test in sorted(RAN)])


@pytest.fixture(scope="module")
def run_pytest(tmp_path_factory):
    project = tmp_path_factory.mktemp("top") / "project"
    for name, text in {"pytest.ini": "", **FILES}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text, "utf-8")

    def run(*args):
        """The log and the XML."""
        paths = "my tests", "tests/v1.0/test_c.py", "tests/test_a.py"
        command = [sys.executable, "-m", "pytest", "--junitxml=out.xml", *args, *paths]
        done = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8")
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return done.stdout, (project / "out.xml").read_text("utf-8")

    return run


@pytest.fixture(scope="module")
def verbose(run_pytest):
    return run_pytest("-v", "--color=yes", "-rA", "--durations=0")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_real_log_and_its_xml_give_the_order_in_any_encoding(tmp_path, verbose, encoding):
    for text in verbose:
        text = "\ufeff" * ("16" in encoding) + text.replace("\n", "\r\n")
        assert order_of(tmp_path, text, encoding, REAL) == [RAN]


PREFIXES = {
    "github": "2026-01-01T10:00:00.1234567Z ",
    "gh": "test (3.12)\tRun pytest\t2026-01-01T10:00:00.1234567Z ",
    "gitlab": "2026-01-01T10:00:00.123456Z 01O \x1b[0K",
    "gitlab-continued": "2026-01-01T10:00:00.123456Z 01O+",
    "jenkins": "[12:00:01] ",
    "compose": "\x1b[36mtests-1  | \x1b[0m2026-01-01T10:00:00.123456789Z ",
}


def stamped(text, prefix):
    return re.sub("(?m)^", prefix, text)


@pytest.mark.parametrize("ci", PREFIXES)
def test_what_ci_adds_is_passed_over(tmp_path, verbose, ci):
    text = stamped(f"+ pytest -v --deselect {A}\n{verbose[0]}", PREFIXES[ci])
    assert order_of(tmp_path, text, suite=REAL) == [RAN]


def test_of_several_runs_the_one_that_failed_counts(tmp_path, verbose, run_pytest):
    passed, _ = run_pytest("-v", "-k", "test_odd")
    assert order_of(tmp_path, passed + verbose[0] + passed, suite=REAL) == [RAN]


@pytest.mark.parametrize(
    "args",
    [
        "-o junit_family=xunit1",
        "-o junit_family=xunit2 --junit-prefix=py311",
        "--rootdir=..",
        "-n 1 --dist=loadgroup",
    ],
)
def test_junit_xml_however_it_was_written(tmp_path, run_pytest, args):
    _, xml = run_pytest(*args.split())
    assert order_of(tmp_path, xml, suite=REAL) == [RAN]


def test_a_namesake_from_another_folder_is_not_taken_for_ours(tmp_path, verbose):
    xml = verbose[1].replace('"my tests.test_b.T"', '"other.my tests.test_b.T"')
    assert order_of(tmp_path, xml, suite=REAL) == [RAN[1:]]


def test_truncated_xml_is_refused(tmp_path, verbose):
    with pytest.raises(UsageError, match="truncated or damaged XML"):
        order_of(tmp_path, verbose[1][:-40], suite=REAL)


@pytest.mark.parametrize("args", ["-rA", "-q", "-qs --tb=no", "-q -k test_odd", "-n 1"])
def test_a_log_that_is_not_verbose_holds_no_order(tmp_path, run_pytest, args):
    log, _ = run_pytest(*args.split())
    for text in (log, stamped(log, PREFIXES["github"])):
        with pytest.raises(UsageError, match=r"holds no order.* -v .*--junitxml"):
            order_of(tmp_path, text, suite=REAL)


def test_a_pasted_summary_holds_no_order(tmp_path):
    with pytest.raises(UsageError, match="holds no order"):
        order_of(tmp_path, f"FAILED {A} - assert False\nERROR {B}\n")
