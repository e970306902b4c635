"""GitHub Actions annotations, each at the line that set its finding's state."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from isolation_suite.model.files import git_top
from isolation_suite.model.finding import Finding, Report
from isolation_suite.model.shape import file_of
from isolation_suite.report import account, describe
from isolation_suite.report.text import inert, plain

_LISTED = 10
_MESSAGE_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%\r\n"}
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | {ord(":"): "%3A", ord(","): "%2C"}
_VERDICT_LEVELS = {0: "notice", 1: "error", 3: "warning"}


def render(report: Report, report_path: Path) -> str:
    return "".join(_annotations(report, report_path))


def _annotations(report: Report, report_path: Path) -> Iterator[str]:
    prefix = _place_in_repository(Path(report.project.folder))
    # GitHub shows only a step's first ten errors. The verdict has the count.
    level = _VERDICT_LEVELS[report.exit_status]
    yield _command(level, inert(account.verdict(report)), title="isolation-suite")
    for finding in report.findings:
        if not finding.accepted:
            headline = plain(describe.headline(finding))
            message = f"{headline}\n\n{describe.as_text(finding, report_path, _LISTED)}"
            title = f"{finding.kind} {finding.id}"
            level = "warning" if finding.carried else "error"
            yield _command(level, message, **_location(finding, prefix), title=title)
    if report.fail_on_leaks:
        for leak in report.leaks[:_LISTED]:
            message = plain(account.leak_line(leak))
            yield _command("error", message, file=_file(leak.owner, prefix), title="leak")


def _place_in_repository(project: Path) -> Path:
    """GitHub wants paths from the repository's root, while ids start at the project."""
    if top := git_top(project):
        return project.relative_to(top)
    # A job that only merges reports may have no checkout.
    workspace = os.environ.get("GITHUB_WORKSPACE")
    if workspace and project.is_relative_to(workspace):
        return project.relative_to(workspace)
    return Path()


def _location(finding: Finding, prefix: Path) -> dict[str, str]:
    place = describe.place(finding)
    return {"file": _file(place[0], prefix), "line": str(place[1] or 1)} if place else {}


def _file(name: str, prefix: Path) -> str:
    return os.path.normpath(prefix / file_of(name))


def _command(level: str, message: str, **properties: str) -> str:
    pairs = (f"{k}={inert(v).translate(_PROPERTY_ESCAPES)}" for k, v in properties.items())
    return f"::{level} {','.join(pairs)}::{message.translate(_MESSAGE_ESCAPES)}\n"
