"""The sources of a whole search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from isolation_suite.model.finding import Finding, Unresolved
from isolation_suite.search.bench import Bench
from isolation_suite.search.history.since import find_affected_files
from isolation_suite.search.loop import Loop, Source
from isolation_suite.search.news import Omitted, Stream
from isolation_suite.search.sources import names
from isolation_suite.search.sources.around import around
from isolation_suite.search.sources.clean import clean
from isolation_suite.search.sources.collections import collections
from isolation_suite.search.sources.failing import failing
from isolation_suite.search.sources.faults import faults
from isolation_suite.search.sources.first_orders import first_orders, run_first_orders_ahead
from isolation_suite.search.sources.generated import MachineSource
from isolation_suite.search.sources.imports import imports
from isolation_suite.search.sources.overlaps import overlaps
from isolation_suite.search.sources.pinned import PinningSource
from isolation_suite.search.sources.saved import saved
from isolation_suite.search.sources.second_runs import second_runs
from isolation_suite.search.sources.start_up import profile_start_up

_PROFILE: dict[str, Source] = {names.CLEAN: clean, names.START_UP: profile_start_up}
_GUIDED: dict[str, Source] = {
    names.SECOND_RUNS: second_runs,
    names.IMPORTS: imports,
    names.FAULTS: faults,
    names.OVERLAPS: overlaps,
    names.AROUND: around,
}


async def fuzz(
    loop: Loop,
    findings: Sequence[Finding] = (),
    unresolved: Sequence[Unresolved] = (),
    recall: Source | None = None,
) -> None:
    """`findings` and `unresolved` are those of earlier searches. `recall` applies a history."""
    options, invariants = loop.bench.options, loop.cases.invariants
    sources = dict(_PROFILE) if options.guide else {}
    if sources and (recall or options.since):
        # No earlier result is reused before this search's own profile has confirmed it.
        await loop.follow({names.FIRST_ORDERS: run_first_orders_ahead, **sources})
        sources = {}
    if options.since:
        loop.bench = replace(loop.bench, focus=find_affected_files(loop.bench))
    if recall:
        await loop.follow({names.HISTORY: recall})
    sources = {
        names.SAVED: partial(saved, invariants, findings, unresolved),
        names.FIRST_ORDERS: first_orders,
        **sources,
    }
    if loop.bench.focus == frozenset():
        await loop.follow(sources, {names.FIRST_ORDERS: _left_out})
        return
    machine = MachineSource(invariants, loop.bench)
    sources[names.MACHINE] = machine.run_quota
    pinning = PinningSource()
    if options.guide:
        sources |= {names.LEAKS: pinning.run_sample, **_GUIDED}
    sources |= {names.COLLECTIONS: collections, names.FAILING: failing}
    await loop.follow(sources, {names.FIRST_ORDERS: _left_out})
    if options.keep_going:
        await loop.follow({}, {names.LEAKS: pinning.run_remainder})
        await loop.follow({}, {names.MACHINE: machine.run_further_rounds})


async def _left_out(bench: Bench) -> Stream:
    if bench.focus is not None:
        changed = f"{len(bench.focus)} test files that changes since {bench.options.since} affect"
        yield Omitted(f"what does not involve the {changed}")
    if not bench.options.guide:
        yield Omitted("all that is planned from the tests' leaks", "--no-guide switches that off")
