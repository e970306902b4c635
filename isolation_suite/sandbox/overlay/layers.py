"""Overlayfs layers from outside: what a stack of them makes of the originals."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from isolation_suite.plugin.kernel import libc
from isolation_suite.sandbox.versions import Version

Written = dict[str, Version | None]
"""By path from the layer's root, with a leading slash. None is a deleted file."""


def written(layers: Sequence[str], original: str, skip: Callable[[str], bool]) -> Written:
    """Everything that these layers, oldest first, put in the place of the original's files."""
    found: Written = {}
    for layer in layers:
        for name, status in walk(layer, skip):
            path = layer + name
            if not stat.S_ISDIR(status.st_mode) or _attribute(path, "opaque") == b"y":
                if (old := found.get(name)) and old.is_folder:
                    found |= {other: None for other in found if other.startswith(f"{name}/")}
                if os.path.isdir(original + name) and not os.path.islink(original + name):
                    found |= {other: None for other, _ in walk(original, skip, name)}
            whiteout = stat.S_ISCHR(status.st_mode) and status.st_rdev == 0
            found[name] = None if whiteout else Version(status, path)
    return found


def walk(
    root: str, skip: Callable[[str], bool], start: str = ""
) -> Iterator[tuple[str, os.stat_result]]:
    """Each folder comes before its content. `skip` is asked about each path from the root."""
    pending = [start]
    while pending:
        folder = pending.pop()
        with suppress(OSError), os.scandir(root + folder) as entries:
            for entry in entries:
                if not skip(f"{folder}/{entry.name}"):
                    with suppress(FileNotFoundError):
                        yield f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(f"{folder}/{entry.name}")


def only_copied(file: Version) -> bool:
    """Whether a file is in a layer only because it was opened for writing, as SQLite does to read.

    This is for when the original has changed since, and there is nothing left to compare with.
    A copy keeps the mtime that the original had, which is no later than the copy's birth.
    """
    assert file.path is not None
    if _attribute(file.path, "origin") is None:
        return False
    status, born = file.status, libc.birth_time(file.path)
    if born is None:
        return status.st_mtime_ns < status.st_ctime_ns
    if status.st_mtime_ns == born:  # Within one tick of the clock: a reader leaves an atime.
        return status.st_atime_ns >= born
    return status.st_mtime_ns < born


def _attribute(path: str, name: str) -> bytes | None:
    try:
        return os.getxattr(path, f"user.overlay.{name}", follow_symlinks=False)
    except OSError:
        return None


def share_bytecode(
    layers: Sequence[str], original: str, shared: str, skip: Callable[[str], bool]
) -> None:
    """Link the top layer's bytecode into a shared layer, where its source is the original."""
    for name, status in walk(layers[-1], skip):
        cache, _, file = name.rpartition("/")
        folder = cache.removesuffix("/__pycache__")
        if folder == cache or not file.endswith(".pyc") or not stat.S_ISREG(status.st_mode):
            continue
        source = f"{folder}/{file.partition('.')[0]}.py"
        touched = any(os.path.lexists(layer + source) for layer in layers)
        if not touched and os.path.exists(original + source):
            with suppress(OSError):
                _make_parents(shared, layers[-1], cache)
                os.link(layers[-1] + name, shared + name)


def make_like(path: str, status: os.stat_result) -> None:
    """A folder takes its mode and owner from the topmost layer that has it."""
    os.mkdir(path)
    if os.geteuid() == 0:
        with suppress(OSError):  # An owner that our user namespace does not know.
            os.chown(path, status.st_uid, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode))


def _make_parents(root: str, model: str, folder: str) -> None:
    if not os.path.isdir(root + folder):
        _make_parents(root, model, folder.rpartition("/")[0])
        make_like(root + folder, os.stat(model + folder))
