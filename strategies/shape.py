"""Whole run shapes, for properties that need no state machine."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st
from isolation_suite.strategies.configuration import faults
from isolation_suite.strategies.order import Ordering, orderings
from isolation_suite.strategies.selection import selections
from isolation_suite.strategies.workers import Split, splits

from isolation_suite.model.shape import Fault, RunShape, files_of, folder_of, lies_in


def run_shapes(
    tests: Sequence[str], *, most_workers: int = 0, possible_faults: Sequence[Fault] = ()
) -> st.SearchStrategy[RunShape]:
    """Shapes over these test ids. Shrinks towards a plain run of them all."""
    folders = list(dict.fromkeys(map(folder_of, tests)))

    def build(
        paths: tuple[str, ...], ordering: Ordering | None, split: Split, fault: Fault | None
    ) -> RunShape:
        chosen = [t for path in paths for t in tests if lies_in(t, path)] if paths else tests
        order = ordering.apply(chosen) if ordering else tuple(chosen)
        return RunShape(paths, None if split.workers else order, split.apply(order), fault=fault)

    return st.builds(
        build,
        st.just(()) | selections(folders, files_of(tests)),
        st.none() | orderings(),
        splits(most_workers),
        faults(possible_faults),
    )
