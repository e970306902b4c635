"""Shows a search's progress from a thread, so that a long run does not silence it."""

from __future__ import annotations

import threading
import time

from isolation_suite.report.account import format_duration
from isolation_suite.report.terminal import Terminal
from isolation_suite.search.bench import Bench
from isolation_suite.search.forecast import estimate_remaining_ratio

_TICK_SECONDS = 0.5


class ProgressTicker:
    def __init__(self, terminal: Terminal) -> None:
        self.bench: Bench | None = None
        """Set once the suite is collected."""
        self.activity = "collecting the tests"
        self._terminal = terminal
        self._start_time = time.monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._tick_until_closed, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _tick_until_closed(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self._show_progress()

    def _show_progress(self) -> None:
        done_count = self.bench.runs.book.executions.total() if self.bench else 0
        if not (self.bench and done_count):
            self._terminal.progress(0, 0, self.activity)
            return
        remaining_ratio = estimate_remaining_ratio(self.bench)
        planned_count = done_count + round(done_count * remaining_ratio)
        seconds_left = remaining_ratio * (time.monotonic() - self._start_time)
        estimate = f"about {format_duration(seconds_left)} left: " if seconds_left else ""
        self._terminal.progress(done_count, planned_count, estimate + self.activity)
