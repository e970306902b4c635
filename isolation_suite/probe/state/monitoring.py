"""Reports the first call of each function in a test, through `sys.monitoring` (Python 3.12+).

One tool sees each function once in the life of the process. A second one is armed only for the
functions that matter, and again after each test that ran them. Restarting all events instead would
report pytest's own functions for every test, and those outnumber the test's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CodeType
from typing import Any

from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

_MONITORING: Any = getattr(sys, "monitoring", None)
_DISCOVERY_TOOL, _REPEAT_TOOL = 4, 5
"""Debuggers, coverage, cProfile and Hypothesis use 0 to 3."""

IS_AVAILABLE = _MONITORING is not None
DISABLE = _MONITORING.DISABLE if IS_AVAILABLE else None
"""A callback returns this to get no more of that event until its function is armed again."""

Callback = Callable[[CodeType, int], object]


def start_discovery(on_start: Callback, on_line: Callback) -> None:
    """From now on, report the next call of every function, and the events of armed ones."""
    events = _MONITORING.events
    for tool in (_DISCOVERY_TOOL, _REPEAT_TOOL):
        with suppress(ValueError):  # It is ours already.
            _MONITORING.use_tool_id(tool, "isolation-suite")
        _MONITORING.register_callback(tool, events.PY_START, on_start)
    _MONITORING.register_callback(_REPEAT_TOOL, events.LINE, on_line)
    _MONITORING.set_events(_DISCOVERY_TOOL, events.PY_START)
    _MONITORING.restart_events()


def arm_functions(functions: Iterable[CodeType], *, with_lines: bool) -> None:
    """Report the next call of each, and `with_lines` the next execution of each of its lines."""
    events, set_events = _MONITORING.events, _MONITORING.set_local_events
    wanted = events.PY_START | events.LINE if with_lines else events.PY_START
    for code in functions:
        set_events(_REPEAT_TOOL, code, 0)  # Only a change undoes `DISABLE`.
        set_events(_REPEAT_TOOL, code, wanted)


def arm_lines(code: CodeType) -> None:
    """Report the lines of a function whose call is being reported now."""
    _MONITORING.set_local_events(_REPEAT_TOOL, code, _MONITORING.events.LINE)
