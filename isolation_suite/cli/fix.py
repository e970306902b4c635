"""`isolation-suite fix`"""

from __future__ import annotations

import argparse
import asyncio
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from isolation_suite.cli import saved, searching
from isolation_suite.errors import Stopped, UsageError
from isolation_suite.fix.apply import apply_patch
from isolation_suite.fix.mend import Answer, joined, mend
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.verify import Verifier
from isolation_suite.model.secrets import mask
from isolation_suite.report.files import prepare_folder, write_bytes
from isolation_suite.report.render import write_all
from isolation_suite.report.store import DEFAULT_REPORT, REPORT_NAME, read_report, write_report
from isolation_suite.report.text import inert, inert_block

_BUDGET = 3600


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("report", nargs="?", type=Path, metavar="REPORT_JSON", help=f"default: {DEFAULT_REPORT}")
    saved.add_options(parser)
    add("--output", type=Path, metavar="PATCH", help="save the patch instead of printing it")
    add("--write", action="store_true", help="apply the patch to the project")
    searching.add_budget_option(parser, str(_BUDGET))


def run(args: argparse.Namespace) -> int:
    only = args.report if args.finding is None else None
    if only and not only.exists() and re.fullmatch("[0-9a-f]{8}", str(only)):
        args.report, args.finding = None, str(only)
    args.report = args.report or Path(args.project or ".") / DEFAULT_REPORT
    report = read_report(args.report)
    findings = [f for f in saved.chosen(report, args) if args.finding or not f.accepted]
    if not findings:
        _say("the report has no new findings to fix")
        return 0
    if args.output:
        _check_replaceable(args.output)
    try:
        with saved.open_runs(report, args, args.budget or _BUDGET) as (runs, known, folder):
            flaky = {each.name for each in report.flaky}
            verifier = Verifier(runs, known, folder, flaky, bool(args.network or args.allow))
            answers = asyncio.run(mend(verifier, findings))
    except Stopped as stop:
        _say(f"no patch was verified: {stop}")
        return 3
    for answer in answers:
        _say(f"{answer.finding.kind} {answer.finding.id} {answer.text}")
    patch = joined(answers)
    if patch.diff():
        _hand_over(patch, args)
        _record(answers, args.report)
    return 0 if all(answer.is_settled for answer in answers) else 1


def _say(text: str) -> None:
    """Only the patch goes to the standard output, so that it can be piped to `git apply`."""
    print(inert(text), file=sys.stderr)


def _check_replaceable(path: Path) -> None:
    if path.is_file() and path.stat().st_size and not path.read_bytes().startswith(b"--- "):
        raise UsageError(f"{path} is not a patch. It was left as it is: use another path.")
    prepare_folder(path.parent)


def _hand_over(patch: Patch, args: argparse.Namespace) -> None:
    if args.output:
        write_bytes(args.output, patch.diff())
        _say(f"saved {args.output}")
    elif sys.stdout.isatty():
        print(inert_block(patch.diff().decode(errors="backslashreplace")), end="")
    else:
        sys.stdout.buffer.write(patch.diff())
    if args.write:
        for path in apply_patch(patch):
            _say(f"patched {path}")


def _record(answers: Sequence[Answer], path: Path) -> None:
    """The report is read anew, as a search may have replaced it meanwhile."""
    diffs = {
        answer.finding.id: mask(answer.patch.diff().decode(errors="backslashreplace"))
        for answer in answers
        if answer.patch
    }
    try:
        report = read_report(path)
        findings = (replace(f, patch=diffs.get(f.id, f.patch)) for f in report.findings)
        write_report(report := replace(report, findings=tuple(findings)), path)
    except UsageError as error:
        _say(f"the patch was not added to the report: {error}")
        return
    if path.name == REPORT_NAME:
        write_all(report, path.parent)
