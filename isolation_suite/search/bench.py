"""What a source or an investigation works with. It only reads all of this."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from zlib import crc32

from isolation_suite.model.finding import Finding
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import Fault, RunShape, file_of, files_of, function_of
from isolation_suite.project.options import Options
from isolation_suite.project.suite import Suite
from isolation_suite.search import effort
from isolation_suite.search.knowledge import DEFAULT, Knowledge
from isolation_suite.search.lab import QUICK, Runs
from isolation_suite.search.ledger import Ledger
from isolation_suite.search.news import Plan, Seen, Stream
from isolation_suite.search.progress import ANYTHING, Step


@dataclass(frozen=True)
class Bench:
    options: Options
    suite: Suite
    runs: Runs
    known: Knowledge
    ledger: Ledger
    pytest_options: tuple[str, ...] = ()
    """The user's arguments, less their paths."""
    faults: tuple[Fault, ...] = ()
    may_inject: bool = True
    has_setup: bool = False
    """A command fills the private servers."""
    most_workers: int = 0
    focus: frozenset[str] | None = None
    """With `--since`, the test files that `changed_paths` affect. None if that may be any."""
    changed_paths: tuple[Path, ...] = ()
    uncollected: frozenset[str] = frozenset()
    """What discovery has listed as unchecked."""

    def on(self, account: str, priority: Priority = Priority.BACKGROUND) -> Bench:
        return replace(self, runs=replace(self.runs, account=account, priority=priority))

    def to(self, why: str) -> Bench:
        return replace(self, runs=replace(self.runs, why=why))

    def unhurried(self) -> Bench:
        return self.on(self.runs.account)

    def unforked(self) -> Bench:
        return replace(self, runs=replace(self.runs, fresh=True))

    def runnable(self, tests: Iterable[str] | None = None) -> list[str]:
        given = self.suite.tests if tests is None else tests
        return [test for test in given if not self.known.is_fatal(test)]

    @property
    def is_short(self) -> bool:
        return len(self.suite.tests) <= effort.SHORT_SUITE

    def is_changed(self, name: str) -> bool:
        return self.focus is None or file_of(name) in self.focus

    def is_unsettled(self, name: str) -> bool:
        return name not in self.known.progress.settled

    def in_focus(self, name: str) -> bool:
        """What involves no such test or file needs no run."""
        return self.is_changed(name) and self.is_unsettled(name)

    def is_done(self, step: Step) -> bool:
        return step.key in self.known.progress.steps

    def concerns(self, finding: Finding) -> bool:
        """A failure of the default order always does: an edit may have removed its cleaner."""
        for run in self.known.orders.get(DEFAULT, ()):
            if any(map(run.failed, finding.affected)):
                return True
        involved = [*finding.culprits, *finding.affected, *finding.also_leaking]
        return any(map(self.is_changed, files_of(involved)))

    def is_mine(self, what: object) -> bool:
        """Shards divide the work by this, with no coordinator."""
        shard = self.options.shard
        return shard.count == 1 or crc32(ascii(what).encode()) % shard.count == shard.index - 1

    def is_my_turn(self, number: int) -> bool:
        """For the few whole runs, which a checksum would share out unevenly."""
        return number % self.options.shard.count == self.options.shard.index - 1

    def is_my_test(self, test: str) -> bool:
        """Each shard puts every leak before its own tests, so they need not agree on the leaks."""
        return self.is_mine(function_of(test))

    def cost(self, shape: RunShape, method: Method = QUICK) -> int:
        named = shape.order is not None or shape.workers
        return effort.units(shape, method, 0 if named else len(self.suite.tests_of(shape)))

    async def through(self, shape: RunShape, method: Method) -> list[Observation]:
        """Run a shape to its end: tests that a crash or a hang cut off get a run of their own."""
        runs = [await self.runs.once(shape, method)]
        while runs[-1].results and not runs[-1].finished and not shape.workers:
            done = {test for run in runs for test in run.results}
            rest = tuple(test for test in self.suite.tests_of(shape) if test not in done)
            if not rest:
                break
            runs.append(await self.runs.once(replace(shape, order=rest), method))
        return runs

    async def trial(self, shape: RunShape, method: Method = QUICK) -> Stream:
        yield Seen(await self.through(shape, method))

    def trials(self, shapes: Iterable[RunShape], method: Method = QUICK) -> Plan:
        return self.plan(
            (self._step_of(shape), self.trial(shape, method), self.cost(shape, method))
            for shape in dict.fromkeys(shapes)
        )

    def plan(self, work: Iterable[tuple[Step, Stream, int]]) -> Plan:
        """Of the steps, each with its cost, those that no earlier search has done."""
        left = [each for each in work if not self.is_done(each[0])]
        return Plan([_marked(*each[:2]) for each in left], sum(cost for *_, cost in left))

    def _step_of(self, shape: RunShape) -> Step:
        runs = (*shape.before, shape)
        names = [name for run in runs for name in (*run.paths, *self.suite.tests_of(run))]
        if shape.under_fault or any(run.order is None for run in runs):
            return Step.of((shape.fault, len(runs), names), [ANYTHING])
        return Step.of(len(runs), names, traced=False)


async def _marked(step: Step, stream: Stream) -> Stream:
    async for news in stream:
        yield news
    yield step
