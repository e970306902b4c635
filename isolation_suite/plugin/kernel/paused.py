"""The listener's end of a filter: the paused system calls, what they aim at, and their answers.

This stops accidents. A program that changes its arguments while it is paused can get past it.
"""

from __future__ import annotations

import os
import select
import struct
from fcntl import ioctl
from stat import S_ISLNK

from isolation_suite.plugin.disk import paths, system
from isolation_suite.plugin.kernel.calls import OPENAT2, Call, Effect
from isolation_suite.plugin.kernel.libc import AT_FDCWD, AT_SYMLINK_NOFOLLOW
from isolation_suite.plugin.quietly import suppress

TYPE_CHECKING = False  # pytest waits for the keeper, which loads this, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable

_RECEIVE, _ANSWER, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_GO_ON = _AT_THIS_NUMBER = _WAKE_ON_THIS_CORE = 1
_NOTIFICATION, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_LONGEST_PATH = 4096
LATER = -(1 << 16)
"""In place of a result: another process will answer."""


class Target:
    """The file that a call aims at. `status` is None if there is none yet."""

    __slots__ = ("flags", "mode", "path", "status")

    def __init__(self, path: str, status: os.stat_result | None, flags: int = 0) -> None:
        self.path, self.status, self.flags = path, status, flags
        self.mode = status.st_mode if status else 0


class Paused:
    __slots__ = ("_ticket", "arguments", "listener", "notification", "number", "pid")

    def __init__(self, listener: int, notification: bytes) -> None:
        self.listener, self.notification = listener, notification
        fields = _NOTIFICATION.unpack(notification)
        self._ticket = fields[0]
        self.pid: int = fields[1]
        """The calling thread."""
        self.number: int = fields[3]
        self.arguments: tuple[int, ...] = fields[6:]

    def read(self, start: int, size: int) -> bytes:
        """Raises PermissionError for a process that we may not look into."""
        fd = system.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return system.pread(fd, size, start)
        finally:
            system.close(fd)

    def target(self, call: Call) -> Target:
        """Raises OSError where the call itself would fail to find its way."""
        arguments = self.arguments
        start = 0 if call.path is None else arguments[call.path]
        flags = 0 if call.flags is None else arguments[call.flags]
        if call is OPENAT2:
            flags = struct.unpack("Q", self.read(flags, 8))[0]
        given = self.read(start, _LONGEST_PATH).partition(b"\0")[0] if start else b""
        not_following = os.O_NOFOLLOW if call.effect == Effect.OPEN else AT_SYMLINK_NOFOLLOW
        follows = not given or (call.follows and not flags & not_following)
        target = self.locate(given, follows, AT_FDCWD if call.fd is None else arguments[call.fd])
        target.flags = flags
        return target

    def locate(self, given: bytes, follows: bool, fd: int = AT_FDCWD) -> Target:
        """Where this name leads the caller."""
        path, own = system.fsdecode(given), f"/proc/{self.pid}/"
        if not path.startswith("/"):
            in_folder = (fd - AT_FDCWD) & 0xFFFFFFFF
            path = f"{own}fd/{fd & 0xFFFFFFFF}/{path}" if in_folder else f"{own}cwd/{path}"
        elif path.startswith(("/proc/self/", "/dev/fd/")):
            path = own + path.removeprefix("/proc/self/").removeprefix("/dev/")
        return _located(path.rstrip("/") or "/", follows)

    def give(self, descriptor: int, number: int, flags: int) -> int:
        """Open our descriptor in the caller under this number."""
        request = struct.pack("Q4I", self._ticket, _AT_THIS_NUMBER, descriptor, number, flags)
        ioctl(self.listener, _ADD_DESCRIPTOR, bytearray(request))
        return number

    def answer(self, result: int | None) -> None:
        if result is None:
            reply = _REPLY.pack(self._ticket, 0, 0, _GO_ON)
        else:
            reply = _REPLY.pack(self._ticket, max(result, 0), min(result, 0), 0)
        ioctl(self.listener, _ANSWER, reply)


def serve(listener: int, judge: Callable[[Paused], int | None], until: int | None = None) -> bool:
    """Answer until `until` is readable (True) or no filtered process is left (False).

    `judge` gives the call's result, minus an error number, or None to let the call go on.
    """
    with suppress(OSError):  # From Linux 6.6.
        ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    events = select.poll()
    for fd in (listener, until):
        if fd is not None:
            events.register(fd, select.POLLIN)
    while until not in (ready := dict(events.poll())):
        if not ready[listener] & select.POLLIN:
            return False
        notification = bytearray(_NOTIFICATION.size)
        try:
            ioctl(listener, _RECEIVE, notification)
            paused = Paused(listener, bytes(notification))
            if (result := judge(paused)) != LATER:
                paused.answer(result)
        except FileNotFoundError:  # The caller was killed or interrupted.
            continue
    return True


def _located(path: str, follows: bool) -> Target:
    try:
        status = system.lstat(path)
    except FileNotFoundError:
        folder, _, name = path.rpartition("/")
        return Target(paths.join(_opened(folder or "/", 0).path, name), None)
    if not (follows and S_ISLNK(status.st_mode)):
        return _opened(path, os.O_NOFOLLOW)
    try:
        return _opened(path, 0)
    except FileNotFoundError:  # Writing through a dangling link creates what it points at.
        return Target(paths.realpath(path), None)


def _opened(path: str, flags: int) -> Target:
    fd = system.open(path, os.O_PATH | flags)
    try:
        return Target(system.readlink(f"/proc/self/fd/{fd}"), system.fstat(fd))
    finally:
        system.close(fd)
