"""Finds the few parts that may have changed among thousands, without visiting each."""

from __future__ import annotations

from functools import partial
from itertools import compress
from operator import ne
from typing import Any

from isolation_suite.probe.state import memory
from isolation_suite.probe.state.dict_watcher import Subscriber, get_dict_watcher
from isolation_suite.probe.state.failures import FailureRecorder
from isolation_suite.probe.state.part import Part, WatchedDict
from isolation_suite.probe.state.plain import BUILTINS, identity

__builtins__ = BUILTINS

_BATCH, _BUSY_BATCH = 256, 24
_POST = " ".join(["no", "other", "string", "is", "this", "one"])
_FENCE = {_POST: _POST}
"""Stands between containers, or an item that moved to its neighbour would go unseen."""
_FENCE_MARK = memory.addresses([_POST])


class _Views:
    """Pieces of memory, compared in one go."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.watched: list[Any] = []
        self.marks: list[bytes] = []
        self.joined: bytes | None = None

    def add(self, part: Part, view: Any) -> None:
        self.parts.append(part)
        self.watched.append(view)
        self.marks.append(view.tobytes())
        self.joined = None

    def remove(self, part: Part) -> None:
        index = self.parts.index(part)
        del self.parts[index], self.watched[index], self.marks[index]
        self.joined = None

    def stirred(self) -> list[Part]:
        now = b"".join(self.watched)
        if now == self.joined:
            return []
        self.joined = now
        old, self.marks = self.marks, list(map(memoryview.tobytes, self.watched))
        return list(compress(self.parts, map(ne, old, self.marks)))


class _Containers(_Views):
    """Containers, compared by the addresses of what they hold."""

    def add(self, part: Part, view: Any) -> None:
        self.parts.append(part)
        self.watched += (view, _FENCE)
        self.marks.append(self._addresses([view]))
        self.joined = None

    def remove(self, part: Part) -> None:
        index = self.parts.index(part)
        del self.parts[index], self.watched[2 * index : 2 * index + 2], self.marks[index]
        self.joined = None

    def stirred(self) -> list[Part]:
        now = self._addresses(self.watched)
        if now == self.joined:
            return []
        self.joined = now
        old, self.marks = self.marks, now.split(_FENCE_MARK)[:-1]
        if len(self.marks) != len(old):  # The fence's bytes also occurred astride two addresses.
            self.marks = [self._addresses([each]) for each in self.watched[::2]]
        return list(compress(self.parts, map(ne, old, self.marks)))

    def _addresses(self, containers: list[Any]) -> bytes:
        return memory.referents(containers)


_Batches = tuple[list[_Views], list[_Views]]


class Sentry:
    def __init__(self) -> None:
        # What has changed once tends to change again, and is kept apart from the quiet majority.
        self._quiet: _Batches = [_Views()], [_Containers()]
        self._busy: _Batches = [_Views()], [_Containers()]
        self._polled: dict[Part, None] = {}
        self._places: dict[Part, list[_Views]] = {}
        self._subscriptions: dict[Part, tuple[dict[Any, Any], Subscriber]] = {}
        self._busy_guards: dict[Part, list[int]] = {}
        """The identities of the containers of each busy part whose guard has no views."""
        self._written: dict[bool, dict[Part, None]] = {False: {}, True: {}}
        """The parts whose dictionary was written, by whether they are busy."""

    def add(self, part: Part, *, busy: bool = False) -> None:
        guard = part.guard()
        if guard is None:
            self._polled[part] = None
            return
        places = self._places[part] = []
        views, containers = guard
        if busy and not views:
            self._busy_guards[part] = _list_identities(containers)
        for each in containers:
            if type(each) is WatchedDict:
                subscriber = partial(self._written[busy].__setitem__, part, None)
                self._subscriptions[part] = each.mapping, subscriber
                get_dict_watcher().subscribe(each.mapping, subscriber)
        containers = [each for each in containers if type(each) is not WatchedDict]
        kinds = self._busy if busy else self._quiet
        sorts: tuple[list[Any], ...] = views, containers
        for batches, watched in zip(kinds, sorts, strict=True):
            for each in watched:
                batch = batches[-1]
                if len(batch.parts) >= (_BUSY_BATCH if busy else _BATCH):
                    batches[:] = [*(b for b in batches if b.parts), batch := type(batch)()]
                batch.add(part, each)
                places.append(batch)

    def remove(self, part: Part) -> None:
        self._polled.pop(part, None)
        self._busy_guards.pop(part, None)
        for batch in self._places.pop(part, ()):
            batch.remove(part)
        if subscription := self._subscriptions.pop(part, None):
            get_dict_watcher().unsubscribe(*subscription)
            for written in self._written.values():
                written.pop(part, None)

    def suspects(self, *, thorough: bool, learn: bool) -> list[Part]:
        """With `learn`, whatever has changed is checked at every look from now on."""
        if self._subscriptions:
            get_dict_watcher().notify_subscribers()
        stirred = self._written[True] | (self._written[False] if thorough else {})
        for batches in (*self._quiet, *self._busy) if thorough else self._busy:
            for batch in batches:
                if parts := batch.stirred():
                    stirred.update(dict.fromkeys(parts))
        # A guard may now have to cover other objects.
        for part in stirred:
            with FailureRecorder("a changed object"):
                self._renew_guard(part, busy=learn or part.hurried)
        polled = (p for p in self._polled if thorough or (p.restless if learn else p.hurried))
        return [*polled, *stirred]

    def _renew_guard(self, part: Part, *, busy: bool) -> None:
        if busy and part in self._busy_guards and (guard := part.guard()):
            views, containers = guard
            if not views and _list_identities(containers) == self._busy_guards[part]:
                self._written[True].pop(part, None)
                return
        self.remove(part)
        self.add(part, busy=busy)


def _list_identities(containers: list[Any]) -> list[int]:
    return [identity(each.mapping if type(each) is WatchedDict else each) for each in containers]
