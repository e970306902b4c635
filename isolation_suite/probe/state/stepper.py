"""Cuts the run of the project's code into stretches, most of which are one line long.

To keep loops cheap, a line or a function that has run often no longer begins a stretch. A stretch
names only the frames that stood still throughout it, so it can be vague but not wrong.
"""

from __future__ import annotations

from _thread import RLock, get_ident
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile
from threading import Thread
from types import CodeType, FrameType
from typing import Any

from isolation_suite.model.events import Frames
from isolation_suite.plugin.fileevents import subscribe_to_audit
from isolation_suite.probe.frames import OwnCode, abridged
from isolation_suite.probe.state.plain import BUILTINS, identity

__builtins__ = BUILTINS

_MOST_VISITS, _MOST_CALLS, _MOST_EVENTS = 8, 50, 50_000
_BOOTSTRAP = Thread._bootstrap.__code__  # type: ignore[attr-defined]


class Stepper:
    def __init__(self, code: OwnCode, on_step: Callable[[], None]) -> None:
        """`on_step` is called between stretches, while `frames` still tells of the earlier one."""
        self._code, self._on_step = code, on_step
        self._lock = RLock()
        self._visits: Counter[tuple[int, object]] = Counter()
        self.idle: dict[int, CodeType] = {}
        """The code that `on_call` need not hear of again."""
        self._stretches: dict[int, list[tuple[int, str]]] = {}
        """By thread: the identity and the line of each frame."""
        self._starters: dict[int, Frames] = {}
        """Where each thread was started: by its object, and by its number once it runs."""
        for event in ("_thread.start_new_thread", "_thread.start_joinable_thread"):
            subscribe_to_audit(event, self._on_new_thread)

    def begin(self) -> None:
        self._visits.clear()
        self.idle.clear()
        self._stretches.clear()

    @property
    def frames(self) -> Frames:
        own = [line for _, line in self._stretches.get(get_ident(), ())]
        return abridged([*own, *self._starters.get(get_ident(), ())])

    def on_call(self, frame: FrameType) -> Any:
        """What `sys.settrace` is to use for this frame."""
        key = identity(frame.f_code), None
        self._visits[key] += 1
        if not self._code.path_of(frame) or self._visits[key] > _MOST_CALLS:
            self.idle[key[0]] = frame.f_code
            return None
        if get_ident() not in self._stretches:
            self._join(frame)
        return self._on_event

    def _on_new_thread(self, function: Any, *_: object) -> None:
        self._starters[identity(getattr(function, "__self__", None))] = self._code.now()

    def _join(self, frame: FrameType) -> None:
        self._stretches[get_ident()] = []
        while frame.f_back:
            frame = frame.f_back
        if frame.f_code is _BOOTSTRAP:
            self._starters[get_ident()] = self._starters.get(identity(frame.f_locals["self"]), ())

    def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "exception":
            return self._on_event
        self._visits[key := (identity(frame.f_code), (event, frame.f_lineno))] += 1
        if self._visits[key] <= _MOST_VISITS:
            with self._lock, suppress(Exception):
                self._on_step()
            stack = self._code.stack(frame if event == "line" else frame.f_back)
            followed = dropwhile(lambda each: not each[0].f_trace_lines, stack)
            self._stretches[get_ident()] = [(identity(each), line) for each, line in followed]
        else:
            stretch, moved = self._stretches.get(get_ident(), []), identity(frame)
            del stretch[: next((i + 1 for i, each in enumerate(stretch) if each[0] == moved), 0)]
            frame.f_trace_lines &= self._visits[key] < _MOST_EVENTS
        return self._on_event
