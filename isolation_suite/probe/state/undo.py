"""Remembers the changes that are to be put back, and puts them back, last first."""

from __future__ import annotations

from collections.abc import Iterator

from isolation_suite.model.state import PutBack
from isolation_suite.probe.state.leaks import Leaks
from isolation_suite.probe.state.part import StateChange
from isolation_suite.probe.state.plain import BUILTINS
from isolation_suite.probe.state.tally import Place

__builtins__ = BUILTINS


class Undo:
    def __init__(self) -> None:
        self.ended: set[Place] = set()
        """What the fixtures that ended with the running test had changed. To undo a change there
        would bring back a fixture's value."""
        self._changes: list[StateChange] = []

    def take(self, change: StateChange, put_back: PutBack, leaks: Leaks) -> bool:
        """Whether it is routine: a warm-up, or one of all the changes that are undone."""
        if put_back.names is not None:
            self._changes += [change] * (leaks.name(change.name) in put_back.names)
            return False
        if leaks.is_warm_up(change, put_back.caches):
            return True
        if not change.can_restore():
            return False
        if (change.part, change.key) not in self.ended:
            self._changes.append(change)
        return True

    def forget(self, places: set[Place]) -> None:
        self._changes = [c for c in self._changes if (c.part, c.key) not in places]
        self.ended -= places

    def due(self) -> Iterator[StateChange]:
        while self._changes:
            yield self._changes.pop()
