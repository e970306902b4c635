import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest
from projects import shell_env

from isolation_suite.plugin.chroma.server import chroma_server


@dataclass(frozen=True)
class Project:
    """A project whose processes know nothing of the pytest run that made it."""

    root: Path

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(dedent(text), encoding="utf-8")

    def start(self, *args, cwd=".", **env):
        clean = shell_env("CHROMA_", "PYTHONPATH", "TEST_WORKER", "UNIT_TEST")
        return subprocess.Popen(
            [sys.executable, *map(str, args)],
            cwd=self.root / cwd,
            env={
                **clean,
                "ANONYMIZED_TELEMETRY": "False",
                "NO_PROXY": "*",
                "COLUMNS": "400",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
                "PYTEST_PLUGINS": "isolation_suite.plugin.hooks",
                **{k: str(v) for k, v in env.items()},
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def python(self, *args, **options):
        with self.start(*args, **options) as process:
            output = process.communicate()[0]
        return subprocess.CompletedProcess(args, process.returncode, output)

    def pytest(self, *args, **options):
        return self.python("-m", "pytest", "-rA", "-p", "no:cacheprovider", *args, **options)


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    def make(table=""):
        project = Project(tmp_path_factory.mktemp("project"))
        project.write("pyproject.toml", table)
        return project

    return make


@pytest.fixture(scope="module")
def real_server():
    """To a `Project`, this is somebody's real server."""
    with chroma_server() as server:
        yield server
