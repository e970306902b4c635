"""Runs the state machine. Its rules make real runs, and Hypothesis shrinks a violation.

Hypothesis is synchronous, so it runs on a thread of its own. Each rule hands its shape to the event
loop and waits for the run and for the verdicts on it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, islice

from isolation_suite.model.finding import Finding, ShrinkStep
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Priority
from isolation_suite.model.shape import RunShape
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant, list_confirmed_subjects
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.surroundings import add_everyday, with_steps
from isolation_suite.search.lab import WHOLE
from isolation_suite.search.news import Amended, Drawn, Omitted, Plan, Seen, Stream, Wait
from isolation_suite.search.sources import names
from isolation_suite.search.sources.first_orders import wait_for_first_runs
from isolation_suite.search.sources.quota import ShapeQuota

_HYPOTHESIS_EXECUTOR = ThreadPoolExecutor(1, "hypothesis")
"""All rounds share one thread, since Hypothesis scans the whole heap on each new one."""
_MAX_BARREN_ROUNDS = 5
"""A tiny suite has few shapes. After so many rounds with no useful one, it has had all."""


@dataclass(frozen=True)
class _Judgement:
    run: Observation
    subjects_by_invariant: Mapping[Invariant, Sequence[str]]
    """The confirmed violations that this machine has yet to shrink."""

    @property
    def is_violation(self) -> bool:
        return any(self.subjects_by_invariant.values())


_Request = tuple[RunShape, Future[_Judgement | None]]


@dataclass
class _Round:
    """One call of Hypothesis."""

    judgements: dict[RunShape, _Judgement] = field(default_factory=dict)
    shrinking_runs: list[Observation] | None = None
    """None until an invariant has failed."""


class MachineSource:
    def __init__(self, invariants: Sequence[Invariant], bench: Bench) -> None:
        options, self._invariants = bench.options, invariants
        self._bench = bench.on(names.MACHINE, Priority.STEADY)
        search_count = bench.known.progress.searches
        seed = f"{options.seed}+{search_count}" if search_count else options.seed
        numbers = islice(count(options.shard.index - 1, options.shard.count), options.rounds)
        self._round_seeds: Iterator[str] = (f"{seed}/{number}" for number in numbers)
        self._quota = ShapeQuota(bench)
        self._shrunk_ids: set[str] = set()

    async def run_quota(self, _: Bench) -> Stream:
        """Run rounds until the quota is met, or as many as `--rounds` asks for."""
        bench, quota = self._bench, self._quota
        yield Wait(lambda: bench.ledger.finished(names.SAVED))
        yield wait_for_first_runs(bench)
        if bench.options.rounds is not None:
            for round_seed in self._round_seeds:
                yield Plan([self._run_round(round_seed, runs_every_shape=True)], 0)
            if not quota.is_met():
                yield Omitted("the state machine's share of the runs", "--rounds allows too few")
            return
        yield Plan([self._run_until_quota_is_met()], quota.count_executions())

    async def run_further_rounds(self, _: Bench) -> Stream:
        """Beyond what a complete search needs, so none of it counts as work."""
        for round_seed in self._round_seeds:
            yield Plan([self._run_round(round_seed, runs_every_shape=True)])

    async def _run_until_quota_is_met(self) -> Stream:
        quota, barren_count = self._quota, 0
        while not quota.is_met():
            shape_count = quota.shape_count
            yield Plan([self._run_round(next(self._round_seeds), runs_every_shape=False)])
            barren_count = 0 if quota.shape_count > shape_count else barren_count + 1
            if barren_count == _MAX_BARREN_ROUNDS:
                barren_count = 0
                quota.reduce_minimums()

    async def _run_round(self, round_seed: str, *, runs_every_shape: bool) -> Stream:
        self._bench.runs.lab.check()
        round_, thread = _Round(), _HypothesisThread(self._bench, self._invariants, round_seed)
        try:
            while request := await thread.get_request():
                shape, reply = request
                if round_.shrinking_runs is not None:
                    if self._has_shrunk_enough(round_.shrinking_runs, shape):
                        break
                    yield Plan([self._check_shape(shape, round_)])
                elif self._quota.is_new(shape) and (runs_every_shape or self._quota.needs(shape)):
                    yield Plan([self._check_shape(shape, round_)])
                    yield Drawn(self._quota.add(shape))
                elif not runs_every_shape and self._quota.is_met():
                    break
                reply.set_result(round_.judgements.get(shape))
        finally:
            thread.stop()
        if round_.shrinking_runs is not None:
            yield Plan([self._update_findings(round_)])

    async def _check_shape(self, shape: RunShape, round_: _Round) -> Stream:
        if shape in round_.judgements:
            return
        bench = self._bench
        runs = await run_shape(bench, shape)
        yield Seen(runs)
        run = runs[0]
        subjects = {v.subject for each in self._invariants for v in each.check(run, bench.known)}
        yield Wait(lambda: bench.ledger.suspected.isdisjoint(subjects))
        findings = self._list_unshrunk_findings()
        confirmed = {i: list_confirmed_subjects(bench, i, run, findings) for i in self._invariants}
        judgement = round_.judgements[shape] = _Judgement(run, confirmed)
        if round_.shrinking_runs is not None:
            round_.shrinking_runs.append(run)
        elif judgement.is_violation:
            round_.shrinking_runs = []

    def _has_shrunk_enough(self, runs: Sequence[Observation], next_shape: RunShape) -> bool:
        units = sum(self._bench.cost(shape) for shape in (*(r.shape for r in runs), next_shape))
        return len(runs) >= effort.SHRINKING_RUNS or units > effort.SHRINKING_UNITS

    def _list_unshrunk_findings(self) -> list[Finding]:
        """What another source found first has a minimal command already."""
        findings = self._bench.ledger.filed.values()
        return [f for f in findings if f.found_by == names.MACHINE and f.id not in self._shrunk_ids]

    async def _update_findings(self, round_: _Round) -> Stream:
        runs = [each.run for each in round_.judgements.values() if each.is_violation]
        for finding in self._list_unshrunk_findings():
            self._shrunk_ids.add(finding.id)
            if Cause.of(finding) and not finding.rates:
                failing = [run for run in runs if run.failed(finding.affected[0])]
                if smallest := min(failing, key=_measure_run, default=None):
                    yield Plan([self._update_finding(finding, smallest)])

    async def _update_finding(self, finding: Finding, run: Observation) -> Stream:
        step = ShrinkStep("shrunk by Hypothesis", len(run.results))
        yield Amended(finding.id, lambda old: with_steps(old, step))
        if run.shape == RunShape(run.shape.paths):
            yield Plan([add_everyday(self._bench, finding, run.shape.paths, None)])


class _HypothesisThread:
    """Runs one round of the machine, whose rules send their shapes here."""

    def __init__(self, bench: Bench, invariants: Sequence[Invariant], round_seed: str) -> None:
        self._event_loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[_Request | BaseException | None] = asyncio.Queue()
        self._stopped: Future[_Judgement | None] = Future()
        self._latest: _Judgement | None = None
        _HYPOTHESIS_EXECUTOR.submit(self._run_machine, bench, invariants, round_seed)

    async def get_request(self) -> _Request | None:
        """Return None once the round has ended."""
        request = await self._requests.get()
        if isinstance(request, BaseException):
            raise request
        return request

    def stop(self) -> None:
        self._stopped.set_result(None)

    def _run_machine(self, bench: Bench, invariants: Sequence[Invariant], round_seed: str) -> None:
        # Importing Hypothesis takes longer than the first finding often does.
        from isolation_suite.search.machine import Enough, machine_for, run_round

        def observe_shape(shape: RunShape) -> Observation | None:
            reply: Future[_Judgement | None] = Future()
            self._send((shape, reply))
            wait([reply, self._stopped], return_when=FIRST_COMPLETED)
            if self._stopped.done():
                raise Enough
            self._latest = reply.result()
            return self._latest.run if self._latest else None

        def list_broken(invariant: Invariant, _: Observation) -> Sequence[str]:
            return self._latest.subjects_by_invariant[invariant] if self._latest else ()

        try:
            run_round(machine_for(bench, invariants, observe_shape, list_broken), round_seed)
        except Exception as error:
            self._send(error)
        else:
            self._send(None)

    def _send(self, message: _Request | BaseException | None) -> None:
        with suppress(RuntimeError):  # The search has ended, and its event loop is closed.
            self._event_loop.call_soon_threadsafe(self._requests.put_nowait, message)


async def run_shape(bench: Bench, shape: RunShape) -> list[Observation]:
    """Without the tests that kill pytest, and without a history that left no file."""
    tests = bench.suite.tests_of(shape)
    if (alive := bench.runnable(tests)) != tests:
        workers = tuple(tuple(bench.runnable(own)) for own in shape.workers)
        shape = replace(shape, order=None if workers else tuple(alive), workers=workers)
    once = replace(shape, before=())
    if shape.before and (await bench.runs.once(once, WHOLE)).may_leave_data:
        once = replace(once, before=(once,) * len(shape.before))
    return await bench.through(once, WHOLE)


def _measure_run(run: Observation) -> tuple[int, ...]:
    shape = run.shape
    return len(shape.before), len(shape.workers), shape.order is not None, len(run.results)
