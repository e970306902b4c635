"""Runs pinned jobs, and runs again whatever a job cannot vouch for.

A test counts as checked in a round once it has had its baseline outcome there, less the pins that
change it. Those go to the `Reproducer`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from isolation_suite.model.events import PinnedResult
from isolation_suite.model.observation import Observation
from isolation_suite.model.pins import PinnedJob
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import Harm
from isolation_suite.search.bench import Bench
from isolation_suite.search.news import Modelled, Plan, Stream
from isolation_suite.search.pinning.jobs import Job, PinnedEffect, Task
from isolation_suite.search.pinning.planner import Phase
from isolation_suite.search.pinning.writes import Effect
from isolation_suite.search.sources.glimpses import iterate_glimpses
from isolation_suite.search.sources.reproduction import Reproducer
from isolation_suite.search.sources.undone import hasty
from isolation_suite.search.tasks import halves, in_background


class JobRunner:
    def __init__(self, bench: Bench, effects: Sequence[Effect]) -> None:
        self._bench, self._audience = bench, bench.known.audience()
        self._baseline_ranks = dict(bench.known.usual)
        self._library_writers = {e.writer for e in effects if not all(k.own for k in e.leaks)}
        """A library's state is tracked only once a traced test has called it."""
        self._reproducer = Reproducer(bench, effects)

    async def run_job(self, job: Job) -> Stream:
        # Every test runs in the first round, which therefore finds the most.
        is_first = job[0].phase is Phase.FIRST_VALUES
        bench = self._bench.on(job[0].phase, Priority.AWAITED if is_first else Priority.BACKGROUND)
        shape, method = self._build_request(job)
        running = in_background(bench.runs.again(shape, method))
        followed_count = 0
        async for partial_run in iterate_glimpses(bench, [(shape, method)], running):
            results = partial_run.pinned_results[followed_count:]
            followed_count += len(results)
            yield Plan(list(self._plan_reproductions(job, results)))
        run = await running
        yield Modelled(run)
        steps = list(self._plan_reproductions(job, run.pinned_results[followed_count:]))
        yield Plan(
            [*steps, *self._retry_unchecked_tests(job, run), *self._retry_unrecorded_pins(job, run)]
        )

    def _build_request(self, job: Job) -> tuple[RunShape, Method]:
        suspected_names = {name for names in self._bench.ledger.about.values() for name in names}
        pinned_job = PinnedJob(tuple(task.build_round(suspected_names) for task in job))
        tests = pinned_job.list_tests()
        ranks = tuple((t, self._baseline_ranks[t]) for t in tests if self._baseline_ranks[t])
        method = Method(
            watch_tests=True,
            traced=frozenset(self._library_writers.intersection(tests)),
            pinned_job=replace(pinned_job, baseline_ranks=ranks),
            set_up=() if job[0].kind.later_fixture else self._audience.set_up_ahead(tests),
        )
        return RunShape(order=tests), hasty(self._bench, (), tests, method)

    def _plan_reproductions(self, job: Job, results: Sequence[PinnedResult]) -> Iterator[Stream]:
        tests_by_cause: dict[tuple[int, tuple[int, ...], tuple[str, ...]], list[str]] = {}
        for result in results:
            for pin_indexes, names in result.causes:
                key = result.round_index, pin_indexes, names
                tests_by_cause.setdefault(key, []).append(result.test)
        for (round_index, pin_indexes, names), tests in tests_by_cause.items():
            effects = []
            for pinned in (job[round_index].effects[index] for index in pin_indexes):
                leaks = tuple(leak for leak in pinned.leaks if leak.name in names)
                effects.append(PinnedEffect(pinned.effect, leaks or pinned.leaks))
            yield self._reproducer.reproduce_cause(effects, tests)

    def _retry_unchecked_tests(self, job: Job, run: Observation) -> Iterator[Stream]:
        """Whatever this process cannot vouch for gets another, with fewer tests or fewer pins."""
        checked: list[set[str]] = [set() for _ in job]
        unexplained: list[list[str]] = [[] for _ in job]
        lasting_leaks = {k.name: k for k in run.leaks if k.lasts and k.words and k.harm > Harm.LOW}
        pinned_leaks = {k.name: k for task in job for each in task.effects for k in each.leaks}
        tainted = 0
        for result in run.pinned_results:
            for name in result.unrestored_names:
                if name in pinned_leaks:
                    tainted |= self._audience.readers([pinned_leaks[name]])
                elif name in lasting_leaks:
                    tainted |= self._audience.naming([lasting_leaks[name]])
            if tainted & self._audience.mask([result.test]):
                continue
            if result.is_explained or result.is_first_execution:
                checked[result.round_index].add(result.test)
            if result.is_first_execution and not result.is_explained:
                unexplained[result.round_index].append(result.test)
        for task, checked_tests, unexplained_tests in zip(job, checked, unexplained, strict=True):
            if unexplained_tests:
                yield self._bisect_in_real_orders(replace(task, tests=tuple(unexplained_tests)))
            if tests := tuple(test for test in task.tests if test not in checked_tests):
                has_progress = len(job) > 1 or bool(checked_tests)
                yield self._retry_task(replace(task, tests=tests), has_progress)

    def _retry_unrecorded_pins(self, job: Job, run: Observation) -> Iterator[Stream]:
        """A writer that differs even when nothing runs before it is flaky. Its values are then left
        in real orders, by itself and by the other tests that leak them."""
        has_one_pin = len(job) == len(job[0].effects) == 1
        for event in run.unrecorded:
            task = job[event.round_index]
            pinned = task.effects[event.pin_index]
            readers = self._audience.readers(pinned.leaks) & self._audience.mask(task.tests)
            tests = tuple(self._audience.members(readers))
            if tests and has_one_pin:
                yield self._reproducer.reproduce_cause([pinned], tests)
            elif tests:
                yield self._retry_task(Task(task.phase, task.kind, (pinned,), tests), True)

    async def _retry_task(self, task: Task, has_progress: bool) -> Stream:
        """Give each test a process in which it is executed first, if nothing less will do."""
        task = self._drop_unread_effects(task)
        own = tuple(each for each in task.effects if each.effect.writer in task.tests)
        others = tuple(each for each in task.effects if each not in own)
        steps: list[Stream] = []
        if own:
            if others:
                steps.append(self.run_job([replace(task, effects=others)]))
            if len(task.tests) == 1:
                steps.append(self._reproduce_own_writes(own, task.tests[0]))
            else:
                for tests in halves(task.tests):
                    steps.append(
                        self._retry_task(Task(task.phase, task.kind, own, tuple(tests)), True)
                    )
        elif not others:
            return
        elif has_progress:
            steps.append(self.run_job([task]))
        elif len(task.tests) > 1 and len(task.effects) > 1:
            steps += (self.run_job([replace(task, tests=tuple(t))]) for t in halves(task.tests))
        else:
            steps.append(self._bisect_in_real_orders(task))
        yield Plan(steps)

    def _drop_unread_effects(self, task: Task) -> Task:
        if task.kind.later_fixture:
            return task
        tests, readers = self._audience.mask(task.tests), self._audience.find_direct_readers
        return replace(task, effects=tuple(e for e in task.effects if readers(e.leaks) & tests))

    async def _bisect_in_real_orders(self, task: Task) -> Stream:
        """For tests whose outcome changed under the pins, where the process could not say why."""
        if len(task.effects) == 1:
            yield Plan([self._reproducer.reproduce_cause(task.effects, task.tests)])
            return
        unchanged: list[str] = []
        yield Plan(
            [self._reproducer.run_after(task.list_writers(), t, unchanged) for t in task.tests]
        )
        if unchanged := self._bench.suite.sorted(unchanged):
            parts = [replace(task, effects=tuple(half)) for half in halves(task.effects)]
            yield Plan([self._retry_task(replace(p, tests=tuple(unchanged)), True) for p in parts])

    async def _reproduce_own_writes(self, effects: Sequence[PinnedEffect], test: str) -> Stream:
        """A test that cannot be repeated still has to follow the tests that leak what it does."""
        steps = []
        for pinned in effects:
            leaks = tuple(leak for leak in pinned.leaks if leak.harm > Harm.LOW)
            steps.append(
                self._reproducer.reproduce_cause([PinnedEffect(pinned.effect, leaks)], [test])
            )
        yield Plan(steps)
