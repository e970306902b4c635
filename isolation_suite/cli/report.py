"""`isolation-suite report`: renders a saved report."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from isolation_suite.report import render, terminal
from isolation_suite.report.store import DEFAULT_REPORT, read_report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "report",
        nargs="?",
        type=Path,
        default=DEFAULT_REPORT,
        metavar="REPORT_JSON",
        help=f"default: {DEFAULT_REPORT}",
    )
    parser.add_argument(
        "--format", choices=render.OUTPUTS, default="terminal", help="default: %(default)s"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: standard output")


def run(args: argparse.Namespace) -> int:
    """Rendering succeeds whatever the verdict, so that a CI step can go on to publish it."""
    report = read_report(args.report)
    if args.output:
        render.write(report, args.format, args.report, args.output)
    elif args.format == "terminal":
        terminal.show(report, args.report)
    else:
        sys.stdout.buffer.write(render.render(report, args.format, args.report).encode())
    return 0
