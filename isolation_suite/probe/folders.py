"""Collects test folders that pytest skips only because they are named like build output.

`pytest tests/build` runs them, so they are among the selections that a search must cover.
"""

from __future__ import annotations

from pathlib import Path

import pytest

from isolation_suite.model.shape import OUTPUT_FOLDERS

_DEFAULT = {"*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"}
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class OutputNamedFolders:
    def __init__(self) -> None:
        self._widened = False

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        patterns = session.config.getini("norecursedirs")
        self._widened = set(patterns) == _DEFAULT  # A list of the user's own is obeyed.
        if self._widened:
            patterns[:] = [pattern for pattern in patterns if pattern not in OUTPUT_FOLDERS]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path, config: pytest.Config) -> bool | None:
        if not (self._widened and collection_path.name in OUTPUT_FOLDERS):
            return None
        parent = collection_path.parent
        at_top = parent == config.invocation_params.dir or any(
            (parent / name).exists() for name in _PROJECT_FILES
        )
        patterns = config.getini("python_files")
        has_tests = any(next(collection_path.glob(pattern), None) for pattern in patterns)
        return True if at_top or not has_tests else None
