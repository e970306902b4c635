"""Finds test source, and the table that governs each file."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.lint.project import is_test_source
from isolation_suite.plugin.lookup import load_settings
from isolation_suite.plugin.settings import Settings

_SKIPPED = {"__pycache__", "node_modules", "site-packages", "build", "dist"}


def files_by_project(paths: Iterable[Path]) -> dict[Settings, list[Path]]:
    """A file is taken whatever its name. A folder is searched for test source."""
    settings_of = cache(load_settings)
    files: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Name a test file or a folder.")
        real = path.resolve()
        if real.is_dir():
            top = min(settings_of(real).root, real.parent)
            files.update(file for file in _python_files(real) if is_test_source(file, top))
        else:
            files.add(real)
    projects = defaultdict(list)
    for file in sorted(files):
        projects[settings_of(file.parent)].append(file)
    return projects


def _python_files(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top, onerror=_refuse):
        subfolders[:] = [name for name in subfolders if not _is_skipped(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


def _is_skipped(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return folder.name.startswith(".") or folder.name in _SKIPPED or is_environment


def _refuse(error: OSError) -> None:
    raise UsageError(f"cannot list {error.filename}: {error.strerror}. Name the folders to check.")
