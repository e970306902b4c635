"""Journals the non-daemon threads and processes that outlive the test which started them."""

from __future__ import annotations

import re
import sys
import threading
import weakref
from collections.abc import Generator
from functools import wraps
from typing import Any

import pytest

from isolation_suite.model.events import ExitBlocker, Frames, Survivor
from isolation_suite.plugin import owners
from isolation_suite.plugin.imports import after_import
from isolation_suite.probe.frames import OwnCode
from isolation_suite.probe.leaving import list_leftovers
from isolation_suite.probe.recorder import Recorder
from isolation_suite.probe.state.plain import identity

_THREAD_POOL_MODULE = "concurrent.futures.thread"
_SERIAL_NUMBER = re.compile(r"(?<=[a-z])[-_]\d[\d_:]*")


class ExitBlockerTracker:
    """A pytest plugin. It holds no strong reference, so it keeps no thread's data alive."""

    def __init__(self, recorder: Recorder, project: str) -> None:
        self._recorder = recorder
        self._own_code = OwnCode(project)
        self._origins: dict[int, tuple[str, Frames]] = {}
        """By the identity of each thread or process: its owner, and where it was started."""
        self._unchecked: list[weakref.ref[Any]] = []
        self._pending_futures: list[tuple[str, weakref.ref[Any]]] = []
        self._wrap_start(threading.Thread)
        after_import("multiprocessing.process", lambda module: self._wrap_start(module.BaseProcess))
        after_import(_THREAD_POOL_MODULE, lambda m: self._wrap_submit(m.ThreadPoolExecutor))
        after_import(
            "concurrent.futures.process", lambda m: self._wrap_submit(m.ProcessPoolExecutor)
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        result = yield
        self._record_survivors()
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        result = yield
        self._record_survivors()
        return result

    def record_exit_blockers(self) -> None:
        """Journal what the interpreter is waiting for. Called on the watchdog's thread."""
        for leftover in list_leftovers():
            owner, frames = self._origins.get(identity(leftover), ("", ()))
            is_thread = isinstance(leftover, threading.Thread)
            name = (
                f"{'thread' if is_thread else 'process'} {_SERIAL_NUMBER.sub('', leftover.name)!r}"
            )
            innermost = sys._current_frames().get(leftover.ident) if is_thread else None
            stack = self._own_code.format_stack(innermost)
            self._recorder.journal.write(ExitBlocker(owner, name, frames, stack))

    def _wrap_start(self, cls: Any) -> None:
        original = cls.start

        @wraps(original)
        def start(task: Any) -> Any:
            __tracebackhide__ = True
            is_pool_worker = sys._getframe(1).f_globals.get("__name__") == _THREAD_POOL_MODULE
            result = original(task)
            if not task.daemon:
                frames, owner = self._own_code.now(), owners.current()
                self._origins[identity(task)] = (owner and owner.test) or _get_file(frames), frames
                if not is_pool_worker:  # It blocks the exit only while it has a pending future.
                    self._unchecked.append(weakref.ref(task))
            return result

        cls.start = start

    def _wrap_submit(self, cls: Any) -> None:
        """A task can block a worker that an earlier test has started."""
        original = cls.submit

        @wraps(original)
        def submit(executor: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            future = original(executor, *arguments, **options)
            owner = self._recorder.owner or _get_file(self._own_code.now())
            self._pending_futures.append((owner, weakref.ref(future)))
            return future

        cls.submit = submit

    def _record_survivors(self) -> None:
        futures, self._pending_futures = self._pending_futures, []
        for owner, reference in futures:
            if owner and (future := reference()) and not future.done():
                self._recorder.journal.add(Survivor(owner))
        references, self._unchecked = self._unchecked, []
        for task in filter(None, (reference() for reference in references)):
            owner = self._origins[identity(task)][0]
            if owner and _is_alive(task):
                self._recorder.journal.add(Survivor(owner))


def _get_file(frames: Frames) -> str:
    """A conftest's import has no owner, so the file of the outermost frame stands in."""
    return "".join(frames[-1:]).rpartition(":")[0]


def _is_alive(task: Any) -> bool:
    try:
        return bool(task.is_alive())
    except (ValueError, AssertionError):  # The process is closed, or is another's child.
        return False
