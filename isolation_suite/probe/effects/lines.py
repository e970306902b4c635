"""Journals the lines of test code that each test executes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Generator, Sequence
from types import CodeType, FrameType
from typing import Any

import pytest

from isolation_suite.model.events import ExecutedLines
from isolation_suite.model.files import has_test_name
from isolation_suite.probe.frames import OwnCode
from isolation_suite.probe.recorder import Recorder

_MONITORING: Any = getattr(sys, "monitoring", None)
_TOOL_ID = 3


class LineRecorder:
    """A pytest plugin. It uses `sys.monitoring`, or `sys.settrace` on Python 3.11."""

    def __init__(self, recorder: Recorder, project: str, items: Sequence[pytest.Item]) -> None:
        self._recorder = recorder
        self._own_code = OwnCode(project)
        self._collected_files: set[str] = set()
        self._lines_by_file: dict[str, set[int]] = {}
        for path in {item.path for item in items if isinstance(item, pytest.Function)}:
            self._collected_files.add(self._own_code.path(str(path)))
        if _MONITORING:
            _MONITORING.use_tool_id(_TOOL_ID, "isolation-suite lines")
            _MONITORING.register_callback(_TOOL_ID, _MONITORING.events.LINE, self._on_line)
            _MONITORING.set_events(_TOOL_ID, _MONITORING.events.LINE)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._lines_by_file = {}
        if not _MONITORING:  # An earlier test may have removed the trace function.
            threading.settrace(self._trace_frame)
            sys.settrace(self._trace_frame)
        result = yield
        for file, lines in list(self._lines_by_file.items()):
            self._recorder.journal.add(ExecutedLines(self._recorder.owner, file, tuple(lines)))
        return result

    def _on_line(self, _code: CodeType, line: int) -> object:
        file = self._get_test_file(sys._getframe(1))
        if not file:
            return _MONITORING.DISABLE
        self._lines_by_file.setdefault(file, set()).add(line)
        return None

    def _trace_frame(self, frame: FrameType, event: str, _argument: object) -> Any:
        file = self._get_test_file(frame)
        if not file:
            return None
        if event == "line":
            self._lines_by_file.setdefault(file, set()).add(frame.f_lineno)
        return self._trace_frame

    def _get_test_file(self, frame: FrameType) -> str:
        """Return the file of `frame` relative to the project, or "" if it is not test code."""
        file = self._own_code.path_of(frame)
        return file if file and (file in self._collected_files or has_test_name(file)) else ""
