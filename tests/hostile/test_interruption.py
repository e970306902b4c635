"""However a search ends, it leaves no process, no damaged report and no changed file."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from projects import TOOL, Project, not_when_fuzzed, processes_under

KILLS = int(os.environ.get("KILLS", "3"))
"""For each sandbox. More kills also reach further into the search."""
SUITE = """
STATE = []

def test_victim():
    assert not STATE

def test_culprit():
    STATE.append(1)
"""
MESSY = """
import pathlib, subprocess

def test_messy():
    pathlib.Path("data.txt").write_text("changed")
    (pathlib.Path.home() / ".apprc").write_text("changed")
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, {"test_a.py": SUITE, "data.txt": "real"})
    (project.home / ".apprc").write_text("real")
    (tmp_path / "temp").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "temp")
    return project


@contextmanager
def searching(project, *args):
    command = [*TOOL, "fuzz", "--report-dir", project.reports, *args]
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=project.folder,
        env=project.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as search:
        try:
            yield search
        finally:
            search.kill()


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def processes(project):
    """Those that were started with this project's HOME or temp folder."""
    return processes_under(project.folder.parent)


def scratch(project):
    return list(Path(project.env["TMPDIR"]).iterdir())


def report_of(project):
    assert project.tool("report", project.reports / "report.json").status in (0, 1, 3)
    return json.loads((project.reports / "report.json").read_bytes())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_keeps_the_findings_so_far(project, number):
    with searching(project, "--keep-going") as search:
        until((project.reports / "report.json").exists)
        os.killpg(search.pid, number)  # As a terminal sends it.
        output = search.communicate(timeout=60)[0]

    assert search.returncode == 1 and "Traceback" not in output, output
    assert report_of(project)["findings"][0]["culprits"] == ["test_a.py::test_culprit"]
    assert (processes(project), scratch(project)) == ([], [])


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ("interpreter", "SIGINT"),
        ("interpreter", "budget"),
        ("import", "SIGTERM"),
        ("test", "budget"),
    ],
)
def test_a_search_stopped_before_it_knows_anything_is_incomplete(project, stage, cause):
    python = sys.executable
    if stage == "interpreter":
        project.write({"python": "#!/bin/sh\nexec sleep 1000"})
        python = project.folder / "python"
        python.chmod(0o755)
    else:
        start = "def test_a(): " if stage == "test" else ""
        project.write({"test_a.py": f"import os\n{start}os.system('exec sleep 1000')"})

    def sleeps():
        with suppress(OSError):
            return any(Path(f"/proc/{p}/comm").read_text() == "sleep\n" for p in processes(project))

    budget = 1 if cause == "budget" else 100
    with searching(project, "--python", python, "--budget", budget, "--timeout", 100) as search:
        if cause != "budget":
            until(sleeps)
            os.killpg(search.pid, signal.Signals[cause])
        output = search.communicate(timeout=60)[0]

    assert search.returncode == 3 and "Traceback" not in output, output
    assert cause in report_of(project)["coverage"]["cut_short"]
    assert (processes(project), scratch(project)) == ([], [])


@not_when_fuzzed
@pytest.mark.slow
def test_kills_at_random_moments_leave_nothing_behind(project, sandbox):
    project.write({"test_messy.py": MESSY})
    before, chance = project.fingerprint(), random.Random(sandbox)
    for _ in range(KILLS):
        stale = set(scratch(project))
        with searching(project, "--keep-going", "--sandbox", sandbox) as search:
            until(lambda stale=stale: set(scratch(project)) - stale)
            time.sleep(chance.uniform(0, 0.3 * KILLS**0.8))
            assert search.poll() is None
        until(lambda: not processes(project))
        assert project.fingerprint() == before
        assert project.env["TMPDIR"] not in Path("/proc/self/mountinfo").read_text()
        if (project.reports / "report.json").exists():
            assert json.loads((project.reports / "report.json").read_bytes())["findings"]

    assert scratch(project)
    assert project.fuzz("--", "-k", "nothing").status == 2
    assert scratch(project) == []


@pytest.mark.slow
def test_two_searches_of_one_project_at_once(project, sandbox):
    args = ["--rounds", 0, "--jobs", 1, "--sandbox", sandbox]
    with searching(project, *args) as one, searching(project, *args) as other:
        outputs = [search.communicate(timeout=120)[0] for search in (one, other)]

    assert (one.returncode, other.returncode) == (1, 1), outputs
    assert all("test_culprit" in output and "Traceback" not in output for output in outputs)
    assert len(report_of(project)["findings"]) == 1
