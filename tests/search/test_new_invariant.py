"""A new invariant is one file: a copy of the package gains one, and nothing else is edited."""

import shutil
import sys
from pathlib import Path

import isolation_suite.strategies
import pytest
from projects import Project

NO_LOCK_FILES = '''
"""No test writes a lock file."""

from isolation_suite.model.finding import State
from isolation_suite.model.wording import Wording
from isolation_suite.search.cases import Violation
from isolation_suite.search.investigate.writers import blaming_the_writer


def check(run, known):
    for write in run.writes:
        if write.path.endswith(".lock"):
            state = State(write.path, "(free)", "(taken)")
            yield Violation(known.canon.shown(write.path), run, state, write.owner)


INVARIANT = blaming_the_writer(
    "no_lock_is_taken", check, "lock-file", Wording("a lock is taken by {culprit}", "locked")
)
'''
SUITE = """
    from pathlib import Path

    def test_quiet():
        pass

    def test_locks():
        Path("app.lock").write_text("mine")
"""
RUN_THE_MACHINE = """
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test
from isolation_suite.stateful import SETTINGS, open_machine

with open_machine(".", most_workers=0) as machine:
    run_state_machine_as_test(machine, settings=settings(SETTINGS, phases=[Phase.generate]))
"""


@pytest.fixture
def project(tmp_path):
    copy = tmp_path / "site" / "isolation_suite"
    for folder in isolation_suite.__path__:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
    strategies = Path(isolation_suite.strategies.__file__).parent
    shutil.copytree(strategies, copy / "strategies", dirs_exist_ok=True)
    (copy / "invariants" / "locks.py").write_text(NO_LOCK_FILES)
    project = Project(tmp_path, {"test_app.py": SUITE})
    project.env["PYTHONPATH"] = str(copy.parent)
    return project


def test_it_is_found_printed_stored_and_replayed(project):
    ran = project.fuzz()
    finding = ran.only("lock-file")
    assert (ran.status, finding["culprits"]) == (1, ["test_app.py::test_locks"])
    assert "a lock is taken by test_app.py::test_locks" in ran.output
    assert any(line.split()[:2] == ["locked", "app.lock"] for line in ran.output.splitlines())

    replayed = project.replay()
    assert replayed.status == 1
    assert f"lock-file {finding['id']} still happens" in replayed.output

    project.write({"test_app.py": SUITE.replace("app.lock", "app.txt")})
    replayed = project.replay()
    assert replayed.status == 0
    assert f"lock-file {finding['id']} fixed" in replayed.output


def test_it_is_an_invariant_of_the_state_machine(project):
    ran = project.run(sys.executable, "-c", RUN_THE_MACHINE)
    assert "IsolationBroken: no_lock_is_taken is broken for app.lock" in ran.output, ran.output
