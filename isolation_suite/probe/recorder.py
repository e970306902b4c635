"""Journals what is imported and run, and knows whose turn it is."""

from __future__ import annotations

import resource
import time
from collections.abc import Generator
from typing import Any

import pytest

from isolation_suite.model.events import Imported, Importing, Outcome, Result, Started
from isolation_suite.model.secrets import mask_variables
from isolation_suite.probe.journal import Journal
from isolation_suite.probe.names import Names

_LONGEST_FAILURE = 20_000
_LEAST_SLEEP = 0.02


class Recorder:
    def __init__(self, names: Names, journal: Journal, worker: str | None) -> None:
        self.journal = journal
        self.under_fault = False
        self.owner = ""
        """The test that is running or the file being imported."""
        self.fixture: str | None = None
        """The wider fixture being set up."""
        self._names = names
        self.worker = int(worker.removeprefix("gw")) if worker else 0
        self._on_worker = bool(worker)
        self._clock = (time.monotonic, resource.getrusage)  # Out of freezegun's sight.
        self.outcome = Outcome.PASSED
        """Of the running test, or of the last one."""
        self._failure = ""
        self._in_setup = False
        self._item: pytest.Item | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        name, is_file = self._names(collector), isinstance(collector, pytest.File)
        outer = self.owner
        if is_file:
            self.owner = name
            self.journal.write(Importing(name))
        report = yield
        self.owner = outer
        if is_file or not report.passed:
            error = _text(report) if report.failed else None
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else None
            self.journal.write(Imported(name, error, why if report.skipped else None))
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = self.owner = self._names(item)
        self._item, self.outcome, self._failure = item, Outcome.PASSED, ""
        self._in_setup = False
        start, usage = self._clock[0](), self._usage()
        self.journal.write(Started(test, start))
        result = yield
        seconds = self._clock[0]() - start
        asleep = self._asleep(seconds, usage)
        self.journal.add(
            Result(
                test,
                self.outcome,
                start,
                seconds,
                self.worker,
                self._failure,
                asleep,
                self._in_setup,
            )
        )
        if self.outcome is Outcome.FAILED or self._on_worker:  # pytest may be stopped next.
            self.journal.write()
        self.owner, self._item = "", None
        return result

    def _usage(self) -> tuple[float, int]:
        """The CPU seconds so far, children's included, and how often this process chose to wait."""
        usage = self._clock[1]
        own, children = usage(resource.RUSAGE_SELF), usage(resource.RUSAGE_CHILDREN)
        return own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, own.ru_nvcsw

    def _asleep(self, seconds: float, before: tuple[float, int]) -> float:
        if seconds < _LEAST_SLEEP:
            return 0
        cpu, waits = self._usage()
        idle = seconds - (cpu - before[0])
        # On a crowded machine, a test that never slept also spends some time off its core.
        return idle if waits > before[1] and idle > 0.8 * seconds else 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> pytest.TestReport | None:
        """Saying which fixture is missing takes longer than most tests."""
        missing = call.excinfo and call.excinfo.errisinstance(pytest.FixtureLookupError)
        if not (self.under_fault and missing) or call.when != "setup":
            return None
        return pytest.TestReport(item.nodeid, item.location, {}, "failed", "failed", "setup")

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._item is None or self.outcome is Outcome.FAILED:
            return
        if report.failed or str(report.outcome) == "rerun":
            self.outcome = Outcome.FAILED if report.failed else Outcome.RETRIED
            self._failure = _text(report)
            self._in_setup = report.when == "setup"
        elif report.skipped and not hasattr(report, "context"):  # A subtest has a context.
            self.outcome = Outcome.XFAILED if hasattr(report, "wasxfail") else Outcome.SKIPPED

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        outer = self.fixture
        if fixturedef.scope != "function":
            self.fixture = fixturedef.argname
        try:
            return (yield)
        finally:
            self.fixture = outer


def _text(report: pytest.TestReport | pytest.CollectReport) -> str:
    text = mask_variables(report.longreprtext)  # Only this process knows what its tests have set.
    if len(text) > _LONGEST_FAILURE:  # Cut between lines, so that no secret loses its name.
        return text[-_LONGEST_FAILURE:].partition("\n")[2] or "(a very long message)"
    return text or "failed"
