import sys
from contextlib import closing, contextmanager

import pytest
from projects import Project

from isolation_suite.model import finding
from isolation_suite.runner.runner import Runner
from isolation_suite.runner.services.programs import KINDS


@pytest.fixture
def installed():
    def installed(*kinds):
        for kind in kinds:
            if not KINDS[kind].program():
                pytest.skip(f"no {kind} server is installed")

    return installed


@pytest.fixture
def start(tmp_path, monkeypatch):
    @contextmanager
    def start(source, sandbox="overlay", table="", **variables):
        project = Project(tmp_path, {"test_a.py": source, "pyproject.toml": table})
        for name, value in {**variables, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}.items():
            monkeypatch.setenv(name, value)
        given = finding.Project(str(project.folder), sys.executable)
        with closing(Runner(given, jobs=1, timeout=60, hash_seed=1, sandbox=sandbox)) as runner:
            runner.set_up_servers()
            yield runner

    return start
