"""Whether a store or a collection was there before the run, and so may hold real data."""

from __future__ import annotations

import sys
from contextlib import suppress
from itertools import islice

from isolation_suite.plugin import context, disk, notes
from isolation_suite.plugin.guards.canonical import walk

_NEW, _OLD, _PERHAPS_NEW = "new", "old", "perhaps-new"
_MOST_FILES = 50


def is_new_store(folder: str) -> bool:
    """Settled when the run first meets it: writing to a file can make it look new."""
    if notes.has(_NEW, folder) or notes.has(_OLD, folder):
        return notes.has(_NEW, folder)
    started = int(context.current_run().started)
    exists = disk.mode_of(disk.paths.join(folder, "chroma.sqlite3"))
    files = (path for path, _ in islice(walk([folder]), 1, _MOST_FILES))
    is_new = not exists or all(_birth(path) >= started for path in files)
    notes.add(_NEW if is_new else _OLD, folder)
    return is_new


def note_new_collection(collection: str, *, perhaps: bool) -> None:
    """`perhaps`: a stand-in created it, where the real server may have had it."""
    notes.add(_PERHAPS_NEW if perhaps else _NEW, collection)


def is_new_collection(collection: str, *, or_perhaps: bool) -> bool:
    return notes.has(_NEW, collection) or (or_perhaps and notes.has(_PERHAPS_NEW, collection))


def _birth(path: str) -> int:
    """0 where the file system does not know."""
    with suppress(OSError, AttributeError, ImportError):
        if sys.platform == "linux":
            from isolation_suite.plugin.kernel import libc

            return libc.birth_time(path) or 0
        return int(disk.system.lstat(path).st_birthtime * 10**9)
    return 0
