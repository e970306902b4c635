"""What the commands that run a saved report's findings share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from isolation_suite.cli import searching
from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Finding, Project, Report
from isolation_suite.model.shape import files_of
from isolation_suite.project.options import DEFAULT_BUDGET
from isolation_suite.runner.lab import SandboxLab
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import Runs
from isolation_suite.search.session import canon_of


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("finding", nargs="?", metavar="FINDING_ID", help="default: all of them")
    parser.add_argument(
        "--project", metavar="DIR", help="default: the project around the report, or else here"
    )
    searching.add_sandbox_options(parser)


def chosen(report: Report, args: argparse.Namespace) -> list[Finding]:
    findings = [finding for finding in report.findings if args.finding in (None, finding.id)]
    if args.finding and not findings:
        ids = ", ".join(finding.id for finding in report.findings) or "none"
        raise UsageError(f"{args.report} has no finding {args.finding}; it has {ids}")
    return findings


@contextmanager
def open_runs(
    report: Report, args: argparse.Namespace, budget: float = DEFAULT_BUDGET
) -> Iterator[tuple[Runs, Knowledge, Path]]:
    """With the project's folder."""
    options = replace(searching.sandbox_options(args, _project(report, args)), budget=budget)
    with (
        searching.interruptible_runner(options) as runner,
        closing(SandboxLab(runner, options.jobs)) as lab,
    ):
        yield Runs(lab), Knowledge(canon_of(runner)), runner.folder


def _project(report: Report, args: argparse.Namespace) -> Project:
    """A report may come from another machine, whose folder and interpreter are not here."""
    project = report.project
    folder = Path(args.project).resolve() if args.project else _find_checkout(report, args.report)
    python = args.python or _find_interpreter(project, folder)
    if project.network and not args.network:
        raise UsageError(
            "that search let tests reach the network: pass --network to allow it again"
        )
    if missing := [each for each in project.allow if each not in args.allow and not args.network]:
        raise UsageError(f"that search let tests reach {missing[0]}: pass --allow with it again")
    return replace(
        project,
        allow=tuple(args.allow),
        folder=str(folder),
        python=searching.interpreter(python),
        network=args.network,
    )


def _find_checkout(report: Report, report_path: Path) -> Path:
    """Return the first directory that has the findings' test files.

    The recorded directory comes last, since the project may have been copied with its report.
    """
    files = files_of(name for each in report.findings for name in (*each.culprits, *each.affected))
    recorded, here = Path(report.project.folder), Path.cwd()
    for directory in (*report_path.resolve().parents, here, *here.parents):
        if directory == recorded or any((directory / file).is_file() for file in files):
            # A repository may have test files of the same names as those of its subproject.
            return recorded if directory in recorded.parents and recorded.is_dir() else directory
    return recorded.resolve() if recorded.is_dir() else here


def _find_interpreter(project: Project, checkout: Path) -> str | None:
    """Return the recorded interpreter, or its counterpart in a copy of the project."""
    candidates = [Path(project.python)]
    if candidates[0].is_relative_to(project.folder):
        candidates.insert(0, checkout / candidates[0].relative_to(project.folder))
    return next((str(candidate) for candidate in candidates if candidate.is_file()), None)
