"""Runs tests that use one file, database or port at the same time, on two workers."""

from __future__ import annotations

from collections import defaultdict
from itertools import islice, product

from isolation_suite.model.shape import RunShape, file_of
from isolation_suite.model.state import SERVER
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.collisions import PARTNERS, Pair, force, shares
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import RACING, Omitted, Seen, Stream, Wait
from isolation_suite.search.progress import Step
from isolation_suite.search.sources.clean import after_clean

_LONG_OPEN = 0.1


async def overlaps(bench: Bench) -> Stream:
    if not bench.suite.setup.has_xdist:
        yield Omitted("workers, as the project has no pytest-xdist")
    if bench.most_workers < 2:
        return
    yield after_clean(bench)
    groups = [pairs for pairs in _candidates(bench) if bench.is_mine(pairs[0].tests)]
    cost = 2 * bench.cost(RunShape(workers=(("",), ("",))))
    yield bench.plan((_step(pairs), _overlap(bench, pairs), cost) for pairs in groups)


def _step(pairs: list[Pair]) -> Step:
    return Step.of("overlap", (test for pair in pairs for test in pair.tests))


async def _overlap(bench: Bench, pairs: list[Pair]) -> Stream:
    ledger = bench.ledger
    bench = bench.to(f"overlapping the users of {bench.known.canon.shown(pairs[0].resource)}")
    for index, pair in enumerate(pairs):
        if RACING in ledger.omitted and pair.resource.startswith(SERVER):
            return
        if run := await force(bench, pair, thorough=index == 0):
            yield Seen([run])
            if any(map(run.failed, run.results)):
                yield Wait(lambda: ledger.finished(VERDICTS))
            if (pair.resource,) in ledger.about.values() or not shares(run, pair.resource):
                return


def _candidates(bench: Bench) -> list[list[Pair]]:
    """For each thing that one test changes and another uses, a few pairs of such tests."""
    runs = [run for run, _ in bench.known.clean]
    passed = {test for run, own in bench.known.clean for test in own if not run.failed(test)}
    users: dict[str, dict[str, bool]] = defaultdict(dict)
    for touch in (touch for run in runs for touch in run.touches):
        tests = bench.suite.by_file.get(touch.owner, [touch.owner])  # Opened on import.
        for test in tests if touch.changes or len(tests) == 1 else ():
            if test in passed:
                own = users[touch.resource]
                own[test] = own.get(test, False) or touch.changes
    results = (result for run in runs for result in run.results.values())
    sleeping = {result.test for result in results if result.asleep > _LONG_OPEN}
    groups: dict[tuple[tuple[str, str], ...], list[Pair]] = {}
    # Of a folder and its files, the longest path names the shared thing best.
    for resource in sorted(users, key=lambda resource: (-len(resource), resource)):
        if pairs := _pairs(bench, resource, users[resource], sleeping):
            groups.setdefault(tuple(pair.tests for pair in pairs), pairs)
    return list(groups.values())


def _pairs(bench: Bench, resource: str, users: dict[str, bool], sleeping: set[str]) -> list[Pair]:
    suite = bench.suite
    tests = suite.sorted(users)
    partners = tests[::-1]
    if resource.startswith(SERVER):  # Of its many users, those that wait are the likeliest to meet.
        tests, partners = (sorted(t, key=lambda t: t not in sleeping) for t in (tests, partners))
    possible = (
        Pair(resource, one, other)
        for one, other in product(filter(users.get, tests), partners)
        if suite.unit_of(one) != suite.unit_of(other)
        and (bench.in_focus(one) or bench.in_focus(other))
    )
    distinct = {frozenset(pair.tests): pair for pair in islice(possible, 2 * PARTNERS * len(tests))}
    return sorted(distinct.values(), key=lambda p: file_of(p.first) == file_of(p.second))[:PARTNERS]
