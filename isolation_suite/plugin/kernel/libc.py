"""The C library, for what Python does not offer on every build."""

from __future__ import annotations

import os
import struct

TYPE_CHECKING = False  # pytest waits for the keeper, which loads this, and `typing` is slow.
if TYPE_CHECKING:
    from typing import Any

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38

_PIDFD_OPEN = 434
_STATX_BTIME, _STATX_BTIME_OFFSET = 0x800, 80
_loaded: list[Any] = []


def load() -> Any:
    """Not on import, as the keeper never needs it and pytest waits for the keeper."""
    import ctypes

    if not _loaded:
        _loaded.append(ctypes.CDLL(None, use_errno=True))
    return _loaded[0]


def call(name: str, *args: object, about: str = "") -> int:
    """Call the C library, passing integers at full width. Failure raises OSError."""
    import ctypes

    wide = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(load(), name)(*wide)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{about or name}: {os.strerror(code)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def pidfd_open(pid: int) -> int:
    """A Python that was built against old kernel headers has no `os.pidfd_open`."""
    return call("syscall", _PIDFD_OPEN, pid, 0, about="pidfd_open")


def birth_time(path: str) -> int | None:
    """When the inode was made, in nanoseconds, if the file system knows."""
    import ctypes

    data = ctypes.create_string_buffer(256)
    call("statx", AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, _STATX_BTIME, data)
    if not struct.unpack_from("I", data)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", data, _STATX_BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds)


def exit_at_the_end(status: int) -> None:
    """Replace the exit status, once the interpreter has shut down as usual."""
    call("__cxa_atexit", load()._exit, status, None)
