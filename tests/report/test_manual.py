"""Runs what docs/reports.md shows."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from sample_reports import full_report, report, victim

from isolation_suite.model.finding import Project, Shard
from isolation_suite.report import terminal
from isolation_suite.report.accepted import ACCEPTED_NAME, is_accepted, read_accepted
from isolation_suite.report.store import DEFAULT_REPORT, write_report


def blocks(language):
    page = (Path(__file__).parents[2] / "docs" / "reports.md").read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_finding_is_printed_as_shown():
    first = replace(full_report().findings[0], found_by="tests run with leaked values pinned")
    source = {
        "app/config.py:31": "vars(self)[name] = value",
        "tests/daemons/test_bridge.py:9": "bridge.snapshot_path = path",
        "app/tools.py:12": "return settings.bridge.snapshot_path",
    }
    *written, read = source
    state = replace(first.state[0], written_at=tuple(written), read_at=(read,))
    first = replace(first, state=(state,), source=tuple(source.items()))
    assert blocks("text")[0] in terminal.render(report(first), DEFAULT_REPORT)


def test_the_accepted_file_accepts_that_finding(tmp_path):
    (tmp_path / ACCEPTED_NAME).write_text(blocks("toml")[0])
    assert is_accepted(victim(), read_accepted(tmp_path))


def test_the_commands_run(tmp_path):
    found = replace(full_report(), project=Project(str(tmp_path), "python"))
    write_report(found, tmp_path / DEFAULT_REPORT)
    write_report(full_report(), tmp_path / "downloaded" / "report.json")
    for index in (1, 2):
        write_report(report(shard=Shard(index, 2)), tmp_path / f"shard-{index}" / "report.json")
    setup = 'GITHUB_STEP_SUMMARY=summary.md; isolation-suite() { "$0" -m isolation_suite "$@"; }\n'
    command = ["bash", "-ec", setup + "".join(blocks("sh")), sys.executable]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert len(read_accepted(tmp_path)) == len(found.findings)
    assert "FAILED" in (tmp_path / "summary.md").read_text()
    assert (tmp_path / "isolation.html").exists() and (tmp_path / "merged/report.html").exists()
