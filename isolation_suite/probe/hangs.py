"""Ends a test that has hung in another run as soon as it overruns, and records its stack."""

from __future__ import annotations

import os
import sys
from _thread import LockType, allocate_lock, get_ident, get_native_id, start_new_thread
from collections.abc import Generator, Mapping
from contextlib import suppress
from time import monotonic

import pytest

from isolation_suite.model.events import Outcome, Result
from isolation_suite.plugin import disk
from isolation_suite.probe.frames import OwnCode
from isolation_suite.probe.recorder import Recorder

_POLL_SECONDS = 0.05


class HangWatchdog:
    """A pytest plugin. The runner's own timeout still ends a test that holds the GIL."""

    def __init__(self, recorder: Recorder, project: str, timeouts: Mapping[str, float]) -> None:
        """`timeouts` has the seconds after which each of these tests counts as hung."""
        self._recorder, self._timeouts = recorder, timeouts
        self._own_code = OwnCode(project)
        self._functions = (monotonic, os._exit)  # freezegun and mocks do not look inside a tuple.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        test = self._recorder.owner
        if test not in self._timeouts:
            return (yield)
        is_running = allocate_lock()
        with is_running:
            start_new_thread(self._watch_test, (test, is_running, get_ident(), get_native_id()))
            return (yield)

    def _watch_test(self, test: str, is_running: LockType, thread_id: int, native_id: int) -> None:
        get_time, exit_process = self._functions
        start, initial_delay = get_time(), _read_scheduler_delay(native_id)
        while not is_running.acquire(timeout=_POLL_SECONDS):
            if self._recorder.fixture:  # Its timed executions may have shared this setup.
                start, initial_delay = get_time(), _read_scheduler_delay(native_id)
            seconds = get_time() - start
            # Time spent waiting for a core does not count, so a busy machine causes no hang.
            if seconds - (_read_scheduler_delay(native_id) - initial_delay) > self._timeouts[test]:
                stack = self._own_code.format_stack(sys._current_frames().get(thread_id))
                failure = "\n".join(["it did not end in time", *stack])
                worker = self._recorder.worker
                result = Result(test, Outcome.HUNG, start, seconds, worker, failure, stack=stack)
                self._recorder.journal.write(result)
                exit_process(1)


def _read_scheduler_delay(native_id: int) -> float:
    """Return the seconds for which this thread has waited for a core, or 0 if that is unknown."""
    with suppress(OSError):
        return int(disk.read(f"/proc/self/task/{native_id}/schedstat").split()[1]) / 1e9
    return 0
