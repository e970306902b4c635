"""`isolation-suite merge`: joins the reports of a sharded search."""

from __future__ import annotations

import argparse
from pathlib import Path

from isolation_suite.cli.history_store import join_histories
from isolation_suite.errors import UsageError
from isolation_suite.report import terminal
from isolation_suite.report.merge import merge
from isolation_suite.report.render import write_all
from isolation_suite.report.store import (
    DEFAULT_FOLDER,
    REPORT_NAME,
    check_replaceable,
    read_report,
    write_report,
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", nargs="+", type=Path, metavar="REPORT_JSON", help="one for each shard"
    )
    parser.add_argument(
        "--report-dir",
        type=Path,
        default=DEFAULT_FOLDER,
        metavar="DIR",
        help="where the merged report goes, in every format (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    report = merge([(path, read_report(path)) for path in args.reports])
    target = args.report_dir / REPORT_NAME
    if any(path.resolve() == target.resolve() for path in args.reports):
        raise UsageError(f"{target} is one of the shards. Choose another --report-dir.")
    check_replaceable(target)
    write_report(report, target)
    write_all(report, args.report_dir)
    if not join_histories(args.reports, target):
        print("No history is kept: a shard has none beside its report, or theirs do not match.")
    terminal.show(report, target)
    return report.exit_status
