"""The project's files, and how a run left them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

_TEST_NAME = re.compile(r"(^|/)(conftest\.py|test_[^/]*|[^/]*_test\.py|tests\.py|tests?/.*)$")


class FileEffect(StrEnum):
    CREATED = "created"
    DELETED = "deleted"
    CONTENT = "content changed"
    MTIME = "mtime changed"
    MODE = "mode changed"
    REFUSED = "write refused"
    """The copy sandbox kept a write by the real path from landing."""
    UNKNOWN = "opened for writing"
    """It kept the real file from being opened to read and write, which SQLite does for either."""


@dataclass(frozen=True)
class FileChange:
    path: str
    """Real and absolute. Folders are listed only when created or deleted."""
    change: FileEffect
    temporary: bool = False
    """It lies in one of the sandbox's private temp folders."""


def git_top(project: Path) -> Path | None:
    return next((p for p in (project, *project.parents) if os.path.lexists(p / ".git")), None)


def has_test_name(file: str) -> bool:
    """Return whether this path, relative to the project, is conventional for test code."""
    return bool(_TEST_NAME.search(file))


def database_of(path: str) -> str:
    """By its name alone: the SQLite database or Chroma folder that this file may be a part of."""
    index = r"/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(/[^/]+)?"
    return re.sub(rf"(/chroma\.sqlite3)?(-wal|-shm|-journal)?$|{index}$", "", path)
