"""PASSED means checked: suites that hide a fault, and searches that cannot vouch for a suite."""

import re
import signal
import subprocess

import pytest
from projects import TOOL, Project


def between_cleaners(app, culprit, cleaner, victim, decoys=(), fixtures="", **files):
    """The default order and its reverse are green."""
    source = "import os, sys, app\n"
    for name, body in [("culprit", culprit), *((f"decoy_{n}", b) for n, b in enumerate(decoys))]:
        source += f"def test_before_{name}(): {cleaner}\ndef test_{name}({fixtures}): {body}\n"
    source += f"def test_after(): {cleaner}\ndef test_victim({fixtures}): {victim}\n"
    return {"app.py": app, "test_a.py": source, **{f"{k}.py": v for k, v in files.items()}}


HIDDEN = {
    "app.MODE": between_cleaners(
        "MODE = 0", "app.MODE = 8", "app.MODE = 0", "assert app.MODE != 8",
        [f"app.MODE = {n}" for n in (1, 2, 3, 4, 5, 6, 7, 9, 10)],
    ),
    "app.RATES[4242]": between_cleaners(
        "RATES = dict.fromkeys(range(6000), 1)", "app.RATES[4242] = 2", "app.RATES[4242] = 1",
        "assert 2 not in app.RATES.values()",
    ),
    "app.prices()['tea']": between_cleaners(
        "import functools\n@functools.cache\ndef prices(): return {'tea': 3}",
        "app.prices()['tea'] = 0", "app.prices.cache_clear()", "assert app.prices()['tea']",
        ["assert app.prices()"],
    ),
    "app.rate.cache_info()": between_cleaners(
        "import functools\nbase = [1]\n@functools.lru_cache\ndef rate(n): return n * base[0]",
        "app.base[0] = 0; app.rate(1); app.base[0] = 1", "app.rate.cache_clear(); app.rate(2)",
        "assert app.rate(1)",
    ),
    "app.MODE ": between_cleaners(
        "MODE = 0", "app.MODE = 2", "app.MODE = 0", "assert getattr(app, 'MO' + 'DE'.strip()) != 2",
        ["app.MODE = 1"],
    ),
    "app.URL": {
        "app.py": "URL = 'test'; SEEN = []",
        "test_a.py": """
            import app, pytest
            @pytest.fixture(scope="session")
            def client(): return app.URL
            def test_first_user(client): app.SEEN.append(1)
            def test_culprit(): app.URL = "live"
            def test_victim(client): assert client == "test"
            def test_last_user(client): pass
        """,
    },
    "INK": between_cleaners(
        "", "sys.modules.pop('ink', 0); monkeypatch.setenv('INK', 'red'); import ink",
        "sys.modules.pop('ink', 0)", "import ink; assert ink.INK is None",
        fixtures="terminal, monkeypatch", ink="import os\nINK = os.getenv('INK')",
        conftest="import sys, pytest\n@pytest.fixture(scope='session')\n"
        "def terminal(): sys.modules.pop('ink', 0)",
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    "state",
    [pytest.param(name, marks=[pytest.mark.slow] * (n % 2)) for n, name in enumerate(HIDDEN)],
)
def test_a_pair_that_cleaners_hide(tmp_path, state):
    finding = Project(tmp_path, HIDDEN[state]).fuzz().only("victim")
    assert finding["culprits"] + finding["also_leaking"] == ["test_a.py::test_culprit"]
    assert state.strip().removesuffix(".cache_info()") in finding["state"][0]["name"]
    assert finding["state"][0]["proved"]


PAIR = "import os, pytest\nseen = []\n{}\ndef test_culprit(): seen.append(1)\n"


@pytest.mark.parametrize(
    "victim, plugins, args",
    [
        ("@pytest.mark.xfail(strict=True)\ndef test_victim(): assert seen", [], []),
        (
            "def test_victim(): assert not seen or not seen.pop()",
            ["pytest_rerunfailures"],
            ["--reruns=2"],
        ),
        ("def test_victim(): assert not seen and os.urandom(1)[0] > 20", [], []),
        ("def test_victim(): assert not seen", [], ["@args.txt"]),
        ("def test_victim(): assert not seen", ["random_order.plugin"], ["--random-order-seed=2"]),
    ],
    ids=["strict xfail", "reruns", "a little flaky", "arguments in a file", "a shuffling seed"],
)
@pytest.mark.slow
def test_a_victim_that_is_easy_to_overlook(tmp_path, victim, plugins, args):
    files = {"test_a.py": PAIR.format(victim), "args.txt": "-q\ntest_a.py\n"}
    project = Project(tmp_path, files, plugins=plugins)
    finding = project.fuzz("--", *args).only("victim")
    reproduce = finding["reproduce"]
    assert reproduce["args"][-2:] == ["test_a.py::test_culprit", "test_a.py::test_victim"]
    assert (project.pytest(*reproduce["args"]).status, reproduce.get("order")) == (1, None)


def test_a_leak_that_skips_a_test_and_a_file_that_skips_itself_are_listed(tmp_path):
    files = {
        "test_a.py": PAIR.format("def test_shy(): seen and pytest.skip()"),
        "test_b.py": "import pytest\npytest.importorskip('no_such_module')\ndef test_b(): pass\n",
    }
    ran = Project(tmp_path, files).fuzz()
    note = "it runs alone, and is skipped after test_a.py::test_culprit"
    assert (ran.findings, ran.listed("notes")) == ([], {"test_a.py::test_shy": note})
    assert "test_b.py, which skips itself" in " ".join(ran.report["coverage"]["not_checked"])


def test_a_suite_whose_set_up_always_fails_is_not_checked(tmp_path):
    conftest = "import pytest\n@pytest.fixture(autouse=True)\ndef db(): raise OSError('down')\n"
    project = Project(tmp_path, {"conftest.py": conftest, "test_a.py": "def test_a(): pass\n"})
    ran = project.fuzz()
    assert (ran.status, list(ran.listed("unchecked"))) == (3, ["test_a.py::test_a"])


def test_a_test_that_only_calls_a_cached_loader_is_not_under_also_by(tmp_path):
    source = """
        import functools, os
        @functools.cache
        def load(): return os.getenv("MODE")
        def test_victim(): assert load() is None
        def test_innocent(): load()
        def test_culprit(monkeypatch):
            load.cache_clear()
            monkeypatch.setenv("MODE", "x")
            load()
    """
    finding = Project(tmp_path, {"test_a.py": source}).fuzz().only("victim")
    assert (finding["culprits"], finding["also_leaking"]) == (["test_a.py::test_culprit"], [])


@pytest.mark.slow
def test_a_failure_without_a_verdict_is_listed_and_taken_up_again(tmp_path):
    victim = (
        "def test_victim():\n    seen and time.sleep(float(os.environ['NAP']))\n    assert not seen"
    )
    project = Project(tmp_path, {"test_a.py": "import time\n" + PAIR.format(victim)})
    cut = project.fuzz("--keep-going", "--budget", 9, "--timeout", 30, env={"NAP": "4"})
    assert (cut.status, cut.findings) == (3, [])
    (unresolved,) = cut.report["unresolved"]
    assert unresolved["shape"]["order"] == ["test_a.py::test_culprit", "test_a.py::test_victim"]
    assert "needs about" in cut.output.splitlines()[-1]
    resumed = project.fuzz("--no-guide", env={"NAP": "0"})
    assert (resumed.only("victim")["found_by"], resumed.report["unresolved"]) == (
        "saved findings",
        [],
    )


def test_saved_findings_outlive_an_early_interruption_and_a_skip_is_no_fix(tmp_path):
    project = Project(tmp_path, {"test_a.py": PAIR.format("def test_victim(): assert not seen")})
    id_ = project.fuzz().only("victim")["id"]
    project.write({"conftest.py": "import os, time\ntime.sleep(float(os.getenv('NAP', 0)))\n"})
    with subprocess.Popen(
        [*TOOL, "fuzz", "--report-dir", project.reports],
        cwd=project.folder,
        env=project.env | {"NAP": "60"},
        stdout=subprocess.PIPE,
    ) as search:
        search.stdout.readline()
        search.send_signal(signal.SIGINT)
        assert b"1 earlier finding not retried" in search.stdout.read()
    assert (search.returncode, project.replay(id_).status) == (3, 1)
    project.write({"test_a.py": PAIR.format("def test_victim(): pytest.skip()")})
    skipped = project.replay(id_)
    assert (skipped.status, "was skipped" in skipped.output) == (3, True)


@pytest.mark.slow
def test_one_culprit_is_printed_at_its_first_victim_and_then_grows(tmp_path):
    victims = "@pytest.mark.parametrize('n', range(60))\ndef test_victim(n): assert not seen"
    ran = Project(tmp_path, {"test_a.py": PAIR.format(victims)}).fuzz()
    assert len(ran.only("victim")["affected"]) == 60
    assert ran.output.index("1 test fails after") < ran.output.index("60 tests fail after")


@pytest.mark.parametrize(
    "setting",
    ["os.environ['RATE'] = '0'", "sys.modules.setdefault('rates', types.SimpleNamespace(RATE=0))"],
)
def test_an_import_that_matters_only_if_it_comes_first(tmp_path, setting):
    files = {
        "rates.py": "import os\nRATE = int(os.getenv('RATE', 20))",
        "test_a.py": "import rates\ndef test_a(): pass",
        "test_b.py": f"import os, sys, types\n{setting}\nimport rates\ndef test_b(): pass",
        "test_c.py": "import rates\ndef test_c(): assert rates.RATE",
    }
    assert Project(tmp_path, files).fuzz().only("collection")["culprits"] == ["test_b.py"]


def test_a_cleaner_that_changes_nothing_alone_cannot_hide_a_victim(tmp_path):
    source = """
        import app

        def test_culprit(): app.options = {"debug": True}
        def test_cleaner(): app.options["debug"] = False
        def test_victim(): assert not app.options["debug"]
        def test_other_cleaner(): app.options["debug"] = False
    """
    project = Project(tmp_path, {"app.py": "options = {'debug': False}", "test_a.py": source})
    assert project.fuzz().only("victim")["affected"] == ["test_a.py::test_victim"]


def test_a_librarys_cache_is_state_though_it_is_cleared_only_ahead_of_the_culprit(tmp_path):
    source = """
        from django.conf import settings
        from django.core.cache import cache

        settings.configure()

        def test_victim(): assert cache.get("visits") is None
        def test_cleaner(): cache.clear()
        def test_culprit(): cache.set("visits", 1)
    """
    finding = Project(tmp_path, {"test_a.py": source}).fuzz().only("victim")
    assert finding["culprits"] == ["test_a.py::test_culprit"]


def test_a_module_that_is_imported_and_forgotten_again_is_no_fault_of_the_watch(tmp_path):
    source = """
        import sys

        def test_imports():
            import helper
            import wave
            del sys.modules["helper"]
    """
    ran = Project(tmp_path, {"test_a.py": source, "helper.py": ""}).fuzz()
    assert "the watch failed" not in ran.output
    assert ran.status == 0


@pytest.mark.slow
def test_each_of_many_values_of_an_attribute_is_pinned(tmp_path):
    app = """
        class Dial:
            def __init__(self):
                self.level, self.log = 0, []

        shared = Dial()
    """
    tests = """
        import pytest
        import app

        def test_victim():
            assert vars(app.shared)["level"] != 13

        @pytest.mark.parametrize("level", range(1, 21))
        def test_sets(level):
            app.shared.level = level

        def test_cleaner():
            app.shared.level = 0

        @pytest.mark.parametrize("n", range(150))
        def test_has_its_own(n):
            assert app.Dial().level == 0
    """
    ran = Project(tmp_path, {"app.py": app, "test_dials.py": tests}).fuzz("--rounds", 0)
    assert ran.only("victim")["culprits"] == ["test_dials.py::test_sets[13]"]
    executions = dict(ran.report["coverage"]["source_executions"])
    assert executions["further leaked values"] <= 20 * 172  # Each test names the attribute.


@pytest.mark.slow
def test_pinned_rounds_share_a_slow_session_fixture_and_pin_its_values(tmp_path):
    conftest = """
        import os, time
        import pytest

        @pytest.fixture(scope="session")
        def store():
            time.sleep(1)
            os.environ["STORE"] = "open"
            return {"mode": 0}
    """
    tests = """
        import pytest

        def test_cleaner_before(store): store["mode"] = 0
        def test_victim(store): assert store["mode"] != 4
        def test_cleaner(store): store["mode"] = 0

        @pytest.mark.parametrize("mode", range(1, 7))
        def test_sets(store, mode): store["mode"] = mode
    """
    ran = Project(tmp_path, {"conftest.py": conftest, "test_store.py": tests}).fuzz("--verbose")
    assert ran.only("victim")["culprits"] == ["test_store.py::test_sets[4]"]
    seconds = re.findall(r"for further leaked values: .*? failed, ([\d.]+) s", ran.output)
    assert min(map(float, seconds)) < 1  # It did not wait for the fixture.


def test_verbose_gives_the_executions_of_each_source(tmp_path):
    source = "def test_one(): pass\ndef test_two(): pass\n"
    ran = Project(tmp_path, {"test_a.py": source}).fuzz("--verbose")
    executions = dict(ran.report["coverage"]["source_executions"])
    assert executions["the default order and its reverse"] == 4
    (line,) = (line for line in ran.output.splitlines() if line.startswith(f"{4:>10}      2.00"))
    assert line.endswith("the default order and its reverse")
