"""The functions and lines that one test or one shared fixture has executed."""

from __future__ import annotations

from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

MAX_TRACED_LINE_EVENTS = 100_000
"""On Python 3.11 every execution of a line costs a call, so tracing ends after this many."""


class Execution:
    def __init__(self) -> None:
        self.code_numbers: set[int] = set()
        """The `Code.number` of each function."""
        self.line_ids: set[int] = set()
        """For each line, a number that stays the same when its function moves within the file."""
        self.line_event_count = 0
        self.has_all_lines = True

    def merge(self, other: Execution) -> None:
        self.code_numbers |= other.code_numbers
        self.line_ids |= other.line_ids
        self.has_all_lines &= other.has_all_lines

    def compute_line_checksum(self) -> int | None:
        """Return None if some lines were not recorded."""
        return hash(frozenset(self.line_ids)) if self.has_all_lines else None
