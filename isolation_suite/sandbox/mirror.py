"""Plans a disposable mirror of a directory that is too large to copy, such as HOME or /tmp.

Tests must see in it what plain pytest sees. The directories nearest the top are recreated and
their small files copied, so that tests can write there. The rest is linked to, and is read-only.
"""

from __future__ import annotations

import heapq
import os
import stat
from collections.abc import Container, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from isolation_suite.sandbox.versions import is_run_root

MOST_HOME_ENTRIES, MOST_TEMP_ENTRIES = 1000, 200
"""Below the top level. Every search pays for creating them."""
_MOST_COPIED_BYTES = 1 << 21
_APPLICATION_DIRECTORIES = (".cache", ".config", ".local", "share", "state")
"""These do not count toward the depth of what they hold, since applications write there."""


class MirrorAction(Enum):
    MAKE_DIRECTORY = auto()
    COPY = auto()
    """A small file, or a symbolic link."""
    LINK = auto()


@dataclass(frozen=True)
class MirrorEntry:
    path: str
    action: MirrorAction
    mode: int


def plan_mirror(
    root: str, most_entries: int, required: Container[str], excluded: Container[str]
) -> Iterator[MirrorEntry]:
    """Yield an entry for all that is in `root`, each directory before its contents.

    The caller provides the `excluded` paths itself. The `required` directories, such as their
    parents, are recreated whatever their size or owner.
    """
    remaining_entries, remaining_bytes = most_entries, _MOST_COPIED_BYTES
    # By depth, and then the most recently changed first.
    pending: list[tuple[int, int, str, int]] = [(0, 0, root, 0)]
    while pending:
        depth, _, directory, mode = heapq.heappop(pending)
        is_required = directory == root or directory in required
        children = _list_directory(directory, None if is_required else remaining_entries)
        if children is None:
            if not is_required:
                yield MirrorEntry(directory, MirrorAction.LINK, mode)
            continue
        if directory != root:
            yield MirrorEntry(directory, MirrorAction.MAKE_DIRECTORY, mode)
        if not is_required:
            remaining_entries -= len(children)
        for path, status in children:
            name = os.path.basename(path)
            if path in excluded:
                continue
            if stat.S_ISDIR(status.st_mode):
                if path in required:
                    heapq.heappush(pending, (depth, 0, path, status.st_mode))
                elif is_run_root(name):
                    continue  # It belongs to another pytest run or sandbox.
                elif status.st_uid != os.geteuid():
                    yield MirrorEntry(path, MirrorAction.LINK, status.st_mode)
                else:
                    child_depth = depth + (name not in _APPLICATION_DIRECTORIES)
                    entry = child_depth, -status.st_mtime_ns, path, status.st_mode
                    heapq.heappush(pending, entry)
            elif stat.S_ISLNK(status.st_mode):
                yield MirrorEntry(path, MirrorAction.COPY, status.st_mode)
            elif stat.S_ISREG(status.st_mode):
                if _is_copyable(status, remaining_bytes):
                    remaining_bytes -= status.st_size
                    yield MirrorEntry(path, MirrorAction.COPY, status.st_mode)
                else:
                    yield MirrorEntry(path, MirrorAction.LINK, status.st_mode)


def _list_directory(path: str, limit: int | None) -> list[tuple[str, os.stat_result]] | None:
    """Return the newest entry first, or None if there are over `limit` or `path` is unreadable."""
    try:
        with os.scandir(path) as listing:
            entries = list(islice(listing, None if limit is None else limit + 1))
    except OSError:
        return None
    if limit is not None and len(entries) > limit:
        return None
    children = []
    for entry in entries:
        try:
            children.append((entry.path, entry.stat(follow_symlinks=False)))
        except OSError:  # Its owner has just deleted it.
            continue
    return sorted(children, key=lambda child: -child[1].st_mtime_ns)


def _is_copyable(status: os.stat_result, remaining_bytes: int) -> bool:
    is_own = status.st_uid == os.geteuid() and bool(status.st_mode & stat.S_IRUSR)
    return is_own and status.st_size <= remaining_bytes
