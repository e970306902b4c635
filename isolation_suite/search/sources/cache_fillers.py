"""Runs a test that fails only in the profile after the tests that filled a cache before it.

Entries of a library's cache stay in place until some test is seen to overwrite that cache, so such
a test is a likely victim of one.
"""

from __future__ import annotations

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import Leak
from isolation_suite.search.bench import Bench
from isolation_suite.search.news import Lead, Seen, Stream
from isolation_suite.search.sources import names
from isolation_suite.search.sources.glimpses import iterate_glimpses
from isolation_suite.search.tasks import in_background

_MAX_LIKELY_VICTIMS = 3


class CacheFillerLeads:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._tried_victims: set[str] = set()

    async def follow_partial_runs(self, shape: RunShape, method: Method) -> Stream:
        """The profile is the longest run of a search, so its failures do not wait for its end."""
        running = in_background(self._bench.runs.once(shape, method))
        async for partial_run in iterate_glimpses(self._bench, [(shape, method)], running):
            if self._bench.ledger.finished(names.SAVED):  # Saved findings keep their culprits.
                async for news in self.follow_failures(partial_run):
                    yield news

    async def follow_failures(self, run: Observation) -> Stream:
        bench = self._bench.on(names.CLEAN, Priority.AWAITED)
        for test in filter(run.failed, run.results):
            has_passed = test in bench.known.passed_in or bench.known.usual.get(test) == 0
            is_new = test not in self._tried_victims
            if not (has_passed and is_new and len(self._tried_victims) < _MAX_LIKELY_VICTIMS):
                continue
            if entries := self._list_entries(run, test):
                self._tried_victims.add(test)
                fillers = dict.fromkeys(leak.owner for leak in entries)
                yield Lead([test], frozenset(leak.name for leak in entries))
                yield Seen([await bench.runs.once(RunShape(order=(*fillers, test)))])

    def _list_entries(self, run: Observation, victim: str) -> list[Leak]:
        """Return what the tests before `victim` added to caches, unless they also cleared one."""
        caches = {leak.holder for leak in run.leaks if leak.warm_up and leak.overwrites}
        caches |= self._bench.known.caches
        leaks = [leak for leak in run.leaks if leak.holder in caches]
        fillers = set(run.earlier(victim)) - {leak.owner for leak in leaks if leak.overwrites}
        return [leak for leak in leaks if leak.warm_up and leak.owner in fillers]
