"""Lists a test as unchecked if a private server's answer may be why it is skipped."""

from __future__ import annotations

import time
from collections.abc import Generator

import pytest

from isolation_suite.probe import servers
from isolation_suite.probe.blocks import Blocks

_REASON = (
    "it is skipped after a request to a private server, which may lack data, an extension or a "
    "version that yours has; provide that with `setup` under [tool.isolation.services.NAME], or "
    "deselect the test"
)


class ServerSkipDetector:
    """A pytest plugin. The request must come from the fixture, test or import that decides."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._clock = (time.monotonic,)  # freezegun does not look inside a tuple.
        self._call_start = 0.0
        self._querying_files: set[object] = set()
        """The paths of the test files whose import made a request, perhaps for a `skipif`."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        start = self._clock[0]()
        report = yield
        if isinstance(collector, pytest.File) and _has_request_since(start):
            self._querying_files.add(collector.path)
            if report.skipped:
                self._blocks.block(_REASON)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self) -> Generator[None, object, object]:
        start = self._clock[0]()
        try:
            return (yield)
        except pytest.skip.Exception:
            if _has_request_since(start):
                self._blocks.block(_REASON)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._call_start = self._clock[0]()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and not hasattr(report, "wasxfail"):
            is_unconditional = item.get_closest_marker("skip") is not None
            queried_on_import = item.path in self._querying_files and not is_unconditional
            queried_in_call = report.when == "call" and _has_request_since(self._call_start)
            if queried_on_import or queried_in_call:
                self._blocks.block(_REASON)
        return report


def _has_request_since(start: float) -> bool:
    for server in servers.running():
        if any(last >= start for last in servers.ask(server, "last_request_time")):
            return True
    return False
