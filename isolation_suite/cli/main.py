"""Parses the command line and hands over to one command.

A command's module has `configure(parser)` and `run(args) -> int`. It is imported only when chosen.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from isolation_suite.errors import UsageError

COMMANDS = {
    "fuzz": "search a pytest project for isolation faults",
    "explain": "say why one test failed",
    "replay": "run a report's findings again",
    "fix": "write a patch for a report's findings, and verify it",
    "report": "render a saved report",
    "accept": "record a report's findings, so that only new ones fail",
    "merge": "join the reports of a sharded search",
    "init": "propose a [tool.isolation] table",
    "lint": "find unsafe handling of shared configuration in test source",
    "audit": "list test-named collections in a Chroma store",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="isolation-suite", description="Finds and explains test-isolation faults."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=t, description=t) for name, t in COMMANDS.items()
    }
    chosen = parsers[words[0]] if words and words[0] in parsers else None
    if chosen is None:
        parser.parse_args(words)
        parser.error("the command must come first")
    command = import_module(f"isolation_suite.cli.{words[0]}")
    command.configure(chosen)
    if chosen.get_default("pytest_args") is not None and "--" in words:
        split = words.index("--")
        chosen.set_defaults(pytest_args=tuple(words[split + 1 :]))
        words = words[:split]
    try:
        status: int = command.run(chosen.parse_intermixed_args(words[1:]))
    except UsageError as error:
        print(f"isolation-suite: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `| head`. Python would report it again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
