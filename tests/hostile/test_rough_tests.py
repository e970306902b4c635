"""Tests that hang, crash or wreck their process give a correct report."""

import pytest
from projects import Project

PAIR = """
STATE = []

def test_victim():
    assert not STATE

def test_culprit():
    STATE.append(1)
"""


def culprits(ran):
    return {tuple(f["culprits"]): (f["kind"], f["affected"]) for f in ran.findings}


PAIR_FOUND = {("test_z.py::test_culprit",): ("victim", ["test_z.py::test_victim"])}


def test_tests_that_hang_or_crash_hide_nothing_behind_them(tmp_path):
    rough = """
        import ctypes, os, time
        import pytest

        def test_hangs(): time.sleep(1000)
        def test_segfaults(): ctypes.string_at(0)
        def test_exits(): os._exit(0)
        def test_stops_pytest(): pytest.exit("enough", returncode=0)
        def test_interrupts(): raise KeyboardInterrupt
        def test_reads_stdin(): input()
        def test_reads_descriptor_0(): assert os.read(0, 1) == b""
    """
    ran = Project(tmp_path, {"test_a.py": rough, "test_z.py": PAIR}).fuzz("--timeout", 3)

    assert culprits(ran) == PAIR_FOUND, ran.output
    assert list(ran.listed("unchecked")) == ["test_a.py::test_hangs"]
    assert set(ran.listed("always_failing")) == {
        f"test_a.py::test_{name}"
        for name in ("segfaults", "exits", "stops_pytest", "interrupts", "reads_stdin")
    }


@pytest.mark.slow
def test_a_test_that_closes_descriptors_is_never_clean(tmp_path):
    rough = "import os\ndef test_closes(): os.closerange(0, 1024)"
    ran = Project(tmp_path, {"test_a.py": rough, "test_z.py": PAIR}).fuzz("--rounds", 0)

    assert culprits(ran) == PAIR_FOUND, ran.output
    assert "test_a.py::test_closes" in ran.listed("always_failing") | ran.listed("unchecked")


@pytest.mark.slow
def test_a_gigabyte_of_output_is_not_kept(tmp_path):
    loud = """
        import os

        def test_prints():
            for _ in range(1024):
                os.write(1, b"x" * 2**20)
    """
    ran = Project(tmp_path, {"test_loud.py": loud}).fuzz("--no-guide", "--", "-s")

    assert (ran.status, ran.findings, ran.report["unchecked"]) == (3, [], []), ran.output
    assert len(ran.output) < 5000


@pytest.mark.slow
def test_leftover_threads_and_children_do_not_hold_up_a_run(tmp_path):
    suite = """
        import multiprocessing, subprocess, threading, time
        STATE = []

        def test_victim():
            assert not STATE

        def test_culprit():
            STATE.append(1)
            subprocess.Popen(["sleep", "1000"], start_new_session=True)
            multiprocessing.Process(target=time.sleep, args=[1000]).start()
            threading.Thread(target=time.sleep, args=[1000]).start()
    """
    ran = Project(tmp_path, {"test_z.py": suite}).fuzz("--timeout", 1000, "--budget", 100)

    found = {finding["kind"]: finding["culprits"] for finding in ran.findings}
    assert found == {kind: ["test_z.py::test_culprit"] for kind in ("victim", "blocked-exit")}
    assert not [leak for leak in ran.report["leaks"] if leak["store"] == "thread"]
    assert all(work["done"] == work["planned"] for work in ran.report["coverage"]["work"])


@pytest.mark.slow
def test_a_crash_that_depends_on_order_is_a_finding(tmp_path):
    files = {
        "test_crash.py": """
            import os
            STATE = []

            def test_victim():
                if STATE:
                    os.abort()

            def test_culprit():
                STATE.append(1)
        """,
        "test_pytest.py": """
            import os

            def test_victim():
                assert os.getcwd()

            def test_culprit(tmp_path):
                os.chdir(tmp_path)
                tmp_path.rmdir()
        """,
    }
    ran = Project(tmp_path, files).fuzz()

    found = culprits(ran)
    assert found.keys() == {(f"{file}::test_culprit",) for file in files}, ran.output
    for file in files:
        assert f"{file}::test_victim" in found[f"{file}::test_culprit",][1]
    assert "the test kills pytest with SIGABRT" in [finding["symptom"] for finding in ran.findings]


@pytest.mark.slow
def test_a_hang_that_depends_on_order_is_a_finding(tmp_path):
    suite = """
        import threading
        LOCK = threading.Lock()

        def test_victim():
            with LOCK:
                pass

        def test_culprit():
            LOCK.acquire()
    """
    ran = Project(tmp_path, {"test_z.py": suite}).fuzz("--timeout", 3)

    assert culprits(ran) == PAIR_FOUND, ran.output
    finding = ran.only("victim")
    assert (finding["symptom"], finding["stack"]) == (
        "the test hangs",
        ["test_z.py:5 in test_victim"],
    )


def test_a_leak_that_crashes_pytest_is_never_clean(tmp_path):
    suite = """
        import builtins, json, os, time

        def test_innocent(): pass

        def test_wrecks():
            builtins.open = json.dumps = time.time = time.monotonic = os.write = os.open = None
            builtins.isinstance = None
    """
    ran = Project(tmp_path, {"test_a.py": suite, "test_z.py": PAIR}).fuzz()

    assert culprits(ran) == PAIR_FOUND, ran.output
    assert list(ran.listed("always_failing") | ran.listed("unchecked")) == [
        "test_a.py::test_wrecks"
    ]


@pytest.mark.slow
def test_a_crashed_worker_blames_nobody(tmp_path):
    suite = """
        import os

        def test_exits(): os._exit(1)
        def test_exits_on_a_worker():
            if "PYTEST_XDIST_WORKER" in os.environ:
                os._exit(1)
        def test_one(): pass
        def test_two(): pass
    """
    project = Project(tmp_path, {"test_a.py": suite}, plugins=["xdist.plugin"])
    ran = project.fuzz("--workers", 2, "--rounds", 1)

    assert "Traceback" not in ran.output
    assert list(ran.listed("always_failing")) == ["test_a.py::test_exits"], ran.output
    named = {test for f in ran.findings for test in (*f["culprits"], *f["affected"])}
    named |= {*ran.listed("unchecked"), *ran.listed("flaky")}
    assert named == {"test_a.py::test_exits_on_a_worker"}, ran.output


def test_files_that_cannot_be_imported_are_unchecked_and_the_rest_is_searched(tmp_path):
    broken = {
        "test_a_hangs.py": "import time; time.sleep(1000)",
        "test_b_syntax.py": "def test(:",
        "test_c_raises.py": "import no_such_module",
        "test_d_dies.py": "import os; os._exit(0)",
        "test_e_exits.py": "import sys; sys.exit(0)",
    }
    ran = Project(tmp_path, {**broken, "test_z.py": PAIR}).fuzz("--timeout", 3)

    assert culprits(ran) == PAIR_FOUND, ran.output
    assert ran.listed("unchecked").keys() == broken.keys()
    assert "did not end in time" in ran.listed("unchecked")["test_a_hangs.py"]
    assert "no_such_module" in ran.listed("unchecked")["test_c_raises.py"]


@pytest.mark.slow
def test_an_import_that_crashes_only_after_another_is_a_finding(tmp_path):
    files = {
        "app.py": "STATE = []",
        "test_a.py": "import app\napp.STATE.append(1)\ndef test_a(): pass",
        "test_b.py": "import app, os\nif app.STATE: os.abort()\ndef test_b(): pass",
        "test_c.py": "def test_c(): pass",
    }
    ran = Project(tmp_path, files).fuzz()

    assert culprits(ran) == {("test_a.py",): ("collection", ["test_b.py::test_b"])}, ran.output
    assert not ran.listed("unchecked")
