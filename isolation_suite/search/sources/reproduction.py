"""Turns an outcome that changed under pins into a real order.

Pins are a model, so such an outcome is only a lead. The writers and the test are run in a new
process with nothing pinned or restored, and only that run is judged.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import RunShape, file_of
from isolation_suite.search.bench import Bench
from isolation_suite.search.news import Lead, Listed, Modelled, Plan, Section, Seen, Stream, Wait
from isolation_suite.search.pinning.jobs import PinnedEffect
from isolation_suite.search.pinning.writes import Effect, Value, list_values
from isolation_suite.search.sources import names
from isolation_suite.search.sources.undone import hasty
from isolation_suite.search.tasks import halves

_MAX_OTHER_WRITERS = 4
_MAX_UNSCREENED_TESTS = 2


class Reproducer:
    def __init__(self, bench: Bench, effects: Sequence[Effect]) -> None:
        self._bench = bench.on(names.LEADS, Priority.AWAITED)
        self._baseline_ranks = dict(bench.known.usual)
        self._writers_by_value: dict[Value, list[str]] = defaultdict(list)
        for effect in effects:
            for leak in effect.leaks:
                for value in list_values(leak):
                    self._writers_by_value[value].append(effect.writer)

    async def reproduce_cause(
        self, effects: Sequence[PinnedEffect], tests: Sequence[str]
    ) -> Stream:
        """Try orders that leave the values of `effects`, until each test has changed in one."""
        unchanged = list(tests)
        pinned_names = {leak.name for pinned in effects for leak in pinned.leaks}
        yield Lead(tests, frozenset(pinned_names))
        for writers in self._list_orders(effects, tests):
            candidates = [test for test in unchanged if set(writers) != {test}]
            others = [test for test in unchanged if test not in candidates]
            yield Plan([self._run_all_after(writers, candidates, pinned_names)])
            unchanged = self._bench.suite.sorted([*candidates, *others])

    async def run_after(self, writers: Sequence[str], test: str, unchanged: list[str]) -> Stream:
        """Add `test` to `unchanged` unless its outcome changes right after `writers`."""
        unchanged.append(test)
        yield Plan([self._run_real_order(writers, [test], unchanged)])

    async def _run_all_after(
        self, writers: Sequence[str], tests: list[str], pinned_names: Set[str]
    ) -> Stream:
        """Remove from `tests` each one whose outcome changes when it runs right after `writers`."""
        among_writers = [[test] for test in tests if test in writers]
        others = [test for test in tests if test not in writers]
        if len(others) > _MAX_UNSCREENED_TESTS:  # Most leads that are false are so for all tests.
            shape = RunShape(order=(*dict.fromkeys(writers), *others))
            method = Method(watch_tests=True, traced=frozenset(writers))
            run = await self._bench.runs.once(shape, hasty(self._bench, writers, others, method))
            yield Modelled(run)
            if not _may_have_lost(run, writers, pinned_names):
                others = [test for test in others if run.rank(test) != self._baseline_ranks[test]]
        groups = [*among_writers, others]
        yield Plan([self._run_real_order(writers, group, tests) for group in groups if group])

    async def _run_real_order(
        self, writers: Sequence[str], tests: Sequence[str], unchanged: list[str]
    ) -> Stream:
        bench = self._bench.to(f"the leaks of {writers[-1]}")
        earlier = [writer for writer in dict.fromkeys(writers) if writer not in tests]
        run = await bench.runs.once(RunShape(order=(*earlier, *tests)))
        yield Seen([run])
        if len(earlier) + len(tests) > 2:  # Chance may have stood in for the leak.
            yield Wait(lambda: bench.ledger.suspected.isdisjoint(tests))
        doubted = []
        for test in tests:
            is_flaky = test in bench.ledger.lists[Section.FLAKY]
            if is_flaky or run.rank(test) in (None, self._baseline_ranks[test]):
                doubted.append(test)
            else:
                unchanged.remove(test)
        if len(tests) > 1:  # One of them may have cleaned up for the next.
            yield Plan([self._run_real_order(writers, part, unchanged) for part in halves(doubted)])
        elif len(earlier) == 1 and not (tests[0] in run.results or run.finished):
            yield Listed(Section.UNCHECKED, earlier[0], "no test could be run after it")

    def _list_orders(
        self, effects: Sequence[PinnedEffect], tests: Sequence[str]
    ) -> Iterator[list[str]]:
        writers = [pinned.effect.writer for pinned in effects]
        yield writers
        if len(set(writers)) > 1:
            yield writers[::-1]
        for index, pinned in enumerate(effects):
            if len(effects) == 1 or pinned.effect.writer in tests:
                for other_writer in self._list_other_writers(pinned):
                    yield [*writers[:index], other_writer, *writers[index + 1 :]]

    def _list_other_writers(self, pinned: PinnedEffect) -> list[str]:
        """The writer may be the test itself, or one of its fixtures may end what it leaves.

        So return tests that leave one of the same values, as unlike each other as possible.
        """
        shared_values: dict[str, list[Value]] = {user: [] for user in pinned.effect.other_users}
        for leak in pinned.leaks:
            for value in list_values(leak):
                for writer in self._writers_by_value[value]:
                    shared_values.setdefault(writer, []).append(value)
        shared_values.pop(pinned.effect.writer, None)
        audience = self._bench.known.audience()
        representatives: dict[Hashable, str] = {}
        for writer in sorted(shared_values, key=lambda each: -len(shared_values[each])):
            key = tuple(shared_values[writer]), file_of(writer), tuple(audience.fixtures_of(writer))
            representatives.setdefault(key, writer)
            if len(representatives) == _MAX_OTHER_WRITERS:
                break
        return list(dict.fromkeys([*representatives.values(), *shared_values]))[:_MAX_OTHER_WRITERS]


def _may_have_lost(run: Observation, writers: Sequence[str], names: Set[str]) -> bool:
    """Return whether a fixture or a later test has changed one of these locations for good."""
    for leak in run.leaks:
        if leak.name in names and leak.owner not in writers:
            return True
    return any(not names.isdisjoint(event.names) for event in run.torn_down)
