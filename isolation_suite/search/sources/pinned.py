"""Plans the pinned rounds from the profile, and has them run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from isolation_suite.model.shape import RunShape
from isolation_suite.search import effort
from isolation_suite.search.audience import Audience
from isolation_suite.search.bench import Bench
from isolation_suite.search.history.profile import compute_effect_checksums
from isolation_suite.search.investigate.alone import repeats_for
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import Modelled, Plan, Sampled, Stream, Wait, yield_plan
from isolation_suite.search.pinning.jobs import (
    Job,
    PinnedEffect,
    Task,
    build_jobs,
    count_executions,
)
from isolation_suite.search.pinning.planner import (
    Phase,
    PlannedRound,
    RoundKind,
    Selection,
    plan_rounds,
)
from isolation_suite.search.pinning.writes import Effect, EffectFinder
from isolation_suite.search.progress import Step
from isolation_suite.search.sources import names
from isolation_suite.search.sources.clean import READING, after_clean
from isolation_suite.search.sources.pinned_runs import JobRunner
from isolation_suite.search.sources.undone import undoing

_MIN_TRIES = 3
_MIN_DIVIDED_SECONDS = 10
_LEFT_OUT = {
    Phase.FURTHER_VALUES: "leaked values that sampling left out",
    Phase.SINGLE_WRITERS: "tests whose leaks were pinned only together with others",
}


@dataclass(frozen=True)
class _Stage:
    """The input of one plan, from which `--keep-going` plans what that one has left out."""

    bench: Bench
    effects: Sequence[Effect]
    audience: Audience
    selection: Selection
    left_out: Counter[Phase]


class PinningSource:
    def __init__(self) -> None:
        self._stages: list[_Stage] = []

    async def run_sample(self, bench: Bench) -> Stream:
        yield after_clean(bench)
        known = bench.known
        if not any(map(bench.in_focus, known.usual)):
            return
        tests = bench.runnable(known.audience().tests)
        yield Plan([self._check_tests(bench, tests, tests)])

        # A test that failed in the profile, by chance or in a fork, has shown no baseline or leaks.
        yield Wait(lambda: bench.ledger.finished(names.FAILING, VERDICTS))
        failed = {t for run, clean_tests in known.clean for t in clean_tests if run.failed(t)}
        doubted = [t for t in bench.runnable(tests) if t in failed and not known.fails_alone(t)]
        failing_in_forks = {test for test, alone in known.alone.items() if alone.fresh}
        for own_bench, is_fresh in ((bench, False), (bench.unforked(), True)):
            retried = [test for test in doubted if (test in failing_in_forks) is is_fresh]
            yield Plan([_profile_until_passed(own_bench, retried)])
            if misjudged := [test for test in retried if known.usual[test] == 0]:
                as_readers = self._check_tests(own_bench, tests, misjudged, "misjudged readers")
                as_writers = self._check_tests(own_bench, misjudged, tests, "misjudged writers")
                yield Plan([as_readers, as_writers])

    async def run_remainder(self, _: Bench) -> Stream:
        """For `--keep-going`. A complete search does not need it, so it counts as no work."""
        for stage in self._stages:
            plan = plan_rounds(stage.effects, stage.audience, stage.selection, sample=False)
            runner = JobRunner(stage.bench, stage.effects)
            jobs = _build_jobs(stage.bench, stage.audience, plan.rounds, stage.effects)
            yield Plan([runner.run_job(job) for job in jobs])
            for phase, count in stage.left_out.items():
                yield Sampled(_LEFT_OUT[phase], -count)

    async def _check_tests(
        self, bench: Bench, writers: Sequence[str], readers: Sequence[str], stage_name: str = ""
    ) -> Stream:
        """`stage_name` keeps a job from counting as done if an earlier stage had the same tests."""
        effects, audience = _list_effects(bench, writers), bench.known.audience()
        selection = _build_selection(bench, readers)
        plan = plan_rounds(effects, audience, selection)
        if plan.left_out:
            self._stages.append(_Stage(bench, effects, audience, selection, plan.left_out))
        for phase, count in plan.left_out.items():
            yield Sampled(_LEFT_OUT[phase], count)
        runner, work = JobRunner(bench, effects), []
        occurrences: Counter[tuple[str, ...]] = Counter()
        for job in _build_jobs(bench, audience, plan.rounds, effects):
            tests = tuple(test for task in job for test in (*task.list_writers(), *task.tests))
            occurrences[tests] += 1
            step = Step.of((stage_name, job[0].phase, occurrences[tests]), tests)
            work.append((step, runner.run_job(job), effort.FORK_UNITS + count_executions(job)))
        shortcuts = [runner.run_job(job) for job in _build_shortcuts(bench, effects, selection)]
        yield Plan([*shortcuts, yield_plan(bench.plan(work))])


def _build_shortcuts(bench: Bench, effects: Sequence[Effect], selection: Selection) -> list[Job]:
    """Return jobs for each proved state, with the tests that name it. They are the likeliest
    victims, and the planned jobs would reach them only after executing every writer."""
    audience, ledger, jobs = bench.known.audience(), bench.ledger, list[Job]()
    for finding in filter(lambda each: each.proved, ledger.filed.values()):
        for effect in filter(lambda each: each.writer in finding.culprits, effects):
            leaks = tuple(k for k in effect.leaks if k.name in ledger.about[finding.id])
            tests = audience.naming(leaks) & effect.followers & selection.changed_tests
            tests &= ~audience.mask([*finding.culprits, *finding.affected])
            if tests and all(leak.is_pinnable for leak in leaks):
                pinned = (PinnedEffect(effect, leaks),)
                for part in _divide_among_cores(bench, audience.members(tests)):
                    jobs.append([Task(Phase.FIRST_VALUES, RoundKind(effect.scope), pinned, part)])
    return jobs


def _divide_among_cores(bench: Bench, tests: Sequence[str]) -> list[tuple[str, ...]]:
    """Return parts that take about equally long, and long enough to be worth a process each."""
    seconds = {t: run.results[t].seconds for run, own in bench.known.clean for t in own}
    total_seconds = sum(seconds[test] for test in tests)
    part_count = min(bench.options.jobs, 1 + int(total_seconds // _MIN_DIVIDED_SECONDS))
    parts: list[list[str]] = [[]]
    elapsed_seconds = 0.0
    for test in tests:
        if elapsed_seconds > total_seconds * len(parts) / part_count:
            parts.append([])
        parts[-1].append(test)
        elapsed_seconds += seconds[test]
    return [tuple(part) for part in parts]


def _list_effects(bench: Bench, writers: Sequence[str]) -> list[Effect]:
    finder = EffectFinder(bench.known.clean, bench.known.audience(), bench.suite.items)
    return finder.list_effects(writers)


def _build_jobs(
    bench: Bench, audience: Audience, rounds: Sequence[PlannedRound], effects: Sequence[Effect]
) -> list[Job]:
    return build_jobs(rounds, audience, bench.suite, effects, bench.options.jobs)


def _build_selection(bench: Bench, readers: Sequence[str]) -> Selection:
    known, audience = bench.known, bench.known.audience()
    own_tests = list(filter(bench.is_my_test, readers))
    changed_writers = set(filter(bench.in_focus, audience.tests))
    if known.progress.effects:
        checksums = compute_effect_checksums(known)
        for test, checksum in known.progress.effects.items():
            if checksums.get(test) == checksum:
                changed_writers.discard(test)
    changed_tests = audience.mask(filter(bench.in_focus, own_tests))
    return Selection(audience.mask(own_tests), changed_tests, changed_writers)


async def _profile_until_passed(bench: Bench, tests: Sequence[str]) -> Stream:
    """Those that never pass here are broken by an import, and have their finding."""
    alone = bench.known.alone
    failure_rate = max((alone[test].failure_rate for test in tests if test in alone), default=0)
    for nth in range(1, 1 + max(_MIN_TRIES, repeats_for(failure_rate))):
        if not tests:
            return
        method = undoing(bench, tests, READING)
        run = await bench.runs.once(RunShape(order=tuple(tests)), method, nth)
        if passed := frozenset(test for test in tests if run.rank(test) == 0):
            yield Modelled(run, passed)
        tests = [test for test in tests if test not in passed]
