"""Finds the `[tool.isolation]` tables above a path, and those beneath a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.plugin import disk
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.settings import Settings

FILE = "pyproject.toml"
_OTHER_FILES = (
    *("setup.cfg", "tox.ini", "tox.toml"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
)
_PROJECT_MARKS = (FILE, "setup.py", "setup.cfg", "tox.ini", "pytest.ini", ".git")
_SKIPPED = (".*", "*.egg", "build", "dist", "node_modules", "venv")
_MOST_FOLDERS, _MOST_ENTRIES = 500, 10_000
_HEADER = rb"""(?imx) ^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)? [ \t]*
    (?: \[+ [ \t]* ["']? (?:(?:tools?|pytest|ini_options) ["' \t]* [.:] ["' \t]*)* | tool\. )
    isolation (?:[-_]suite)? ["' \t]* [\].:=]"""


def table_in(folder: str, home: str | None = None) -> Settings | None:
    """`home` stands for `~` in it. Raises `UsageError` for one that would not be read."""
    found = None
    for name in (FILE, *_OTHER_FILES):
        file = folder.rstrip(disk.SEP) + disk.SEP + name
        try:
            content = disk.read(file) if system.access(file, os.R_OK) else b""
        except OSError:
            continue
        plain = content.replace(b"\0", b"")  # As it would read in UTF-16.
        if b"isolation" not in plain.lower():
            continue
        if name == FILE:
            from isolation_suite.plugin.table import read_table

            found = read_table(Path(file), content, home)
        if not (found and name == FILE) and (header := re.search(_HEADER, plain)):
            line = plain.count(b"\n", 0, header.end()) + 1
            raise UsageError(
                f"{file}, line {line}: this table is not read, so it protects nothing. Write it as "
                f"[tool.isolation] in {disk.paths.join(folder, FILE)}."
            )
    return found


def folders_above(start: str) -> Iterator[str]:
    """This real path and each folder that holds it, nearest first."""
    yield start
    while (parent := disk.paths.dirname(start)) != start:
        yield (start := parent)


def tables_above(start: str, home: str | None = None) -> list[Settings]:
    return list(filter(None, (table_in(f, home) for f in folders_above(disk.real(start)))))


def load_settings(start: Path, *, home: str | None = None) -> Settings:
    """The nearest table at or above `start`, or else the defaults for the project there."""
    tables = (table_in(folder, home) for folder in folders_above(disk.real(start)))
    return next(filter(None, tables), None) or default_settings(disk.real(start))


def default_settings(start: str) -> Settings:
    marked = (
        folder
        for folder in folders_above(start)
        if any(disk.mode_of(disk.paths.join(folder, mark)) for mark in _PROJECT_MARKS)
    )
    return Settings(Path(next(marked, start)))


def configured_folders(starts: Iterable[str], skipped: Iterable[str] = _SKIPPED) -> Iterator[str]:
    """The nearest few hundred folders are looked at. pytest meets any others as it collects."""
    folders, patterns, entries = list(starts), ("__pycache__", *skipped), 0
    for count, folder in enumerate(folders):
        if count == _MOST_FOLDERS or entries > _MOST_ENTRIES:
            return
        inner, names = [], set()
        with suppress(OSError), system.scandir(folder) as listing:
            for entry in listing:
                names.add(entry.name)
                if entry.is_dir(follow_symlinks=False):
                    inner.append(entry)
                if len(names) > _MOST_ENTRIES:
                    break
        entries += len(names)
        if names.isdisjoint(("pyvenv.cfg", "conda-meta")):
            folders += sorted(
                e.path for e in inner if not any(fnmatch(e.name, p) for p in patterns)
            )
            if FILE in names:
                yield folder


def tables_around(project: Path) -> list[Settings]:
    """Those above a project and beneath it. One that is mistyped beneath it is left to pytest."""
    found = {table.root: table for table in tables_above(str(project))}
    for folder in configured_folders([disk.real(project)]):
        with suppress(UsageError):
            if table := table_in(folder):
                found[table.root] = table
    return list(found.values())
