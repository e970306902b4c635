"""Exit status 2, with the cause and pytest's own words."""

import os
import shutil
import subprocess
import sys

import pytest
from projects import TOOL, Project

PASSING = {"test_a.py": "def test_a(): pass"}


def refused(ran, *words):
    assert ran.status == 2, ran.output
    assert all(word in ran.output for word in words), ran.output
    assert "isolation_suite/cli" not in ran.output  # As in a traceback of ours.


@pytest.mark.parametrize(
    ("files", "args", "words"),
    [
        ({}, [], ["found no tests", "no tests ran"]),
        (PASSING, ["--", "-k", "nothing"], ["found no tests", "deselected"]),
        (PASSING, ["--", "--no-such"], ["could not collect", "unrecognized arguments: --no-such"]),
        (PASSING, ["--", "missing.py"], ["not found: missing.py"]),
        ({"test_a.py": "import gone"}, [], ["no test file", "No module named 'gone'"]),
        ({"test_a.py": "import os; os.abort()"}, [], ["no test file", "test_a.py: pytest died"]),
        ({**PASSING, "conftest.py": "import gone"}, [], ["No module named 'gone'"]),
        ({**PASSING, "conftest.py": "import time; time.sleep(999)"}, ["--timeout", 1], ["in time"]),
        (PASSING, ["--python", "/no/such/python"], ["/no/such/python is no program"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) and value else "",
)
def test_a_suite_that_will_not_start(tmp_path, files, args, words):
    refused(Project(tmp_path, files).fuzz(*args), *words)


def wrapper(tmp_path, *lines):
    path = tmp_path / "bin" / "python"
    path.parent.mkdir()
    path.write_text("\n".join(["#!/bin/sh", *lines]))
    path.chmod(0o755)
    return path


def test_an_interpreter_without_pytest(tmp_path):
    python = wrapper(tmp_path, f'exec "{sys.executable}" -S "$@"')
    refused(Project(tmp_path, PASSING).fuzz("--python", python), "No module named 'pytest'")


@pytest.mark.parametrize(
    ("aging", "words"),
    [
        ("import sys; sys.version_info = (3, 10, 0)", "Python 3.10 is too old"),
        (
            "import pytest; pytest.version_tuple, pytest.__version__ = (7, 4, 4), '7.4.4'",
            "pytest 7.4.4 is too old",
        ),
    ],
    ids=["python", "pytest"],
)
def test_versions_that_are_too_old(tmp_path, aging, words):
    project = Project(tmp_path, {**PASSING, "old/sitecustomize.py": aging})
    old = project.folder / "old"
    python = wrapper(tmp_path, f'PYTHONPATH="{old}:$PYTHONPATH" exec "{sys.executable}" "$@"')
    refused(project.fuzz("--python", python), words)


def test_a_full_disk(tmp_path, sandbox):
    """The disk is a small tmpfs that only this search sees."""
    private = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("no mount namespace to hold a small disk")
    suite = "def test_fills():\n    with open('big', 'wb') as file: file.write(bytes(2**25))"
    project, disk = Project(tmp_path, {"test_a.py": suite}), tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=16m none "$TMPDIR" && exec "$@"'
    fuzz = [*TOOL, "fuzz", "--sandbox", sandbox, "--report-dir", project.reports]

    ran = project.run(*private, "sh", "-c", script, "sh", *fuzz, env={"TMPDIR": str(disk)})

    refused(ran, "Free some space")
