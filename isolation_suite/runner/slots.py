"""Decides how many runs go at once: as many as keep the given cores busy."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from itertools import count
from math import inf
from typing import NamedTuple

from isolation_suite.errors import Stopped
from isolation_suite.model.events import Result
from isolation_suite.model.request import Priority
from isolation_suite.runner.budget import Budget

_CORE = 16
"""Load is counted in sixteenths of a core, so that many sleeping runs can share one."""
_STARTS_PER_CORE = 3
"""A new session waits for the disk much of the time."""
MOST_RUNS_PER_CORE = _STARTS_PER_CORE + 4
"""With one run in each of the other lanes. A run may be slowed by this factor."""
_OVERHEAD_SECONDS = 0.03
_LOOK_EVERY = 0.1
_LONG_RUN_SECONDS = 2.0
"""A longer run of the wider search waits for a free core, or it would slow down every finding."""
_YIELDS_PER_TEST = 0.01
"""Seconds for which a background run lets shorter ones pass, as those find more for their cost."""


class _Lane(Enum):
    """In order of priority. An urgent fork never waits for a new session to start up."""

    FORKS = auto()
    STARTS = auto()
    AWAITED = auto()
    STEADY = auto()
    BACKGROUND = auto()


class _Waiter(NamedTuple):
    due_time: float
    ticket: int
    load: int
    seconds: float
    admitted: threading.Event

    @property
    def is_long(self) -> bool:
        return self.seconds > _LONG_RUN_SECONDS


class Slots:
    def __init__(self, jobs: int, *, exclusive: bool) -> None:
        self.exclusive = exclusive
        """Runs could meet on the network, so they go one at a time."""
        self.stop_reason: str | None = None
        self.budget = Budget(inf)
        self._capacity = jobs * _CORE
        self._lock = threading.Lock()
        self._load = dict.fromkeys(_Lane, 0)
        self._queues: dict[_Lane, list[_Waiter]] = {lane: [] for lane in _Lane}
        self._long_run_count = 0
        self._tickets = count()
        self._times: dict[str, tuple[float, float]] = {}

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def check(self) -> None:
        if self.budget.is_spent():
            self.stop("the budget is spent")
        if self.stop_reason:
            raise Stopped(self.stop_reason)

    def share(self) -> None:
        with self._lock:
            self.exclusive = False
            self._admit()

    def learn(self, results: Iterable[Result], starting_servers: float) -> None:
        """A test that waits for its server to start keeps a core busy all the same."""
        for result in results:
            self._times[result.test] = result.seconds, max(0, result.asleep - starting_servers)

    @contextmanager
    def one(self, tests: Sequence[str], priority: Priority, *, forked: bool) -> Iterator[None]:
        """Wait for room to run these tests."""
        lane = {
            Priority.URGENT: _Lane.FORKS if forked else _Lane.STARTS,
            Priority.AWAITED: _Lane.AWAITED,
            Priority.STEADY: _Lane.STEADY,
            Priority.BACKGROUND: _Lane.BACKGROUND,
        }[priority]
        (load, seconds), admitted = self._estimate_load_and_seconds(tests), threading.Event()
        self.check()
        with self._lock:
            due = time.monotonic() + _YIELDS_PER_TEST * len(tests) * (lane is _Lane.BACKGROUND)
            waiter = _Waiter(due, next(self._tickets), load, seconds, admitted)
            self._queues[lane].append(waiter)
            self._admit()
        while not admitted.wait(_LOOK_EVERY):
            self.check()
        try:
            yield
        finally:
            with self._lock:
                self._load[lane] -= load
                self._long_run_count -= waiter.is_long
                self._admit()

    def _estimate_load_and_seconds(self, tests: Iterable[str]) -> tuple[int, float]:
        times = [self._times[test] for test in tests if test in self._times]
        seconds = _OVERHEAD_SECONDS + sum(seconds for seconds, _ in times)
        return max(1, round(_CORE * (1 - sum(asleep for _, asleep in times) / seconds))), seconds

    def _admit(self) -> None:
        for lane, queue in self._queues.items():
            while queue and self._has_room(lane, (waiter := self._choose_next(lane)).is_long):
                queue.remove(waiter)
                self._load[lane] += waiter.load
                self._long_run_count += waiter.is_long
                waiter.admitted.set()

    def _choose_next(self, lane: _Lane) -> _Waiter:
        """Half of the cores take the longest runs, so that the search does not end on one alone."""
        queue = self._queues[lane]
        if lane is _Lane.BACKGROUND and self._long_run_count < self._capacity // (2 * _CORE):
            longest = max(queue, key=lambda waiter: waiter.seconds)
            if longest.is_long:
                return longest
        return min(queue)

    def _has_room(self, lane: _Lane, is_long: bool) -> bool:
        load = self._load
        total, calm = sum(load.values()), not (load[_Lane.FORKS] or load[_Lane.STARTS])
        if self.exclusive:
            return total == 0
        if lane not in (_Lane.STEADY, _Lane.BACKGROUND):
            return load[lane] < self._capacity * (_STARTS_PER_CORE if lane is _Lane.STARTS else 1)
        if is_long or load[_Lane.AWAITED] >= self._capacity:
            return total < self._capacity
        beside = load[_Lane.STEADY] or load[_Lane.AWAITED]
        if lane is _Lane.STEADY:
            is_idle = total < self._capacity and not self._queues[_Lane.BACKGROUND]
            return is_idle or (calm and not beside)
        return total < self._capacity + _CORE * bool(calm and beside) or (calm and not load[lane])
