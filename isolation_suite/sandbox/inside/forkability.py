"""Whether a fork of this process would behave as the process itself, and what it must be given."""

from __future__ import annotations

import _thread
import fcntl
import os
import random
import stat
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from isolation_suite.plugin import proc

_LINUX = sys.platform == "linux"
_GREEN_THREADS = ("gevent.monkey", "eventlet.patcher")
_WORDS = 624
"""The size of the Mersenne Twister's state. It is rewritten each time that many have been drawn."""
_MOST_TWISTS = 500
_LARGEST_UNLINKED = 1 << 24

Descriptors = Mapping[int, os.stat_result]


def descriptors() -> Descriptors:
    found = {}
    for fd in map(int, os.listdir("/proc/self/fd" if _LINUX else "/dev/fd")):
        with suppress(OSError):  # The listing's own descriptor.
            found[fd] = os.fstat(fd)
    return found


def can_fork(opened: Descriptors, known: Collection[os.stat_result]) -> bool:
    """`known` are the files that the job was started with."""
    return (
        sys.modules.keys().isdisjoint(_GREEN_THREADS)
        and _thread._count() == 0
        and len(sys._current_frames()) == 1
        and all(_harmless(status, known) for status in opened.values())
        and not _shares_memory()
        and not _has_children()
        and not proc.threads_survive_fork()
    )


def _harmless(status: os.stat_result, known: Collection[os.stat_result]) -> bool:
    return (
        any(os.path.samestat(status, other) for other in known)
        or stat.S_ISCHR(status.st_mode)
        or (_unlinked(status) and status.st_size <= _LARGEST_UNLINKED)
    )


def _unlinked(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 0


def _shares_memory() -> bool:
    """Forks would write to each other through a `multiprocessing` lock or a shared `mmap`."""
    if not _LINUX:
        return False
    with open("/proc/self/maps", "rb") as maps:
        return b" rw-s " in maps.read()


def _has_children() -> bool:
    try:
        if _LINUX:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        else:
            os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def separate(opened: Descriptors, old_output: os.stat_result, output: int, folder: str) -> None:
    """In a fork: print to `output`, and stop sharing unlinked files with the other forks."""
    copies: dict[tuple[int, int], int] = {}
    for fd, status in opened.items():
        if os.path.samestat(status, old_output):
            os.dup2(output, fd, os.get_inheritable(fd))
        elif _unlinked(status):
            key = status.st_dev, status.st_ino
            if key not in copies:
                copies[key] = _copy_unlinked(fd, status.st_size, os.path.join(folder, ".unlinked"))
            os.dup2(copies[key], fd, os.get_inheritable(fd))
    for fd in copies.values():
        os.close(fd)


def _copy_unlinked(fd: int, size: int, path: str) -> int:
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    copy = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | flags & os.O_APPEND, 0o600)
    os.unlink(path)
    if size and flags & os.O_ACCMODE != os.O_WRONLY:
        os.write(copy, os.pread(fd, size, 0))
    os.lseek(copy, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def was_seeded(start: tuple[Any, ...], now: tuple[Any, ...]) -> bool:
    """Whether `random` came from one state to the other by something else than drawing numbers."""
    replay = random.Random(0)
    replay.setstate(start)
    words = now[1][:_WORDS]
    for _ in range(_MOST_TWISTS):
        if replay.getstate()[1][:_WORDS] == words:
            return False
        replay.getrandbits(32 * _WORDS)
    return True
