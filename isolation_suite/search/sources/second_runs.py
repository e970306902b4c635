"""Runs tests again on the files and the servers that they left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from isolation_suite.model.shape import RunShape, file_of
from isolation_suite.model.state import Harm, Leak
from isolation_suite.search.bench import Bench
from isolation_suite.search.knowledge import DEFAULT
from isolation_suite.search.lab import WHOLE
from isolation_suite.search.news import Modelled, Plan, Stream, yield_plan
from isolation_suite.search.pinning.writes import list_values
from isolation_suite.search.progress import Step
from isolation_suite.search.sources import names
from isolation_suite.search.sources.clean import after_clean
from isolation_suite.search.sources.first_orders import wait_for_first_runs
from isolation_suite.search.sources.undone import WATCHING, hasty


async def second_runs(bench: Bench) -> Stream:
    yield wait_for_first_runs(bench)
    yield Plan([_repeat_suite(bench), _repeat_single_tests(bench)])


async def _repeat_suite(bench: Bench) -> Stream:
    if bench.is_my_turn(DEFAULT) and (first := bench.known.orders[DEFAULT][0]).may_leave_data:
        shape = RunShape(order=tuple(bench.runnable()), before=(first.shape,))
        yield bench.trials([shape], WHOLE)


async def _repeat_single_tests(bench: Bench) -> Stream:
    """In a whole run, another test may clear away what one has left."""
    yield after_clean(bench)
    known, tests = bench.known, bench.runnable()
    audience, left = known.audience(), defaultdict[str, list[Leak]](list)
    for leak in (k for run, _ in known.clean for k in run.leaks if k.on_disk):
        left[leak.owner].append(leak)

    def may_matter(leak: Leak) -> bool:
        is_read = leak.harm > Harm.LOW and audience.readers([leak]) & audience.mask([leak.owner])
        return bool(not leak.in_server or is_read)

    alike: dict[Hashable, list[str]] = defaultdict(list)
    for test in tests:
        if any(map(may_matter, left[test])) and bench.is_changed(test) and bench.is_mine(test):
            alike[_leftovers(left[test], known.leaks_of(test)) or test].append(test)
    shapes = [_twice(group[0]) for group in alike.values()]
    shared = (_sharing(bench, *group) for group in alike.values() if len(group) > 1)
    yield Plan([yield_plan(bench.trials(shapes, WHOLE)), yield_plan(bench.plan(shared))])


def _twice(test: str) -> RunShape:
    return RunShape((file_of(test),), (test,), before=(RunShape.of(test),))


def _leftovers(on_disk: Sequence[Leak], everywhere: Sequence[Leak]) -> Hashable:
    """None unless they lie in servers, whose contents are known, and all can be undone."""
    known = all(k.in_server for k in on_disk) and not any(k.lasts for k in everywhere)
    return frozenset(value for k in on_disk for value in list_values(k)) if known else None


def _sharing(bench: Bench, first: str, *others: str) -> tuple[Step, Stream, int]:
    """Tests that leave the same as the first share one second run, with their leaks undone."""
    shape = replace(RunShape.of(*others), before=(RunShape.of(first),))

    async def run() -> Stream:
        model = await bench.runs.once(shape, hasty(bench, (), others, WATCHING))
        yield Modelled(model)
        odd = (test for test in others if model.rank(test) != bench.known.usual.get(test))
        yield Plan([bench.trial(_twice(test), WHOLE) for test in odd])

    return Step.of(names.SECOND_RUNS, (first, *others)), run(), bench.cost(shape)
