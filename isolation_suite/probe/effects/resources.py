"""Journals the files, sockets and connections that are finalized without having been closed."""

from __future__ import annotations

import gc
import re
import warnings
from collections.abc import Generator

import pytest

from isolation_suite.model.events import UnclosedResource
from isolation_suite.probe.recorder import Recorder

_VARYING_TEXT = re.compile(r"0x[0-9a-f]+|\d+|'[^']*'")


class ResourceRecorder:
    """A pytest plugin for a run of one test, since it collects garbage after each."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ResourceWarning)
            try:
                return (yield)
            finally:
                gc.collect()
                self._record(caught)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        # pytest records the warnings of this test, and then restores the filters.
        warnings.simplefilter("always", ResourceWarning)
        return (yield)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            self._record([warning_message])

    def _record(self, caught: list[warnings.WarningMessage]) -> None:
        for warning in caught:
            if issubclass(warning.category, ResourceWarning):
                message = _VARYING_TEXT.sub("...", str(warning.message))
                self._recorder.journal.write(UnclosedResource(message))
