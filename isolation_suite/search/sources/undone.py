"""Runs in which what each test leaks is undone before the next.

Such a run is a model of many short ones, and can be wrong. What turns in it is therefore run again
with nothing undone, and only that run is judged.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.state import UNKNOWN_CONTAINER, PutBack
from isolation_suite.search.audience import Clean
from isolation_suite.search.bench import Bench
from isolation_suite.search.news import Section, Seen, Stream
from isolation_suite.search.tasks import each, halves

WATCHING = Method(watch_tests=True, expected=frozenset())


def undoing(bench: Bench, tests: Iterable[str], method: Method) -> Method:
    caches = frozenset(bench.known.caches)
    return replace(method, put_back=PutBack(None, None, frozenset(tests), caches))


def hasty(
    bench: Bench,
    leakers: Sequence[str],
    others: Sequence[str],
    method: Method,
    scanned_in_full: Iterable[str] = (),
) -> Method:
    """For tests that have run clean, so that it is known where their leaks will be."""
    expected = bench.known.expected([*leakers, *others])
    expected |= {(test, UNKNOWN_CONTAINER) for test in scanned_in_full}
    return undoing(bench, others, replace(method, uses=True, expected=expected))


def turned(run: Observation, usual: Mapping[str, int]) -> list[str]:
    return [test for test in run.results if test in usual and run.rank(test) != usual[test]]


def among(clean: Clean, tests: Collection[str]) -> Iterator[tuple[Observation, list[str]]]:
    """The clean runs of these tests, on the whole suite's imports, each with its tests in order."""
    wanted = set(tests)
    for run, own in clean:
        yield run, [test for test in run.results if test in own and test in wanted]


async def for_real(bench: Bench, model: Observation, tests: Sequence[str]) -> Stream:
    """Run `tests` as `model` did, but with nothing undone.

    One may clean up for the next, so those that differ from the model are then run in halves. These
    runs are judged together, since the tests of one case share the rounds that confirm them.
    """

    async def run_in_order(part: Sequence[str]) -> Observation:
        order = tuple(filter(set(part).__contains__, model.results))
        return await bench.runs.once(replace(model.shape, order=order))

    async def run_halves(part: Sequence[str], run: Observation) -> list[Observation]:
        flaky = bench.ledger.lists[Section.FLAKY]
        rest = [test for test in part[1:] if run.rank(test) != model.rank(test) or test in flaky]
        runs_by_half = await each(run_with_halves, halves(rest))
        return [run for runs in runs_by_half for run in runs]

    async def run_with_halves(part: Sequence[str]) -> list[Observation]:
        run = await run_in_order(part)
        return [run, *await run_halves(part, run)]

    if tests:
        first_run = await run_in_order(tests)
        yield Seen([first_run])
        yield Seen(await run_halves(tests, first_run))
