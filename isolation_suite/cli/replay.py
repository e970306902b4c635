"""`isolation-suite replay`"""

from __future__ import annotations

import argparse
import asyncio
from contextlib import closing
from pathlib import Path

from isolation_suite.cli import saved
from isolation_suite.errors import Stopped
from isolation_suite.invariants import INVARIANTS
from isolation_suite.model.finding import Finding
from isolation_suite.model.secrets import mask
from isolation_suite.report.store import read_report
from isolation_suite.report.terminal import Terminal
from isolation_suite.search.cases import Status
from isolation_suite.search.investigate.recheck import recheck
from isolation_suite.search.tasks import each


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", type=Path, metavar="REPORT_JSON")
    saved.add_options(parser)


def run(args: argparse.Namespace) -> int:
    report = read_report(args.report)
    findings, statuses = saved.chosen(report, args), []

    async def replay(finding: Finding) -> None:
        answer = await recheck(INVARIANTS, runs, known, folder, finding)
        statuses.append(answer.status)
        detail = f": {mask(answer.detail)}" if answer.detail else ""
        terminal.line(f"{finding.kind} {finding.id} {answer.status.value}{detail}")

    with saved.open_runs(report, args) as (runs, known, folder), closing(Terminal()) as terminal:
        try:
            asyncio.run(each(replay, findings))
        except Stopped as stop:
            statuses.append(Status.GONE)
            terminal.line(f"not every finding was checked: {stop}")
        if not findings:
            terminal.line("the report has no findings to replay")
    return 1 if Status.HAPPENS in statuses else 3 if Status.GONE in statuses else 0
