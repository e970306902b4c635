"""Finds files whose tests differ from one process to the next, which makes xdist give up."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import replace

from isolation_suite.model.events import Item
from isolation_suite.model.finding import Finding, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import RunShape, file_of
from isolation_suite.project.discovery import NOTHING, WHOLE_LISTING
from isolation_suite.search import commands
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.recheck import WORKERS_DISAGREE, workers_disagree
from isolation_suite.search.ledger import finding_id
from isolation_suite.search.news import Found, Listed, Section, Stream
from isolation_suite.search.progress import IMPORTS, Step
from isolation_suite.search.sources import names
from isolation_suite.search.sources.first_orders import wait_for_first_runs
from isolation_suite.search.sources.start_up import list_tests_traced
from isolation_suite.search.tasks import each

_TURN = -1
_SEEDS = 4
"""A set of two falls into the same order under half of all seeds."""


async def collections(bench: Bench) -> Stream:
    if bench.is_my_turn(_TURN):
        yield wait_for_first_runs(bench)
        wary = bench.most_workers and any("[" in test for test in bench.suite.tests)
        seeds = [bench.options.hash_seed(1 + n) for n in range(_SEEDS if wary else 1)]
        step = Step.of(
            (names.COLLECTIONS, len(seeds), bench.focus and sorted(bench.focus)), [IMPORTS]
        )
        cost = len(seeds) * bench.cost(NOTHING, WHOLE_LISTING)
        yield bench.plan([(step, _compare(bench, seeds), cost)])


async def _compare(bench: Bench, seeds: list[int]) -> Stream:
    def listing(nth: int) -> Awaitable[Observation]:
        if nth == 0:
            return list_tests_traced(bench)
        return bench.runs.again(replace(NOTHING, hash_seed=seeds[nth]), WHOLE_LISTING)

    runs = await each(listing, range(len(seeds)))
    listings = [bench.suite.by_file, *(_by_file(run.items) for run in runs if run.finished)]
    for file in filter(bench.is_changed, bench.suite.files):
        lists = list(dict.fromkeys(tuple(ids[file]) for ids in listings if file in ids))
        lists = [ids for ids in lists if not any("[#" in test for test in ids)]
        if len(lists) > 1:
            found = await _confirm(bench, file, *lists[:2]) if bench.most_workers else None
            reason = "its tests differ between collections, which xdist would refuse"
            yield found or Listed(Section.NOTES, file, reason)


def _by_file(items: Sequence[Item]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for item in items:
        files.setdefault(file_of(item.test), []).append(item.test)
    return files


async def _confirm(
    bench: Bench, file: str, one: Sequence[str], other: Sequence[str]
) -> Found | None:
    runs = bench.runs
    reproduce, control = (commands.on_workers(bench, count, file) for count in (2, 0))
    refused = await workers_disagree(runs, reproduce)
    if refused is None:
        return None
    pinned = replace(reproduce, env=(("PYTHONHASHSEED", "1"),))
    serial, with_one_seed = await asyncio.gather(runs.plain(control), runs.plain(pinned))
    if serial.status:  # The file has failing tests too; listing its tests shows the difference.
        control = commands.on_workers(bench, 0, "--collect-only", file)
        if (await runs.plain(control)).status:
            return None
    by_seed = WORKERS_DISAGREE not in with_one_seed.output
    pairs = zip([*one, "(no test)"], [*other, "(no test)"], strict=False)
    before, after = (
        mask(t.partition("::")[2] or t) for t in next(p for p in pairs if p[0] != p[1])
    )
    name = (
        "PYTHONHASHSEED, which orders sets" if by_seed else "test ids that change in each process"
    )
    finding = Finding(
        id=finding_id(Kind.COLLECTION, [file], "workers"),
        kind=Kind.COLLECTION,
        culprits=(file,),
        affected=(file,),
        state=(State(name, before, after, proved=by_seed),),
        reproduce=commands.marked(bench, reproduce, refused, serial),
        control=commands.marked(bench, control, serial),
        shape=RunShape((file,)),
        failure=mask(refused.output),
    )
    return Found(finding, (file,))
