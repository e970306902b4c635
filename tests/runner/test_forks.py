"""A run does what its shape says, whichever process it is forked from."""

import re
import sys
from contextlib import closing

from projects import Project

from isolation_suite.model.finding import Project as Target
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.project.discovery import discover
from isolation_suite.project.options import Options
from isolation_suite.runner.runner import Runner
from isolation_suite.search.session import open_runner


def test_the_whole_suite_in_a_fork_of_a_pytest_that_was_given_one_file(tmp_path, sandbox):
    project = Project(tmp_path, {f"tests/test_{n}.py": "def test(): pass\n" for n in "ab"})
    target = Target(str(project.folder), sys.executable)
    with closing(Runner(target, jobs=1, timeout=60, hash_seed=1, sandbox=sandbox)) as runner:
        listing = runner.run(RunShape(order=()), Method(items=True))
        runner.learn(listing.setup, listing.files)
        one = runner.run(RunShape(("tests/test_b.py",), hash_seed=2), Method())
        whole = runner.run(RunShape(hash_seed=2), Method())
    assert list(one.results) == ["tests/test_b.py::test"]
    assert list(whole.results) == ["tests/test_a.py::test", "tests/test_b.py::test"]


def test_short_runs_share_a_slow_session_fixture_and_each_gets_it_unused(tmp_path):
    source = """
        import os, time
        import pytest

        @pytest.fixture(scope="session")
        def rows():
            time.sleep(0.4)
            return [os.urandom(8).hex()]

        def test_adds(rows):
            rows.append("added")
            assert False, f"<{rows}>"

        def test_without():
            pass
    """
    project = Project(tmp_path, {"pytest.ini": "[pytest]", "test_a.py": source})
    options = Options(Target(str(project.folder), sys.executable))
    with open_runner(options) as runner:
        discover(runner, options)

        def rows_after(*earlier):
            run = runner.run(
                RunShape(order=(*earlier, "test_a.py::test_adds")), Method(shares_set_up=True)
            )
            return re.search("<(.*?)>", run.failure("test_a.py::test_adds"))[1]

        first, second, third = rows_after(), rows_after(), rows_after()
        assert first != second == third
        assert third.count("added") == 1
        assert rows_after("test_a.py::test_without") != third, "it is set up after that test"
