"""Filtered runs: several folders or files, in any order."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st

from isolation_suite.model.shape import lies_in

_MOST_PATHS = 4


def selections(folders: Sequence[str], files: Sequence[str]) -> st.SearchStrategy[tuple[str, ...]]:
    """The paths of one pytest command, none inside another. Shrinks towards few folders."""
    kinds = [paths for paths in (folders, files, [*folders, *files]) if paths]
    lists = (st.lists(st.sampled_from(paths), min_size=1, max_size=_MOST_PATHS) for paths in kinds)
    return st.one_of(*lists).map(_without_overlap)


def _without_overlap(paths: list[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for path in paths:
        if not any(lies_in(path, other) or lies_in(other, path) for other in kept):
            kept.append(path)
    return tuple(kept)
