"""Worker counts, and which tests each worker gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hypothesis import strategies as st
from isolation_suite.strategies.order import KEYS, scatter


@dataclass(frozen=True)
class Split:
    workers: int = 0
    """0 is a serial run."""
    key: int = 0

    def apply(
        self, tests: Sequence[str], unit_of: Callable[[str], str] = str
    ) -> tuple[tuple[str, ...], ...]:
        """Each worker's tests, in the given order. Tests of one unit stay together."""
        lists: list[list[str]] = [[] for _ in range(self.workers)]
        for test in tests if lists else ():
            lists[scatter(self.key, unit_of(test)) % self.workers].append(test)
        return tuple(map(tuple, lists))


def splits(most_workers: int = 4) -> st.SearchStrategy[Split]:
    """Shrinks towards a serial run."""
    return st.builds(Split, st.integers(0, most_workers), KEYS)
