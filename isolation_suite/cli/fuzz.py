"""`isolation-suite fuzz`"""

from __future__ import annotations

import argparse
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from isolation_suite.cli import searching
from isolation_suite.cli.history_store import HistoryStore
from isolation_suite.cli.reporter import Reporter
from isolation_suite.invariants import INVARIANTS
from isolation_suite.model.finding import Finding, Shard
from isolation_suite.report.accepted import read_accepted
from isolation_suite.report.store import DEFAULT_FOLDER, REPORT_NAME, read_report
from isolation_suite.search.fuzz import fuzz
from isolation_suite.search.loop import Loop


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    searching.add_project_argument(parser)
    searching.add_search_options(parser)
    searching.add_report_option(parser)
    add("--seed", type=int, metavar="N", help="draws the same shapes again (default: a new one)")
    add("--keep-going", action="store_true", help="then draw more shapes until the budget is spent")
    add(
        "--rounds",
        type=_count,
        metavar="N",
        help="rounds of the state machine (default: its share)",
    )
    add("--workers", type=_count, metavar="N", help="the most xdist workers to try")
    add("--no-guide", action="store_true", help="leave the search to the state machine")
    add("--fail-on-leaks", action="store_true", help="exit 1 for leaks that have no victim yet")
    add("--shard", type=_shard, default=Shard(), metavar="I/N", help="do one part of the search")
    add("--since", metavar="REF", help="only what the changes since this git ref can reach")
    add("--fresh", action="store_true", help="check again what earlier searches have checked")


def run(args: argparse.Namespace) -> int:
    options = replace(
        searching.options_from(args),
        seed=random.SystemRandom().randrange(10**6) if args.seed is None else args.seed,
        guide=not args.no_guide,
        rounds=args.rounds,
        keep_going=args.keep_going,
        most_workers=args.workers,
        shard=args.shard,
        since=args.since,
        fail_on_leaks=args.fail_on_leaks,
    )
    project = Path(options.project.folder)
    folder = args.report_dir or project / DEFAULT_FOLDER
    path = folder / REPORT_NAME
    earlier = read_report(path) if path.exists() else None
    saved = _saved(project, earlier.findings if earlier else ())
    unresolved = earlier.unresolved if earlier else ()
    # Of outside services, nobody can tell whether they have changed.
    uses_history = options.guide and not options.project.is_open
    store = HistoryStore(path, fresh=args.fresh) if uses_history else None

    async def search(loop: Loop) -> None:
        recall = store.load(INVARIANTS, loop.bench) if store else None
        await fuzz(loop, saved, unresolved, recall)

    reporter = Reporter(options, folder, earlier=earlier, on_end=store.save if store else None)
    return reporter.run(search).exit_status


def _saved(project: Path, earlier: Sequence[Finding]) -> list[Finding]:
    """The accepted findings, and those of the last search."""
    accepted = {
        a.id: Finding(a.id, a.kind, a.culprits, a.affected, (), None, None, a.shape)
        for a in read_accepted(project)
    }
    return list((accepted | {finding.id: finding for finding in earlier}).values())


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 0 up")
    return int(text)


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text} is not I/N with I from 1 to N, such as 2/3")
    return Shard(int(match[1]), int(match[2]))
