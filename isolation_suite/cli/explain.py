"""`isolation-suite explain`"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from isolation_suite.cli import searching
from isolation_suite.cli.reporter import Reporter
from isolation_suite.errors import UsageError
from isolation_suite.project.ci_log import read_order
from isolation_suite.report.store import DEFAULT_FOLDER
from isolation_suite.search.loop import Loop
from isolation_suite.search.sources import names
from isolation_suite.search.sources.one_test import answer, check_known, one_test

_FOLDER = DEFAULT_FOLDER / "explain"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("test", metavar="NODE_ID")
    add("--order", type=Path, metavar="FILE", help="the run's `pytest -v` log, JUnit XML or ids")
    add("--project", default=".", metavar="DIR", help="where you run pytest (default: here)")
    searching.add_search_options(parser)
    searching.add_report_option(parser, _FOLDER)


def run(args: argparse.Namespace) -> int:
    options = searching.options_from(args)
    test = args.test.removeprefix("./")

    async def explain(loop: Loop) -> None:
        suite = loop.bench.suite
        check_known(test, suite)
        logged = read_order(args.order, suite) if args.order else []
        if logged and not any(test in tests for tests in logged):
            raise UsageError(f"{test} did not run in {args.order}: give the log of the failing run")
        await loop.follow({names.ONE_TEST: partial(one_test, test, logged)})

    folder = args.report_dir or Path(options.project.folder, _FOLDER)
    report = Reporter(options, folder, verdict=partial(answer, test)).run(explain, only=test)
    return 1 if report.findings else report.exit_status
