"""Tests that fail for reasons of their own blame nobody."""

import pytest
from projects import Project


def test_flaky_and_always_failing_tests_are_listed_apart(tmp_path):
    source = """
        import os, random
        DRAWN_ON_IMPORT = random.random()
        seen = []
        def test_leaks(): seen.append(random.random())
        def test_broken(): assert 1 == 2
        def test_on_import(): assert DRAWN_ON_IMPORT > 0.5
        def test_10(): assert os.urandom(1)[0] > 25
        def test_30(): assert random.random() > 0.3
        def test_50(): assert os.urandom(1)[0] > 127
    """
    ran = Project(tmp_path, {"test_a.py": source, "test_b.py": "def test_b(): pass\n"}).fuzz()
    assert ran.findings == []
    assert ran.listed("always_failing")["test_a.py::test_broken"] == "assert 1 == 2"
    assert "test_a.py::test_50" in ran.listed("flaky")


@pytest.mark.slow
def test_what_a_shared_session_fixture_draws_at_random_is_blamed_on_nobody(tmp_path):
    conftest = """
        import os, time, pytest
        @pytest.fixture(scope="session", autouse=True)
        def drawn():
            time.sleep(0.35)
            return os.urandom(1)[0]
    """
    files = {"conftest.py": conftest, "test_b.py": "def test_lucky(drawn): assert drawn > 127"}
    files["test_a.py"] = "seen = []\ndef test_leaks(): seen.append(1)"
    ran = Project(tmp_path, files).fuzz()
    assert (ran.findings, ran.listed("always_failing")) == ([], {}), ran.output


def test_a_test_that_fails_only_in_a_fork_is_not_reported(tmp_path):
    source = "import os\nPID = os.getpid()\ndef test_same_process(): assert os.getpid() == PID\n"
    ran = Project(tmp_path, {"test_a.py": source}).fuzz()
    assert (ran.status, ran.findings, ran.report["always_failing"], ran.report["flaky"]) == (
        0,
        [],
        [],
        [],
    )


@pytest.mark.slow
def test_explain_looks_on_past_a_failure_that_only_forks_cause(tmp_path):
    source = """
        import os
        PID, seen = os.getpid(), []
        def test_first(): seen.append("first")
        def test_victim():
            assert "last" not in seen and (os.getpid() == PID or not seen)
        def test_last(): seen.append("last")
    """
    project = Project(tmp_path, {"test_a.py": source})
    ran = project.tool("explain", "test_a.py::test_victim", "--report-dir", project.reports)
    assert ran.only("victim")["culprits"] == ["test_a.py::test_last"]


@pytest.mark.slow
def test_parameters_numbered_in_set_order_are_not_blamed_on_anyone(tmp_path):
    source = """
        import pytest
        ready = []
        def test_setter(): ready.append(1)
        @pytest.mark.parametrize("word", [[word] for word in {"a", "b", "c", "d"}])
        def test_some(word): assert ready or word != ["a"]
        def test_always(): assert ready
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz()
    assert ran.only("brittle")["affected"] == ["test_a.py::test_always"]


@pytest.mark.slow
def test_pollution_that_bites_only_sometimes_comes_with_its_rates(tmp_path):
    source = """
        import os
        seen = []
        def test_culprit(): seen.append(1)
        def test_innocent(): pass
        def test_victim(): assert not seen or os.urandom(1)[0] < 128
    """
    project = Project(tmp_path, {"test_a.py": source})
    ran = project.tool("explain", "test_a.py::test_victim", "--report-dir", project.reports)
    finding = ran.only("victim")
    assert finding["culprits"] == ["test_a.py::test_culprit"]
    rates = finding["rates"]
    assert rates["control_failed"] == 0 < rates["reproduce_failed"] < rates["runs"]
