"""Where runs come from. A shape is run once, unless a repeat is asked for."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import Command, RunShape
from isolation_suite.search import effort

QUICK = Method()
AFTER_SET_UP = Method(shares_set_up=True)
FRESH = Method(fresh=True)
WHOLE = Method(finish=True)
WHOLE_AND_FRESH = Method(finish=True, fresh=True)
_LONG = 100


class Lab(Protocol):
    """Every method raises `Stopped` once the search is to stop."""

    start_seconds: float
    """About how long pytest takes to start and collect."""

    def check(self) -> None: ...

    def extend_budget(self, seconds: float) -> None:
        """Let the search take at least `seconds` in all."""

    def glimpse(self, shape: RunShape, method: Method) -> Observation | None:
        """What this run has shown so far, if it is going on."""

    async def run(self, shape: RunShape, method: Method, priority: Priority) -> Observation: ...

    async def run_command(self, command: Command, priority: Priority) -> Observation: ...

    def beware_of_ports(self) -> None:
        """Keep runs from meeting on the network until `calibrate`."""

    def calibrate(self, runs: Sequence[Observation]) -> None:
        """Learn from these runs how long tests take, and whether they use ports."""


class Logbook:
    """The runs that were made, and what they cost."""

    def __init__(self, log: Callable[[str], None] | None = None) -> None:
        self.log = log
        self.count = 0
        self.units = 0
        self.seconds: dict[str, float] = defaultdict(float)
        self.executions: Counter[str] = Counter()
        self._memo: dict[Hashable, asyncio.Future[Observation]] = {}
        self._long: dict[Hashable, int] = {}

    def remembered(self) -> Iterator[tuple[Hashable, Observation]]:
        for key, answer in self._memo.items():
            if answer.done() and not answer.cancelled() and not answer.exception():
                yield key, answer.result()

    async def recall(
        self, key: Hashable, make: Callable[[], Awaitable[Observation]]
    ) -> Observation:
        if key not in self._memo:
            self._memo[key] = asyncio.ensure_future(make())
            self._memo[key].add_done_callback(lambda answer: self._make_room(key, answer))
        answer = self._memo[key]
        if not answer.done():  # Others wait for it too, so cancelling this must not cancel it.
            await asyncio.wait([answer])
        return answer.result()

    def _make_room(self, key: Hashable, answer: asyncio.Future[Observation]) -> None:
        if answer.cancelled() or answer.exception() or len(answer.result().results) < _LONG:
            return
        self._long[key] = len(answer.result().results)
        while sum(self._long.values()) > effort.REMEMBERED_RESULTS and len(self._long) > 1:
            oldest = next(iter(self._long))
            del self._long[oldest], self._memo[oldest]


@dataclass(frozen=True)
class Runs:
    """The lab, as one part of the search uses it."""

    lab: Lab
    book: Logbook = field(default_factory=Logbook)
    account: str = ""
    """The work that these runs are counted under."""
    why: str = ""
    priority: Priority = Priority.BACKGROUND
    fresh: bool = False
    """Never fork."""
    edits: tuple[tuple[str, bytes], ...] = ()
    """See `Method.edits`."""

    async def once(self, shape: RunShape, method: Method = QUICK, nth: int = 0) -> Observation:
        """Whoever asks for the nth repeat of a shape gets the same run."""
        self.lab.check()  # A search that memory answers in full must stop too.
        method = self._own(method)
        how = replace(method, shares_set_up=method.shares_set_up or (method == QUICK and nth == 0))
        return await self.book.recall((shape, method, nth), lambda: self.again(shape, how))

    async def again(self, shape: RunShape, method: Method = QUICK) -> Observation:
        method = self._own(method)
        run = await self.lab.run(shape, method, self.priority)
        self._enter(run, method)
        return run

    async def plain(self, command: Command, nth: int = 0) -> Observation:
        async def make() -> Observation:
            run = await self.lab.run_command(command, self.priority)
            self._enter(run, FRESH, "plain pytest, ")
            return run

        return await self.book.recall((command, nth), make)

    def real(self) -> Iterator[Observation]:
        """The remembered runs in which nothing was undone."""
        for key, run in self.book.remembered():
            match key:
                case (RunShape(), Method(put_back=None), _):
                    yield run

    def _own(self, method: Method) -> Method:
        return replace(method, fresh=method.fresh or self.fresh, edits=self.edits)

    def _enter(self, run: Observation, method: Method, how: str = "") -> None:
        book = self.book
        book.count += 1
        book.units += effort.units(run.shape, method, len(run.results)) + run.repeat_count
        book.seconds[self.account] += run.seconds
        book.executions[self.account] += len(run.results) + run.repeat_count
        if book.log:
            tests = list(run.results)
            named = " ".join(tests if len(tests) < 4 else [tests[0], "...", tests[-1]])
            failed = sum(result.outcome.failed for result in run.results.values())
            how += "leaks undone, " * bool(method.put_back)
            book.log(
                f"run {book.count}, for {self.why or self.account}: {how}"
                f"{len(tests) + run.repeat_count} run, {failed} failed, "
                f"{run.seconds:.2f} s: {named}"
            )
