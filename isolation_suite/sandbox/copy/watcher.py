"""Which folders of a large tree have changed, from inotify, so that the rest need not be read."""

from __future__ import annotations

import os
import struct
import sys
from contextlib import suppress

from isolation_suite.plugin.kernel import libc

# Modify, attributes, close after write, the two halves of a move, create, delete, and delete self.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400
_OVERFLOW, _IGNORED = 0x4000, 0x8000
_EVENT = struct.Struct("iIII")


class Watcher:
    """Gives up, for good, where the system has no inotify or no watches left."""

    def __init__(self, wanted: bool) -> None:
        self._fd: int | None = None
        self._folders: dict[int, str] = {}
        if wanted and sys.platform == "linux":
            with suppress(OSError):
                self._fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, path: str, name: str) -> None:
        if self._fd is not None:
            try:
                number = libc.call("inotify_add_watch", self._fd, os.fsencode(path), _CHANGES)
            except OSError:
                self.close()
            else:
                self._folders[number] = name

    def changed(self) -> set[str] | None:
        """The folders whose entries have changed since the last call. None means any of them."""
        if self._fd is None:
            return None
        names, complete = set(), True
        with suppress(BlockingIOError):
            while data := os.read(self._fd, 1 << 16):
                offset = 0
                while offset < len(data):
                    number, mask, _, size = _EVENT.unpack_from(data, offset)
                    offset += _EVENT.size + size
                    complete &= not mask & _OVERFLOW
                    if number in self._folders:
                        names.add(self._folders[number])
                        if mask & _IGNORED:
                            del self._folders[number]
        return names if complete else None

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
