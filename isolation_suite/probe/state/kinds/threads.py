"""Threads that are still running."""

from __future__ import annotations

import re
import sys
import threading
from typing import Any

from isolation_suite.model.state import ABSENT, THREADS, Harm, Store
from isolation_suite.probe.state.part import Entries, Part
from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import BUILTINS, GONE, class_name, own_attributes
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_ACTIVE: dict[int, threading.Thread] = vars(threading)["_active"]
_NO_DIGITS = str.maketrans("", "", "0123456789")
_NUMBERED = ("Thread-", "ThreadPoolExecutor-", "asyncio_")
_POOLED = re.compile(r"_worker>|WorkerThread\b")
"""The threads that the pools of the standard library, AnyIO and Trio start on first use."""
_IDLE = "nothing ("
_frames = sys._current_frames


class Threads(Part):
    """By name, what each of the threads with that name runs."""

    store = Store.THREAD
    by_value = True

    def __init__(self, places: Places) -> None:
        super().__init__(None)
        self._places = places

    def read(self) -> Entries:
        entries: dict[str, list[str]] = {}
        for thread in list(_ACTIVE.values()):
            kind = class_name(type(thread))
            attributes = own_attributes(thread) or {}
            name = attributes.get("_name")
            if kind in ("_MainThread", "_DummyThread") or type(name) is not str:
                continue
            if name.startswith("pytest_timeout"):
                continue
            target = attributes.get("_target") or attributes.get("function")
            runs = kind if target is None else describe(target, 0)
            name = name.translate(_NO_DIGITS) if name.startswith(_NUMBERED) else name
            if _POOLED.search(f"{name} {runs}") and self._is_idle(thread):
                runs = f"{_IDLE}{runs})"
            entries.setdefault(name, []).append(runs)
        return entries

    def _is_idle(self, thread: threading.Thread) -> bool:
        """It is a library's, and is running none of the project's code."""
        frame, origins = _frames().get(thread.ident or 0), set()
        while frame:
            origins.add(self._places.origin(str(frame.f_globals.get("__name__"))))
            frame = frame.f_back
        return Origin.PROJECT not in origins

    def name(self, path: str, key: Any) -> str:
        return f"thread {key!r}"

    def holder(self, path: str, key: Any) -> str:
        return THREADS

    def show(self, key: Any, value: Any) -> str:
        return ABSENT if value is GONE else "running " + ", ".join(sorted(value))

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        # A thread that ends by itself does so during whichever test is running.
        if after is GONE:
            return Harm.LOW
        return Harm.LOW if all(runs.startswith(_IDLE) for runs in after) else Harm.HIGH
