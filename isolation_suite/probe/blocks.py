"""Decides which tests the sandbox has kept from their true outcome."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any

import pytest

from isolation_suite.model.events import Blocked
from isolation_suite.model.shape import file_of
from isolation_suite.probe.recorder import Recorder

Symptom = Callable[[BaseException | None, str], str | None]
"""Given a failure and the stderr of its test, the reason to lay it at the sandbox's door."""
_MOST_PER_OWNER = 100
_LONGEST_TEXT = 4000


@dataclass(frozen=True)
class Refusal:
    reason: str
    matters: bool
    """It would have gone otherwise outside, so even a pass proves nothing."""
    stands: Callable[[], bool] = lambda: True
    """Asked later: a server that the run started may have come up since."""


class Blocks:
    def __init__(self, recorder: Recorder) -> None:
        self.symptoms: list[Symptom] = []
        self._recorder = recorder
        self._of_owner: dict[str, dict[str, Refusal]] = {}
        self._of_fixture: dict[str, dict[str, Refusal]] = {}
        self._blocked: set[str] = set()

    def block(self, reason: str) -> None:
        """Journalled at once, as the test may go on to hang or crash."""
        self.note(Refusal(reason, matters=True))
        self._journal(reason)

    def note(self, refusal: Refusal) -> None:
        recorder = self._recorder
        own = self._of_owner.setdefault(recorder.owner, {})
        if refusal.matters or len(own) < _MOST_PER_OWNER:
            own[refusal.reason] = refusal
        if recorder.fixture:
            self._of_fixture.setdefault(recorder.fixture, {})[refusal.reason] = refusal

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test = self._recorder.owner
        holders = [self._of_owner.get(test)]
        if self._of_fixture:
            holders += map(self._of_fixture.get, getattr(item, "fixturenames", ()))
        refusals = [refusal for held in holders if held for refusal in held.values()]
        if not report.passed:
            if report.skipped and call.when == "setup":  # `skipif` has asked on import.
                refusals += self._refusals(file_of(test), "")
            self._excuse(refusals, call.excinfo.value if call.excinfo else None, report.capstderr)
        if call.when == "teardown":
            self._settle(refusal for refusal in refusals if refusal.matters)
            self._of_owner.pop(test, None)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File):
            refusals = self._refusals(self._recorder.owner)
            self._settle(refusal for refusal in refusals if refusal.matters)
            if not report.passed:
                call: Any = getattr(report, "call", None)
                self._excuse(refusals, call and call.excinfo and call.excinfo.value, "")
        return report

    def pytest_collection_finish(self) -> None:
        self._settle(refusal for refusal in self._refusals("") if refusal.matters)

    def _refusals(self, *owners: str) -> list[Refusal]:
        return [refusal for owner in owners for refusal in self._of_owner.get(owner, {}).values()]

    def _excuse(self, refusals: list[Refusal], error: BaseException | None, stderr: str) -> None:
        self._settle(refusals)
        for symptom in self.symptoms:
            if reason := symptom(error, stderr):
                self._journal(reason)

    def _settle(self, refusals: Iterable[Refusal]) -> None:
        if standing := next((refusal for refusal in refusals if refusal.stands()), None):
            self._journal(standing.reason)

    def _journal(self, reason: str) -> None:
        if (owner := self._recorder.owner) not in self._blocked:
            self._blocked.add(owner)
            self._recorder.journal.write(Blocked(owner, reason))


def causes(error: BaseException | None) -> list[BaseException]:
    """The error, and all that it was raised from or that it groups."""
    found: dict[int, BaseException] = {}
    waiting = [error]
    while waiting:
        if (error := waiting.pop()) is not None and id(error) not in found:
            found[id(error)] = error
            waiting += [error.__context__, error.__cause__]
            waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return list(found.values())


def said(errors: Iterable[BaseException], stderr: str) -> str:
    """The messages of these errors, and what the programs behind them printed."""
    parts: list[object] = [stderr]
    for error in errors:
        parts += [*error.args, *(vars(error).get(name) for name in ("msg", "stderr", "output"))]
    texts = (p.decode(errors="replace") if type(p) is bytes else p for p in parts)
    return "\n".join(text[-_LONGEST_TEXT:] for text in texts if type(text) is str)
