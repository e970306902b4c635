"""Hears of each function that a test calls: which libraries it uses, and which names."""

from __future__ import annotations

import sys
import threading
from _thread import get_ident
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

from isolation_suite.model.events import (
    ANY_PROGRAM,
    ANY_WORD,
    Code,
    packed,
    word_number,
)
from isolation_suite.probe.state import monitoring
from isolation_suite.probe.state.execution import MAX_TRACED_LINE_EVENTS, Execution
from isolation_suite.probe.state.places import Origin, Places, find_source_file
from isolation_suite.probe.state.plain import BUILTINS, identity
from isolation_suite.probe.state.words import words_of

__builtins__ = BUILTINS

_IS_FUNCTION = 1  # CO_OPTIMIZED
_get_tracer, _set_tracer, _caller = sys.gettrace, sys.settrace, sys._getframe

IS_CHEAP = monitoring.IS_AVAILABLE


class Detail(Enum):
    """What is recorded of the code that runs."""

    NOTHING = auto()
    FUNCTIONS = auto()
    """Those that have a `Code.path`."""
    THEIR_WORDS = auto()
    ALL_WORDS = auto()


class _Function(NamedTuple):
    code: CodeType
    """Holding it keeps its address from being used again."""
    number: int | None
    """Its `Code.number`, if it is recorded."""
    library_module: str
    """Empty for the code of the project and of tools, whose state is tracked without a call."""


class Calls:
    def __init__(
        self, places: Places, follow: Callable[[str], bool], emit: Callable[[Code], None]
    ) -> None:
        self._places, self._follow, self._emit = places, follow, emit
        self._thread = get_ident()
        self._known: dict[int, _Function] = {}
        self._is_discovering = False
        self._disarmed: dict[int, _Function] = {}
        """The recorded functions that `sys.monitoring` will not report again as it is."""
        self._unfollowed: dict[int, _Function] = {}
        """Likewise those that matter only to a test for which libraries are followed."""
        self._count = 0
        self._followed = {""}
        self._detail, self._follows = Detail.NOTHING, False
        self._heard: set[int] = set()
        self._execution = Execution()
        self._of_fixture: dict[str, Execution] = {}
        self._line_offsets: dict[int, int] = {}
        """By code whose lines are recorded, what turns a line number into its id."""
        self._tracer: Any = None
        self._on = self._deaf = False
        """The second: the test has put its own tracer in our place."""
        self._outer: Any = None

    def start(
        self, detail: Detail, *, follow: bool, lines: Callable[[FrameType], Any] | None = None
    ) -> None:
        """`lines` gives the function that is to trace a frame's lines."""
        if detail is not self._detail:
            self._known, self._is_discovering = {}, False
        self._detail, self._follows, self._execution = detail, follow, Execution()
        if IS_CHEAP and not (lines or self._is_discovering):
            monitoring.start_discovery(self._on_start, self._on_line)
            self._is_discovering = True
        self._forget()
        if IS_CHEAP and not lines:
            return
        heard, hear, line_offsets = self._heard, self._hear, self._line_offsets

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            key = identity(frame.f_code)
            if key not in heard:
                hear(frame)
            if lines:
                return lines(frame)
            if key in line_offsets and self._execution.has_all_lines:
                return partial(self._trace_line, line_offsets[key])
            return None

        self._tracer, self._outer = on_call, (_get_tracer(), threading.gettrace())
        threading.settrace(on_call)

    def listen(self, on: bool) -> bool:
        """Returns how it was. Without `sys.monitoring`, hearing pytest too is very slow."""
        if self._tracer is None:
            return False
        now = _get_tracer()
        self._deaf |= now is not (self._tracer if self._on else self._outer[0])
        was_on, self._on = self._on, on
        if now in (self._tracer, self._outer[0]):
            _set_tracer(self._tracer if on else self._outer[0])
        return was_on

    def stop(self, fixtures: Iterable[str]) -> Execution:
        """Return what ran, and what these fixtures ran for an earlier test."""
        words = [*fixtures]
        self._follows = False
        if self._tracer is not None:
            self.listen(False)
            words += [ANY_WORD, ANY_PROGRAM] * self._deaf
            if threading.gettrace() is self._tracer:
                threading.settrace(self._outer[1])
            self._tracer, self._deaf = None, False
        execution = Execution()
        if self._detail is Detail.NOTHING:
            return execution
        execution.merge(self._execution)
        for name in self._of_fixture.keys() & words:
            execution.merge(self._of_fixture[name])
        if self._detail is Detail.ALL_WORDS:
            execution.code_numbers.add(self._number(words, True))
        return execution

    def begin_fixture(self) -> Execution:
        """Keeps apart what a wider fixture runs. Give the result to `end_fixture`."""
        outer, self._execution = self._execution, Execution()
        self._forget()
        return outer

    def end_fixture(self, name: str, outer: Execution) -> None:
        self._of_fixture.setdefault(name, Execution()).merge(self._execution)
        self._execution.merge(outer)

    def end_session_fixture(self, outer: Execution) -> Execution:
        """What it ran, which is not added to what its users run."""
        execution, self._execution = self._execution, outer
        self._forget()
        return execution

    def _forget(self) -> None:
        self._heard.clear()
        if not self._is_discovering:
            return
        functions, self._disarmed = self._disarmed, {}
        if self._follows:
            unfollowed, self._unfollowed = self._unfollowed, {}
            functions |= unfollowed
        with_lines = self._line_offsets.keys() & functions.keys()
        monitoring.arm_functions([functions.pop(key).code for key in with_lines], with_lines=True)
        monitoring.arm_functions([each.code for each in functions.values()], with_lines=False)

    def _on_start(self, code: CodeType, _offset: int) -> object:
        key = identity(code)
        function = self._known.get(key)
        if function is None or (self._follows and function.library_module not in self._followed):
            self._hear(_caller(1))
            if key not in self._heard:
                return None
            function = self._known[key]
        if function.number is not None:
            self._execution.code_numbers.add(function.number)
            self._disarmed[key] = function
        elif function.library_module not in self._followed:
            self._unfollowed[key] = function
        return monitoring.DISABLE

    def _on_line(self, code: CodeType, line: int) -> object:
        self._execution.line_ids.add(self._line_offsets[identity(code)] + line)
        return monitoring.DISABLE

    def _trace_line(self, offset: int, frame: FrameType, _event: str, _argument: object) -> None:
        """The local trace function. It stays in place when it returns None.

        Reading `frame.f_code` here would raise an audit event for each line.
        """
        execution = self._execution
        execution.line_ids.add(offset + (frame.f_lineno or 0))
        execution.line_event_count += 1
        if execution.line_event_count > MAX_TRACED_LINE_EVENTS:
            execution.has_all_lines = False
            frame.f_trace = None

    def _record_lines(self, code: CodeType, path: str) -> None:
        function_id = word_number(f"{path}\0{code.co_qualname}")
        self._line_offsets[identity(code)] = function_id - code.co_firstlineno
        if self._tracer is None:
            monitoring.arm_lines(code)

    def _hear(self, frame: FrameType) -> None:
        code = frame.f_code
        key = identity(code)
        try:
            if key not in self._known:
                number = self._describe(code, frame)
                self._known[key] = _Function(code, number, self._get_library_module(frame))
            _, number, module = self._known[key]
            if number is not None:
                self._execution.code_numbers.add(number)
            if self._follows and module not in self._followed and self._is_used(frame):
                if not self._follow(module):
                    return
                self._followed.add(module)
        except RecursionError:  # The test is at its limit, and will get its own error.
            return
        self._heard.add(key)

    def _describe(self, code: CodeType, frame: FrameType) -> int | None:
        if self._detail is Detail.NOTHING:
            return None
        origin, file = self._origin(frame), find_source_file(frame) or code.co_filename
        own = origin is Origin.PROJECT
        loose = origin is not Origin.STANDARD and self._places.is_loose(file)
        path = file if (own or loose) and file.startswith("/") else ""
        # The body of a library's module or class runs once, and names all that it defines.
        is_evaluated = frame.f_globals.get("__spec__") is None or file.startswith("<string")
        runs_again = own or code.co_flags & _IS_FUNCTION or is_evaluated
        if path and self._detail is Detail.FUNCTIONS:
            return self._number((), own, path, code.co_qualname)
        if path and self._detail is Detail.ALL_WORDS:
            self._record_lines(code, path)
        named = runs_again and origin is not Origin.TOOL
        if path or (named and self._detail is Detail.ALL_WORDS):
            words = words_of(code, own) if named else ()
            return self._number(words, own, path, code.co_qualname if path else "")
        return None

    def _get_library_module(self, frame: FrameType) -> str:
        module = frame.f_globals.get("__name__")
        is_library = self._origin(frame) in (Origin.LIBRARY, Origin.STANDARD)
        return module if is_library and type(module) is str else ""

    def _origin(self, frame: FrameType) -> Origin:
        module = frame.f_globals.get("__name__")
        return self._places.origin(module) if type(module) is str else Origin.LIBRARY

    def _is_used(self, frame: FrameType) -> bool:
        """This function of a library runs for the project or a plugin, not for pytest or an import.

        State first seen after a plugin's fixture had set it up would seem to leak in the teardown.
        """
        if get_ident() != self._thread:
            return False
        caller: FrameType | None = frame
        while caller and self._origin(caller) in (Origin.LIBRARY, Origin.STANDARD):
            if caller.f_code.co_name in ("<module>", "_find_and_load"):
                return False
            caller = caller.f_back
        if caller is None:
            return False
        return self._origin(caller) is Origin.PROJECT or (
            self._origin(frame) is Origin.LIBRARY
            and self._places.is_plugin(caller.f_globals["__name__"])
        )

    def _number(self, words: Iterable[str], own: bool, path: str = "", name: str = "") -> int:
        number = self._count = self._count + 1
        self._emit(Code(number, packed(map(word_number, set(words))), own, path, name))
        return number
