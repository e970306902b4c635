"""Tells a run's probe what has changed in its server, and puts changes back."""

from __future__ import annotations

import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from isolation_suite.model.stored import Stored
from isolation_suite.runner.services.host.server import Server, TooLarge
from isolation_suite.sandbox.inside import wire

_MOST_CHUNKS, _LONGEST_CHUNK = 100, 2000


class Watch:
    def __init__(self, server: Server) -> None:
        self.server = server
        server.unblamed, server.hear = self._unblamed, self._hear
        self._lock = server.lock
        self._now: dict[str, Stored] = {}
        self._told: dict[str, Stored] = {}
        self._stale = self._used = False
        self._last_request_time = 0.0
        self._chunks: deque[bytes] = deque(maxlen=0)

    def attach(self, where: str, watched: bool, keeps_requests: bool) -> None:
        with self._lock:
            self.server.where, self.server.watched = where, watched
            self._used = False
            self._chunks = deque(maxlen=_MOST_CHUNKS if keeps_requests else 0)
            if watched:
                self.server.begin_watching()
                self._told = self._now = self._first_reading()

    def _hear(self, chunk: bytes) -> None:
        self._last_request_time = time.monotonic()
        if self.server.watched:
            with self._lock:
                self._stale = self._used = True
                self._chunks.append(chunk[:_LONGEST_CHUNK])
                self.server.overhear(chunk)

    def answer(self, listener: socket.socket) -> None:
        """Each connection brings one request, and gets an error's text or else a result."""
        requests: dict[str, Any] = {"look": self._look, "uses": self._uses, "put": self._put}
        requests |= {"sent": self._sent, "mutations": self._take_mutations}
        while True:
            with listener.accept()[0] as probe, suppress(OSError, EOFError), self._lock:
                (request, *details), _ = wire.receive(probe)
                answer: tuple[str, Any]
                try:
                    if request == "last_request_time":
                        answer = "", (self._last_request_time,)
                    elif self.server.watched:
                        answer = "", requests[request](*details)
                    else:
                        answer = "", ()
                except Exception as error:
                    answer = f"{self.server.kind}: {error}", ()
                wire.send(probe, answer)

    def _first_reading(self) -> dict[str, Stored]:
        try:
            return self.server.read()
        except Exception:  # The first look fails too, and says why.
            self._stale = True
            return {}

    def _refresh(self) -> None:
        if self._stale:
            self._now, self._stale = self.server.read(), False

    def _look(self) -> list[tuple[Any, ...]]:
        self._refresh()
        old, new = self._told, self._now
        self._told = new
        found = []
        for name in _differing(old, new):
            before, after = old.get(name), new.get(name)
            parent = (before or after or Stored("", "")).parent
            if (parent in old) == (parent in new) and not self.server.has_lapsed(before, after):
                found.append((name, before and tuple(before), after and tuple(after)))
        return found

    def _uses(self) -> list[tuple[str, bool]]:
        self._refresh()
        used, self._used = self._used, False
        return list(self.server.uses().items()) if used else []

    def _take_mutations(self) -> list[tuple[str, str]]:
        used, self._used = self._used, False
        if not used:
            return []
        mutations = self.server.take_mutations()
        with suppress(TooLarge):  # A stored procedure writes without a statement in the log.
            for name, _, _ in self._look():
                mutations.add((name, "CHANGE"))
        return list(mutations)

    def _sent(self) -> list[str]:
        """What clients have sent since the last such request."""
        return [self._chunks.popleft().decode("latin-1") for _ in range(len(self._chunks))]

    def _put(self, name: str, value: tuple[Any, ...] | None) -> tuple[()]:
        self._refresh()
        if (old := self._now.get(name)) != (new := Stored(*value) if value else None):
            self._stale = True
            self.server.put(old, new)
        return ()

    @contextmanager
    def _unblamed(self) -> Iterator[None]:
        with self._lock:
            if not self.server.watched:
                yield
                return
            with suppress(Exception):
                self._refresh()
            yield
            old, self._now, self._told = self._now, self._first_reading(), dict(self._told)
            for name in _differing(old, self._now):
                self._told.pop(name, None)
                self._told |= {name: self._now[name]} if name in self._now else {}


def _differing(old: dict[str, Stored], new: dict[str, Stored]) -> list[str]:
    if old is new:
        return []
    names = (name for name in old.keys() | new.keys() if old.get(name) is not new.get(name))
    return [name for name in names if old.get(name) != new.get(name)]
