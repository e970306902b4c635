"""The whole search. This is the one owner of what is known, of the ledger and of the cases."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from isolation_suite.model.files import FileEffect
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Priority
from isolation_suite.model.secrets import mask
from isolation_suite.search import effort, news
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Case, Cases, Invariant
from isolation_suite.search.investigate.locate import locate
from isolation_suite.search.news import Listed, News, Omitted, Section, Stream

Source = Callable[[Bench], Stream]
VERDICTS = "verdicts on what failed"
LINES = "the lines of findings"
UNWATCHED = "leaks in part of the suite's state"
OUTSIDE = "the state of outside services"
_OPENED = (
    "a test opens it by its real path, which the copy sandbox allows only for reading, so a write "
    "would go unseen; use a path relative to the project or HOME, or --sandbox overlay"
)


class Loop:
    def __init__(
        self,
        bench: Bench,
        invariants: Sequence[Invariant],
        *,
        only: str | None = None,
        on_news: Callable[[News | None, str], None] = lambda news, source: None,
    ) -> None:
        """`only` is the one subject that is followed up. `on_news` gets None for a step's end."""
        self.bench = bench
        self.cases = Cases(invariants, only)
        self._ledger = bench.ledger
        self._on_news = on_news
        self._waiting: list[tuple[Callable[[], object], asyncio.Future[None]]] = []

    async def follow(self, work: Mapping[str, Source], extra: Mapping[str, Source] = {}) -> None:
        """Until the sources have ended and every violation has a verdict, or `Stopped`.

        A search is incomplete while a source of `work` has not ended.
        """
        self._ledger.planned.update(work.keys())
        try:
            async with asyncio.TaskGroup() as self._tasks:
                for sources, units in ((extra, None), (work, 0)):
                    for name, source in sources.items():
                        self._tasks.create_task(
                            self._step(source(self.bench.on(name)), name, units)
                        )
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _step(self, stream: Stream, source: str, units: float | None) -> None:
        async for item in stream:
            if isinstance(item, news.Plan):
                await self._carry_out(item, source)
            elif isinstance(item, news.Wait):
                await self._wait(item)
            else:
                self._take(item, source)
        if units is not None:
            self._ledger.done[source] += 1
            self._ledger.units_left[source] -= units
            self._changed(None, source)

    async def _carry_out(self, plan: news.Plan, source: str) -> None:
        steps, share = iter(plan.steps), None
        if plan.units is not None and plan.steps:
            share = plan.units / len(plan.steps)
            self._ledger.planned[source] += len(plan.steps)
            self._ledger.units[source] += plan.units
            self._ledger.units_left[source] += plan.units
            self._changed(plan, source)

        async def work() -> None:
            for step in steps:
                await self._step(step, source, share)

        count = min(len(plan.steps), effort.STEPS_AT_ONCE * self.bench.options.jobs)
        await asyncio.gather(*(self._tasks.create_task(work()) for _ in range(count)))

    async def _wait(self, wait: news.Wait) -> None:
        if not wait.until():
            woken = asyncio.get_running_loop().create_future()
            self._waiting.append((wait.until, woken))
            await woken

    def _take(self, item: News, source: str) -> None:
        known = self.bench.known
        if isinstance(item, news.Fact):
            known.take(item)
        match item:
            case news.Seen(runs):
                self._note_gaps(runs)
                self._ledger.planned[VERDICTS] += self.cases.add(runs, known, source)
                self._open_cases()
            case news.Dismissed(subject):
                self.cases.dismiss(subject)
                self._open_cases()
            case news.Confirming(cause_id, True):
                self._ledger.confirming.add(cause_id)
            case news.Confirming(cause_id, False):
                self._ledger.confirming.discard(cause_id)
            case news.Modelled(run):
                self._note_gaps([run])
            case news.Found(finding):
                found_by, old = finding.found_by or source, self._ledger.filed.get(finding.id)
                lacked_state = old is None or old.is_proof_pending
                self._ledger.take(replace(item, finding=replace(finding, found_by=found_by)))
                if lacked_state and not (finding.is_proof_pending or item.is_located):
                    self._ledger.planned[LINES] += 1
                    lines = locate(self.bench.on(LINES, Priority.URGENT), finding)
                    self._tasks.create_task(self._step(lines, LINES, 0))
            case (
                news.Amended()
                | Listed()
                | Omitted()
                | news.Sampled()
                | news.Drawn()
                | news.Retried()
            ):
                self._ledger.take(item)
        self._changed(item, source)

    def _open_cases(self) -> None:
        for case in self.cases.ready():
            self._tasks.create_task(self._investigate(case))
        self._ledger.suspected = self.cases.subjects()

    async def _investigate(self, case: Case) -> None:
        bench = self.bench.on(VERDICTS, Priority.URGENT)
        await self._step(case.invariant.investigate(bench, case.violations), case.source, None)
        self.cases.close(case)
        self._ledger.done[VERDICTS] += len(case.violations)
        self._open_cases()
        self._changed(None, VERDICTS)

    def _note_gaps(self, runs: Sequence[Observation]) -> None:
        for run in runs:
            for gap in _gaps(run, self.bench):
                self._ledger.take(gap)

    def _changed(self, item: News | None, source: str) -> None:
        self._on_news(item, source)
        for until, woken in self._waiting:
            if not woken.done() and until():
                woken.set_result(None)
        self._waiting = [pair for pair in self._waiting if not pair[1].done()]


def _gaps(run: Observation, bench: Bench) -> Iterator[Listed | Omitted]:
    """What the sandbox or the watch kept this run from showing."""
    canon = bench.known.canon
    for change in run.changes:
        if change.change is FileEffect.UNKNOWN and canon(change.path):
            yield Listed(Section.UNCHECKED, canon.shown(change.path), _OPENED)
    if run.outside:
        why = f"tests changed or read {mask(run.outside[0])}, which no run can put back"
        yield Omitted(OUTSIDE, why)
    if any(test in bench.known.passed_in for test in run.raced):
        yield news.racing(mask(run.failure(run.raced[0])))
    if not run.shape.under_fault:
        for blocked in run.blocked:
            yield Listed(Section.UNCHECKED, blocked.owner or "conftest.py", blocked.reason)
        if run.unwatched:
            yield Omitted(UNWATCHED, run.unwatched)
