"""Says at which line a culprit changes given state, and which stretches its victim runs through."""

from __future__ import annotations

import re
from _thread import get_ident
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from isolation_suite.model.events import Frames, Located, Stretch
from isolation_suite.model.shape import file_of
from isolation_suite.model.state import Locate, Store
from isolation_suite.probe import servers
from isolation_suite.probe.frames import OwnCode
from isolation_suite.probe.state.observer import Observer
from isolation_suite.probe.state.opaque import OpaqueUses
from isolation_suite.probe.state.part import Part, StateChange
from isolation_suite.probe.state.plain import BUILTINS, identity
from isolation_suite.probe.state.stepper import Stepper
from isolation_suite.probe.state.tally import Tally

__builtins__ = BUILTINS

_WRITES = r"(?is)\b(?:insert|update|delete|truncate|replace|merge|copy)\b[^(;]{{0,200}}?\b{}\b"
_ROLLS_BACK = re.compile(r"(?i)\brollback\b(?! to)")


class Locator:
    def __init__(
        self,
        wanted: Locate,
        observer: Observer,
        emit: Callable[[object], None],
        look: Callable[[Sequence[Part]], None],
        on_stretch: Callable[[int], None],
    ) -> None:
        """`look` checks some parts, and `on_stretch` is told as each of the reader's begins."""
        self._wanted, self._observer, self._emit = wanted, observer, emit
        self._look, self._on_stretch = look, on_stretch
        self._code = OwnCode(observer.places.project)
        self._stepper = Stepper(self._code, self._step)
        self._opaque = OpaqueUses(observer.places, emit)
        self._tally = Tally(observer.graph)
        self._thread = get_ident()
        self._writes = self._reads = False
        self._stretches = 0
        self._parts: tuple[int, list[Part]] = -1, []
        """The graph's revision, and its parts on the way to the state."""
        self._statements: list[tuple[str, Frames]] = []
        """What servers were sent, since a row shows only at the line that commits it."""

    def begin(self, owner: str) -> Callable[[FrameType], Any] | None:
        """The tracer for this test or import, if it is to be followed."""
        reader = self._wanted.reader
        self._writes = self._opaque.listening = owner in self._wanted.owners
        self._reads = owner in (reader, file_of(reader))
        self._stepper.begin()
        return self._on_call if self._writes or self._reads else None

    def end(self) -> None:
        self._writes = self._reads = self._opaque.listening = False

    def note(self, changes: Sequence[StateChange]) -> None:
        """These came about in the stretch that is ending."""
        if not self._writes:
            return
        frames = self._stepper.frames
        sent: list[str] = []
        if Store.SERVER in self._wanted.stores:
            sent = [text for each in servers.running() for text in servers.ask(each, "sent")]
        self._statements += [(text, frames) for text in sent]
        self._tally.add(changes)
        for change in changes:
            name, store = self._observer.leaks.name(change.name), change.part.store
            restores = (change.part, change.key) not in self._tally.changes
            sender = self._sender(name) if store is Store.SERVER else ()
            self._emit(Located(name, store, sender or frames, restores))
        if any(map(_ROLLS_BACK.search, sent)):
            self._statements.clear()

    def _sender(self, name: str) -> Frames:
        table = re.escape(re.split(r"[ .]", name)[-1])
        writes = re.compile(_WRITES.format(table)).search
        found = [frames for text, frames in self._statements if writes(text)]
        self._statements = [each for each in self._statements if not writes(each[0])]
        return found[0] if found else ()

    def _on_call(self, frame: FrameType) -> Any:
        if identity(frame.f_code) in self._stepper.idle:
            return None
        self._opaque.hear(frame)
        return self._stepper.on_call(frame)

    def _step(self) -> None:
        if self._writes:
            graph, wanted = self._observer.graph, self._wanted
            if self._parts[0] != graph.revision:
                self._parts = graph.revision, graph.leading_to(wanted.names, wanted.stores)
            self._look(self._parts[1])
        if self._reads and get_ident() == self._thread:
            self._emit(Stretch(self._stepper.frames))
            self._stretches += 1
            self._on_stretch(self._stretches)
