"""Divides planned rounds among processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil, inf

from isolation_suite.model.pins import Pin, Round
from isolation_suite.model.shape import file_of, files_of
from isolation_suite.model.state import Leak
from isolation_suite.project.suite import Suite
from isolation_suite.search.audience import Audience
from isolation_suite.search.pinning.planner import Phase, PlannedRound, RoundKind
from isolation_suite.search.pinning.writes import Effect

MIN_JOB_EXECUTIONS = 500
"""Below this, starting a process and warming its libraries up would be much of its cost."""
_MIN_TESTS_PER_WRITER = 10
"""Each process executes the writers again, so a round is not divided more finely."""


@dataclass(frozen=True)
class PinnedEffect:
    """The part of an effect that one round pins."""

    effect: Effect
    leaks: tuple[Leak, ...]

    def build_pin(self, suspected_names: Set[str]) -> Pin:
        effect, names = self.effect, tuple(leak.name for leak in self.leaks)
        excluded_names = effect.all_names.difference(names)
        is_suspected = not suspected_names.isdisjoint(names)
        return Pin(effect.writer, names, excluded_names, effect.fixture, is_suspected)


@dataclass(frozen=True)
class Task:
    """A round, or a part of one."""

    phase: Phase
    kind: RoundKind
    effects: tuple[PinnedEffect, ...]
    tests: tuple[str, ...]

    def build_round(self, suspected_names: Set[str]) -> Round:
        pins = tuple(each.build_pin(suspected_names) for each in self.effects)
        return Round(pins, self.tests, self.kind.scope)

    def list_writers(self) -> list[str]:
        return [each.effect.writer for each in self.effects]


Job = Sequence[Task]
"""What one process runs."""


def build_jobs(
    rounds: Sequence[PlannedRound],
    audience: Audience,
    suite: Suite,
    all_effects: Sequence[Effect],
    core_count: int,
) -> list[Job]:
    late_tests = {e.writer for e in all_effects if not all(leak.restorable for leak in e.leaks)}
    file_ranks = _rank_files(all_effects)

    def get_priority(test: str) -> tuple[int, float]:
        """pytest has ordered the tests that share parameters so that each is set up once."""
        item = suite.items[test]
        return item.tier, inf if item.shared_parameters else file_ranks.get(file_of(test), inf)

    def get_max_executions(phase: Phase) -> int:
        """The first round finds the most, so all cores share it. Later jobs have other work beside
        them, and are twice as long."""
        execution_count = len(audience.tests) * (1 if phase is Phase.FIRST_VALUES else 2)
        return max(MIN_JOB_EXECUTIONS, ceil(execution_count / core_count))

    tasks: list[Task] = []
    for round_ in rounds:
        effects = []
        for effect, writes in round_.writes.items():
            effects.append(PinnedEffect(effect, tuple(k for write in writes for k in write.leaks)))
        effects.sort(key=lambda each: suite.position[each.effect.writer])
        tests = audience.members(round_.tests)
        if round_.phase is Phase.FIRST_VALUES:
            tests.sort(key=get_priority)
        tests.sort(key=late_tests.__contains__)  # What they leave cannot be restored.
        task = Task(round_.phase, round_.kind, tuple(effects), tuple(tests))
        tasks += _split_task(task, get_max_executions(task.phase))
    jobs: list[Job] = [[task] for task in tasks if task.kind.needs_own_process]
    shareable = (task for task in tasks if not task.kind.needs_own_process)
    for phase, tasks_of_phase in groupby(shareable, key=lambda task: task.phase):
        jobs += _pack_tasks(list(tasks_of_phase), get_max_executions(phase))
    return sorted(jobs, key=lambda job: list(Phase).index(job[0].phase))


def count_executions(job: Job) -> int:
    writers = {(writer, task.kind.scope) for task in job for writer in task.list_writers()}
    return len(writers) + sum(len(task.tests) for task in job)


def _rank_files(effects: Sequence[Effect]) -> dict[str, int]:
    """Return lower numbers for the files whose tests are likelier to be victims.

    A test that writes a location often reads it first. That says most where few others write it.
    """
    writers_by_name: dict[str, set[str]] = defaultdict(set)
    for effect in effects:
        for leak in effect.leaks:
            writers_by_name[leak.name].add(effect.writer)
    ranks: dict[str, int] = {}
    for writers in writers_by_name.values():
        if len(files := files_of(writers)) > 1:
            for file in files:
                ranks[file] = min(len(writers), ranks.get(file, len(writers)))
    return ranks


def _split_task(task: Task, max_executions: int) -> Iterator[Task]:
    max_test_count = max(max_executions, _MIN_TESTS_PER_WRITER * len(task.effects))
    part_count = ceil(len(task.tests) / max_test_count)
    part_size = ceil(len(task.tests) / part_count)
    for start in range(0, len(task.tests), part_size):
        yield replace(task, tests=task.tests[start : start + part_size])


def _pack_tasks(tasks: Sequence[Task], max_executions: int) -> list[Job]:
    jobs: list[list[Task]] = []
    execution_count = max_executions
    for task in tasks:
        if execution_count >= max_executions or len(task.tests) * 2 > max_executions:
            jobs.append([])
            execution_count = 0
        jobs[-1].append(task)
        execution_count += len(task.tests)
    return list(jobs)
