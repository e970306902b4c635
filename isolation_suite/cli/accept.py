"""`isolation-suite accept`: records findings, so that only new ones fail."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Report
from isolation_suite.model.wording import format_count
from isolation_suite.report.accepted import ACCEPTED_NAME
from isolation_suite.report.accepting import Edits, accept
from isolation_suite.report.store import DEFAULT_REPORT, read_report
from isolation_suite.report.terminal import Terminal
from isolation_suite.report.text import inert


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "report", nargs="?", metavar="REPORT_JSON", help=f"default: {DEFAULT_REPORT}"
    )
    parser.add_argument("ids", nargs="*", default=[], metavar="FINDING_ID", help="default: all")
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help=f"where {ACCEPTED_NAME} goes (default: the project that was searched)",
    )


def run(args: argparse.Namespace) -> int:
    given, ids = args.report, args.ids
    if given and re.fullmatch("[0-9a-f]+", given) and not Path(given).exists():
        given, ids = None, [given, *ids]
    path = Path(given or DEFAULT_REPORT)
    report = read_report(path)
    if unknown := sorted(set(ids) - {finding.id for finding in report.findings}):
        raise UsageError(
            f"{path} has no finding {inert(', '.join(unknown))}. "
            "`isolation-suite report` shows the ids."
        )
    chosen = [finding for finding in report.findings if not ids or finding.id in ids]
    folder = args.project or _project_folder(report, path)
    if not folder.is_dir():
        raise UsageError(
            f"the project folder {inert(str(folder))} does not exist here. "
            "Name your checkout with --project DIR."
        )
    _tell(accept(report, chosen, folder))
    return 0


def _project_folder(report: Report, path: Path) -> Path:
    searched = Path(report.project.folder)
    # A project that was copied or moved takes its report folder along.
    if path == DEFAULT_REPORT and not searched.is_relative_to(Path.cwd()):
        return Path()
    return searched


def _tell(edits: Edits) -> None:
    terminal = Terminal()
    for findings, verb, ending in (
        (edits.recorded, "accepted", ""),
        (edits.dropped, "dropped", ": fixed"),
        (edits.gone, "kept", ": a test was renamed or deleted, so edit or delete the entry"),
    ):
        for item in findings:
            words = (verb, item.kind, item.id, *item.culprits[:1])
            terminal.line(inert(" ".join(words) + ending))
    if edits.recorded or edits.dropped:
        terminal.line(f"{edits.path} now holds {format_count(edits.total, 'finding')}. Commit it.")
    else:
        terminal.line(f"Nothing new to accept: {edits.path} is unchanged.")
