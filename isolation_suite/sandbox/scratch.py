"""The folder that holds all of a sandbox's files, and their removal."""

from __future__ import annotations

import fcntl
import itertools
import os
import queue
import stat
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.plugin.trees import remove_tree
from isolation_suite.sandbox.inside.temp import temp_folders
from isolation_suite.sandbox.interface import Unavailable

PREFIX = "isolation-sandbox-"
EXCHANGES = "x"
"""The folder of the exchange folders."""
IN_USE = "in-use"
"""Marks the folder as seen from inside an overlay, where its lock does not show."""
_LEAST_FREE = 1 << 18


class Scratch:
    """Locked for as long as the driver lives, so that a later one can tell that it is stale."""

    def __init__(self, candidates: Iterable[Path]) -> None:
        # A colon would split the entry that we add to PYTHONPATH.
        usable = (p for p in candidates if os.access(p, os.W_OK) and os.pathsep not in str(p))
        parent = next(usable, None)
        if parent is None:
            raise Unavailable(
                "no temp folder can hold the sandbox's files. Set TMPDIR to a writable folder"
                " outside the project, HOME and the protected paths."
            )
        self.path = parent
        with self.explained():
            while True:
                path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
                with suppress(FileNotFoundError):  # Another search swept it before it was locked.
                    self._lock = os.open(path, os.O_RDONLY)
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
                    if path.exists():
                        (path / EXCHANGES).mkdir()
                        break
                    os.close(self._lock)
        self.path = path
        self._numbers = itertools.count()
        self._chores: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._janitor = threading.Thread(target=self._do_chores, name="janitor", daemon=True)
        self._janitor.start()
        self.later(_sweep)

    def folder(self, prefix: str) -> Path:
        """Make a new, empty folder."""
        path = self.path / f"{prefix}{next(self._numbers)}"
        path.mkdir()
        return path

    def later(self, chore: Callable[[], None]) -> None:
        """Do this in the background, after the chores before it."""
        self._chores.put(chore)

    def discard(self, path: Path) -> None:
        self.later(lambda: remove(path))

    def check_space(self) -> None:
        """A run that ended on a full disk says nothing about the tests."""
        disk = os.statvfs(self._lock)
        free = disk.f_bavail * disk.f_frsize
        if (disk.f_blocks and free < _LEAST_FREE) or (disk.f_files and not disk.f_favail):
            raise self._failure("the disk is full")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(str(error)) from error

    def _failure(self, cause: str) -> UsageError:
        return UsageError(
            f"cannot keep the sandbox's files in {self.path}: {cause}."
            " Free some space there, or set TMPDIR to a folder on another disk."
        )

    def close(self) -> None:
        self._chores.put(None)
        self._janitor.join()
        remove(self.path)
        os.close(self._lock)

    def _do_chores(self) -> None:
        while chore := self._chores.get():
            with suppress(OSError):  # What is left goes with the whole folder.
                chore()


def _sweep() -> None:
    for parent in temp_folders():
        for path in parent.glob(f"{PREFIX}*"):
            with suppress(OSError):
                fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    if os.fstat(fd).st_uid == os.geteuid() and not (path / IN_USE).exists():
                        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        remove(path)
                finally:
                    os.close(fd)


def remove(path: str | Path) -> None:
    with suppress(FileNotFoundError):
        (remove_tree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
