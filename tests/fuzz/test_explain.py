import pytest
from projects import Project

SOURCE = """
    import os
    seen = set()
    def test_victim(): assert seen != {"a", "c"}
    def test_a(): seen.add("a")
    def test_b(): seen.add("b")
    def test_c(): seen.add("c")
    def test_fine(): pass
    def test_broken(): assert 1 == 2
    def test_coin(): assert os.urandom(1)[0] > 127
    def test_reader(): assert "b" not in seen
"""


@pytest.fixture
def explain(tmp_path):
    project = Project(tmp_path, {"test_x.py": SOURCE})
    log = [("gw0", "c"), ("gw1", "b"), ("gw0", "fine"), ("gw0", "a"), ("gw0", "victim")]
    project.write({"ci.log": "".join(f"[{w}] [ 50%] PASSED test_x.py::test_{t}\n" for w, t in log)})
    own = ["--report-dir", project.reports]
    return lambda name, *args: project.tool("explain", f"test_x.py::test_{name}", *own, *args)


def test_it_takes_the_failing_order_from_an_xdist_log(explain):
    ran = explain("victim", "--order", "ci.log")
    assert ran.only("victim")["culprits"] == ["test_x.py::test_c", "test_x.py::test_a"]
    assert ran.status == 1


def test_without_a_log_it_looks_at_that_test_only(explain):
    assert explain("reader").only("victim")["affected"] == ["test_x.py::test_reader"]


@pytest.mark.parametrize(
    "name, status, verdict",
    [
        ("broken", 0, "fails alone, and in every run"),
        ("coin", 0, "flaky: "),
        ("fine", 3, "could not reproduce"),
    ],
)
@pytest.mark.slow
def test_the_other_answers(explain, name, status, verdict):
    ran = explain(name)
    assert (ran.status, ran.findings) == (status, [])
    assert ran.output.splitlines()[-1].startswith(verdict)


def test_a_misspelt_id_gets_a_suggestion(explain):
    ran = explain("victin")
    assert (ran.status, "did you mean test_x.py::test_victim?" in ran.output) == (2, True)


def test_it_answers_when_the_budget_ends_first(tmp_path):
    source = """
        import time
        seen = []
        def test_culprit(): seen.append(1)
        def test_victim():
            time.sleep(2 * len(seen))
            assert not seen
    """
    project = Project(tmp_path, {"test_a.py": source})
    own = ["--budget", 4, "--timeout", 30, "--report-dir", project.reports]
    ran = project.tool("explain", "test_a.py::test_victim", *own)
    assert ran.status == 3
    assert ran.output.splitlines()[-1].startswith("not explained, as the budget is spent: ")
