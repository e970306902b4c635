"""Learns which tests hang only in some orders, so that later runs need not wait as long."""

from __future__ import annotations

from collections.abc import Iterable

from isolation_suite.model.events import Outcome, Result

_LEAST_TIMEOUT_SECONDS = 1.0
_SLOWDOWN = 10
_SHARE_OF_FULL_TIMEOUT = 0.9
"""The probe must end the test before the runner does, or its stack is lost."""


class HangHistory:
    """Safe to call from several threads."""

    def __init__(self) -> None:
        self._hung_tests: frozenset[str] = frozenset()
        self._longest_seconds: dict[str, float] = {}
        """For each test, its longest execution that ended, fixtures included."""

    def add_results(self, results: Iterable[Result]) -> None:
        for result in results:
            if result.outcome is Outcome.HUNG:
                self._hung_tests |= {result.test}
            elif result.outcome is not Outcome.CRASHED:
                longest = self._longest_seconds.get(result.test, 0)
                self._longest_seconds[result.test] = max(longest, result.seconds)

    def list_timeouts(self, full_timeout: float, *, shorten: bool) -> tuple[tuple[str, float], ...]:
        """Return each test that has hung with its timeout.

        With `shorten`, a test whose duration is known gets little more than that.
        """
        timeouts = []
        for test in self._hung_tests:
            timeout = _SHARE_OF_FULL_TIMEOUT * full_timeout
            if shorten and test in self._longest_seconds:
                short_timeout = _LEAST_TIMEOUT_SECONDS + _SLOWDOWN * self._longest_seconds[test]
                timeout = min(timeout, short_timeout)
            timeouts.append((test, timeout))
        return tuple(timeouts)
