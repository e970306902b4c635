"""Makes the tests of two workers overlap in the same way every time.

A step is the start of a test's setup, call or teardown, a line of its body, or a use of the shared
resource. Each worker counts its steps in a file, and waits at a step for the other's count.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Generator
from types import FrameType
from typing import Any

import pytest

from isolation_suite.model.exchange import EXCHANGE
from isolation_suite.model.shape import Overlap

_DONE = 1 << 20
_MOST_STEPS = 200
_FIRST_WAIT = 30.0
_LOOK_EVERY = 0.001


class Turns:
    def __init__(self, overlap: Overlap, worker: int) -> None:
        self._overlap = overlap
        self._first = worker == 0
        folder = os.environ[EXCHANGE]
        self._own, self._other = (f"{folder}/steps-{n}" for n in (worker, 1 - worker))
        self._real = (os.truncate, os.stat, time.sleep, time.monotonic)
        self._steps = 0
        self._waits = True
        self._thread = threading.get_ident()
        os.close(os.open(self._own, os.O_CREAT | os.O_WRONLY, 0o600))

    def on_touch(self, resource: str) -> None:
        # By its last name, as the copy sandbox keeps the folders elsewhere.
        if self._steps and resource.rpartition("/")[2] == self._overlap.resource.rpartition("/")[2]:
            self._step()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._step()
        try:
            return (yield)
        finally:
            self._waits = False
            self._real[0](self._own, _DONE)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        def on_call(frame: FrameType, event: str, _: object) -> Any:
            own = frame.f_code.co_name == getattr(item, "originalname", None)
            return on_line if own else None

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                self._step()
            return on_line

        tracer = sys.gettrace()
        sys.settrace(on_call)
        try:
            return (yield)
        finally:
            sys.settrace(tracer)
            self._step()

    def _step(self) -> None:
        if not self._waits or threading.get_ident() != self._thread:
            return
        truncate, _, sleep, clock = self._real
        self._steps += 1
        truncate(self._own, self._steps)
        deadline = clock() + (_FIRST_WAIT if self._steps == 1 else self._overlap.patience)
        while self._others_steps() < self._awaited() and clock() < deadline:
            sleep(_LOOK_EVERY)
        self._waits = self._steps < _MOST_STEPS

    def _awaited(self) -> int:
        step, pause = self._steps, self._overlap.pause_at
        if pause is None:
            return step if self._first else step + 1
        if self._first:
            return _DONE if step == pause else 1
        return pause

    def _others_steps(self) -> int:
        try:
            return self._real[1](self._other).st_size
        except FileNotFoundError:
            return 0
