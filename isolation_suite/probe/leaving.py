"""Ends a process whose pytest has finished, but which a leftover thread or child keeps alive."""

from __future__ import annotations

import os
import sys
import threading
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from isolation_suite.sandbox.inside.server import flush

_SECONDS_FOR_LEFTOVERS = 0.5
_SECONDS_FOR_EXIT_HANDLERS = 4.0
_SECONDS_FOR_TIMERS = 2.0
_TIMER = threading.Timer


@dataclass
class ExitCheck:
    """See `Method.exit_timeout`. Without a timeout, leftovers are killed unreported."""

    timeout: float = 0
    on_timeout: Callable[[], None] = lambda: None


exit_check = ExitCheck()


def wait_for_timers() -> None:
    """The interpreter would, and what they then write is the suite's."""
    timers = [t for t in threading.enumerate() if isinstance(t, _TIMER) and not t.daemon]
    for timer in () if exit_check.timeout else timers:
        timer.join(_SECONDS_FOR_TIMERS / len(timers))


def join_threads() -> None:
    """Stop idle thread pools and join non-daemon threads, as the interpreter does on exit."""
    vars(threading)["_shutdown"]()


def list_leftovers() -> list[Any]:
    """Return the threads and child processes that the interpreter waits for on exit."""
    threads = (t for t in threading.enumerate() if t is not threading.main_thread())
    multiprocessing = sys.modules.get("multiprocessing")
    children = multiprocessing.active_children() if multiprocessing else ()
    return [leftover for leftover in (*threads, *children) if not leftover.daemon]


def leave_soon(status: int) -> None:
    start_new_thread(_leave, (status, os._exit))


def _leave(status: int, exit_: Callable[[int], object]) -> None:
    never = allocate_lock()  # A test may have left `time.sleep` replaced.
    never.acquire()
    try:
        never.acquire(timeout=exit_check.timeout or _SECONDS_FOR_LEFTOVERS)
        if list_leftovers():
            exit_check.on_timeout()
        else:
            never.acquire(timeout=_SECONDS_FOR_EXIT_HANDLERS)
        flush()
    finally:
        exit_(status)
