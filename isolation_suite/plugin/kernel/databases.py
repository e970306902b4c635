"""Lets SQLite read a canonical database, in any program.

SQLite opens a database for writing even to read it, and a reader in WAL mode makes and removes
two files beside it. So the keeper opens these for it, under descriptor numbers whose writes the
filter pauses, and judges the writes.
"""

from __future__ import annotations

import errno
import os

from isolation_suite.plugin import proc
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.kernel.calls import THROUGH_DESCRIPTORS, WATCHED, Call, Effect
from isolation_suite.plugin.kernel.paused import Paused, Target
from isolation_suite.plugin.quietly import suppress

_MAGIC, _WAL_VERSIONS = b"SQLite format 3\0", b"\2\2"
_WAY_OF_OPENING = os.O_RDWR | os.O_NOFOLLOW
_MOST_OPEN = 900
_REFUSED = -errno.EACCES
"""Refused an opening, SQLite goes on with one for reading only."""


class Write(Exception):
    """No reader would make this call."""


def answer_reader(paused: Paused, call: Call, target: Target) -> int | None:
    """The answer to a call that a reader of a database makes. Raises `Write` for any other."""
    database, _, side = target.path.rpartition("-")
    if side not in ("wal", "shm", "journal"):
        database, side = target.path, ""
    header = _header(database)
    if header is None or not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise Write
    if call.effect == Effect.OPEN:
        way = target.flags & (_WAY_OF_OPENING | os.O_TRUNC | os.O_APPEND)
        if way != _WAY_OF_OPENING or (side == "journal" and target.flags & os.O_CREAT):
            raise Write
        # Without O_CREAT a journal is opened to undo a dead writer's work. That is not our job.
        return None if side == "shm" else _REFUSED if side == "journal" else _open(paused, target)
    if database not in proc.open_files(paused.pid) or header[18:20] != _WAL_VERSIONS:
        raise Write
    empty = not (target.status and target.status.st_size)
    if side == "shm" or (side == "wal" and empty and call not in THROUGH_DESCRIPTORS):
        return None
    # The last connection to close would move the log into the database, and then remove the log.
    moves_log = not side and call in THROUGH_DESCRIPTORS
    if moves_log or (side == "wal" and (call.effect == Effect.REMOVE or _is_fchown(call))):
        return _REFUSED
    raise Write


def _is_fchown(call: Call) -> bool:
    """As root, SQLite hands each side file that it opens to the database's owner."""
    return call.path is None and call not in THROUGH_DESCRIPTORS


def _header(path: str) -> bytes | None:
    with suppress(OSError):
        fd = system.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return system.read(fd, 20)
        finally:
            system.close(fd)
    return None


def _open(paused: Paused, target: Target) -> int:
    try:
        used = set(map(int, system.listdir(f"/proc/{paused.pid}/fd")))
        free = next((number for number in WATCHED if number not in used), None)
        same_user = system.stat(f"/proc/{paused.pid}").st_uid == system.geteuid()
        # With nearly that many open, another of its threads could take the number meanwhile.
        if free is None or len(used) > _MOST_OPEN or not same_user:
            return _REFUSED
        fd = system.open(target.path, target.flags & (_WAY_OF_OPENING | os.O_CREAT), 0o644)
        try:
            return paused.give(fd, free, target.flags & os.O_CLOEXEC)
        finally:
            system.close(fd)
    except OSError:
        return _REFUSED
