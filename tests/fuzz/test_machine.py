from contextlib import nullcontext

import pytest
from hypothesis import settings
from hypothesis.stateful import invariant, run_state_machine_as_test
from projects import Project

from isolation_suite.stateful import SETTINGS, open_machine

FILES = {
    f"{folder}/test_{folder}{n}.py": "def test_a(): pass\ndef test_b(): pass\n"
    for folder in "xyz"
    for n in range(2)
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return Project(tmp_path, FILES)


def runs_of_the_machine(project, seed, jobs):
    ran = project.fuzz("--seed", seed, "--jobs", jobs, "--fresh", "--verbose")
    assert (ran.status, ran.report["coverage"]["cut_short"]) == (0, None)
    assert ran.report["coverage"]["generated_shapes"] >= 12
    lines = (line for line in ran.output.splitlines() if "for the state machine: " in line)
    return sorted(line.partition(" s: ")[2] for line in lines)


@pytest.mark.slow
def test_a_seed_draws_the_same_shapes_on_any_number_of_cores(project):
    runs = runs_of_the_machine(project, seed=7, jobs=1)
    assert runs_of_the_machine(project, seed=7, jobs=2) == runs != []
    assert runs_of_the_machine(project, seed=8, jobs=2) != runs


@pytest.mark.parametrize("option", ["--rounds=0", "--no-guide"])
def test_a_search_that_an_option_narrows_is_incomplete(project, option):
    ran = project.tool("fuzz", option, "--report-dir", project.reports)
    assert (ran.status, option.partition("=")[0] in ran.output.splitlines()[-1]) == (3, True)


@pytest.mark.parametrize(
    "source, raises",
    [
        ("import os\ndef test_a(): pass\ndef test_coin(): assert os.urandom(1)[0] > 99\n", False),
        ("seen = []\ndef test_a(): assert not seen\ndef test_b(): seen.append(1)\n", True),
    ],
    ids=["flaky", "victim"],
)
def test_the_public_machine_fails_only_for_a_confirmed_finding(project, source, raises):
    project.write({"x/test_x0.py": source})
    expected = pytest.raises(AssertionError, match="outcomes_hold") if raises else nullcontext()
    with open_machine(project.folder) as machine, expected:
        run_state_machine_as_test(machine, settings=settings(SETTINGS, derandomize=True))


def test_an_invariant_of_ones_own_fails_the_machine_with_a_small_shape(project):
    broken = []
    with open_machine(project.folder) as machine:

        class Mine(machine):
            @invariant()
            def x_runs_first(self):
                if self.last and not next(iter(self.last.results)).startswith("x/"):
                    broken.append(self.last.shape)
                    pytest.fail("another folder ran first")

        with pytest.raises(pytest.fail.Exception, match="another folder"):
            run_state_machine_as_test(Mine, settings=settings(SETTINGS, derandomize=True))
    assert len(broken[-1].paths) <= 1


def test_keep_going_ends_with_the_budget_though_every_shape_is_remembered(tmp_path):
    project = Project(tmp_path, {"test_a.py": "def test_a(): pass\n"})
    ran = project.tool("fuzz", "--keep-going", "--budget", 5, "--report-dir", project.reports)
    # Whether the search is also complete by then depends on the machine's load.
    ending = ran.status, ran.report["coverage"]["cut_short"]
    assert ending in [(0, None), (3, "the budget is spent")]
