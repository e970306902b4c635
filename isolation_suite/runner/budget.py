"""The time that a search may take."""

from __future__ import annotations

import time


class Budget:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._start_time = time.monotonic()

    def extend_to(self, seconds: float) -> None:
        """`seconds` counts from the start. The budget never gets shorter."""
        self._seconds = max(self._seconds, seconds)

    def is_spent(self) -> bool:
        return time.monotonic() - self._start_time >= self._seconds
