"""Collects a test's garbage as it ends, to show whether that is what breaks a later test."""

from __future__ import annotations

import gc
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress

import pytest

from isolation_suite.model.events import Located
from isolation_suite.model.secrets import mask
from isolation_suite.model.state import ABSENT, Harm, Leak, Store
from isolation_suite.probe.frames import OwnCode, abridged
from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import class_module, class_name
from isolation_suite.probe.state.text import shorten

_NAME = "garbage in a reference cycle"
_DEPTH, _MOST_NAMED = 30, 2


class Sweeper:
    def __init__(
        self, project: str, tests: Mapping[pytest.Item, str], emit: Callable[[object], None]
    ) -> None:
        self._places, self._code = Places(project), OwnCode(project)
        self._tests, self._emit = tests, emit

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not (test := self._tests.get(item)):
            return (yield)
        tracemalloc.start(_DEPTH)
        try:
            return (yield)
        finally:
            with suppress(Exception):
                self._sweep(test)
            tracemalloc.stop()

    def _sweep(self, test: str) -> None:
        hook, flags, sys.unraisablehook = sys.unraisablehook, gc.get_debug(), lambda _: None
        with warnings.catch_warnings(record=True, action="always") as warned:
            gc.set_debug(gc.DEBUG_SAVEALL)
            gc.collect()
            gc.set_debug(flags)
            own = [
                each
                for each in gc.garbage
                if self._places.origin(class_module(type(each))) is Origin.PROJECT
            ]
            told = [f"{each.category.__name__}: {each.message}" for each in warned]
            told += (f"an instance of {class_name(type(each))}" for each in own)
            made = [
                tracemalloc.get_object_traceback(each)
                for each in (*(warning.source for warning in warned), *own)
            ]
            del own[:], warned[:], gc.garbage[:]
            gc.collect()
        sys.unraisablehook = hook
        if told:
            texts = (shorten(mask(self._places.canonical(text))) for text in dict.fromkeys(told))
            after = "; ".join(list(texts)[:_MOST_NAMED])
            self._emit(Leak(test, _NAME, ABSENT, after, Harm.HIGH, _NAME, store=Store.GARBAGE))
        for traceback in filter(None, made):
            lines = ((self._code.path(at.filename), at.lineno) for at in reversed(traceback))
            frames = abridged(f"{path}:{line}" for path, line in lines if path)
            self._emit(Located(_NAME, Store.GARBAGE, frames))
