"""Configuration faults."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st

from isolation_suite.model.shape import Fault


def faults(possible: Sequence[Fault]) -> st.SearchStrategy[Fault | None]:
    """One of these faults or none. Shrinks towards none."""
    return st.sampled_from([None, *possible])
