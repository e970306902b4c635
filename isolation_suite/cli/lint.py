"""`isolation-suite lint`: exits 0 when clean, 1 on problems, 2 when nothing could be checked."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.lint.check import check
from isolation_suite.lint.discover import files_by_project
from isolation_suite.lint.project import declared_configs
from isolation_suite.model.wording import format_count
from isolation_suite.report.text import inert


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="files, or folders to search for test source (default: the current folder)",
    )


def run(args: argparse.Namespace) -> int:
    found = files_by_project(args.paths or [Path()])
    if not found:
        raise UsageError("found no test source. Name the files, or the folder that holds them.")
    projects = {s: files for s, files in found.items() if s.protect or declared_configs(s)}
    if not projects:
        raise UsageError(
            'there is nothing to check against. Add configs = ["app.config:settings"] or '
            'protect = ["var"] to [tool.isolation] in pyproject.toml.'
        )
    # Syntax trees are millions of objects that all live to the end: collecting only costs time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        results = [check(settings, files) for settings, files in projects.items()]
    finally:
        if collecting:
            gc.enable()
    for spec in (spec for result in results for spec in result.unseen_configs):
        print(f"note: {spec} is not in the project, so it is matched by name only", file=sys.stderr)
    problems = [problem for result in results for problem in result.problems]
    for p in problems:
        print(inert(f"{os.path.relpath(p.file)}:{p.line}:{p.column}: {p.rule}: {p.message}"))
    checked = sum(map(len, projects.values()))
    summary = f"{format_count(len(problems), 'problem')} in {format_count(checked, 'file')}"
    if skipped := sum(map(len, found.values())) - checked:
        summary += (
            f"; {format_count(skipped, 'file')} not checked, having no configs or protect declared"
        )
    print(summary, file=sys.stderr)
    return 1 if problems else 0
