"""The real file system, out of reach of pyfakefs and of tests that patch `os` or `os.path`."""

from __future__ import annotations

import os
import sys
from stat import S_ISLNK

from isolation_suite.plugin.quietly import suppress

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    import os as system
    import os.path as paths
else:
    # Private copies that are not in `sys.modules`, which is where patchers look.
    _native, _flavour = ("nt", "ntpath") if sys.platform == "win32" else ("posix", "posixpath")
    system = type(sys)("system")
    vars(system).update(vars(os), **vars(sys.modules[_native]))
    paths = type(sys)(_flavour)
    paths.__spec__ = sys.modules[_flavour].__spec__
    paths.__spec__.loader.exec_module(paths)
    paths.os = system
    # pyfakefs replaces any global that holds a module with a name that it knows.
    system.__name__, paths.__name__ = "real system", "real paths"

__all__ = ["paths", "system"]

SEP = os.sep
IGNORES_CASE = sys.platform in ("darwin", "win32")


def real(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> str:
    return paths.realpath(system.fsdecode(path))


def unfollowed(path: str) -> str:
    """The real place of the name itself, even if it is a symlink."""
    folder, name = paths.split(path.rstrip(SEP) or path)
    return real(path) if name in ("", ".", "..") else paths.join(real(folder), name)


def within(path: str, folder: str) -> bool:
    """Whether one real path is the other or lies beneath it."""
    if IGNORES_CASE:
        path, folder = path.lower(), folder.lower()
    return path.startswith(folder) and (path + SEP).startswith(folder.rstrip(SEP) + SEP)


def mode_of(path: str) -> int:
    """The `st_mode` of the name itself, or 0 if there is nothing."""
    try:
        return system.lstat(path).st_mode
    except (OSError, ValueError):
        return 0


def is_link(path: str) -> bool:
    """Quick for a path that does not exist, as it raises nothing."""
    return system.access(path, 0, follow_symlinks=False) and S_ISLNK(mode_of(path))


def of_descriptor(descriptor: int) -> str | None:
    try:
        if sys.platform == "darwin":
            import fcntl

            path = system.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)))
        else:
            path = system.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return None
    return path.rstrip("\0") if path.startswith(SEP) else None


def make_folder(path: str) -> str:
    """Create it and its parents, for this user only."""
    if not mode_of(path):
        make_folder(paths.dirname(path))
        with suppress(FileExistsError):
            system.mkdir(path, 0o700)
    return path


def read(path: str) -> bytes:
    descriptor = system.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        return b"".join(iter(lambda: system.read(descriptor, 1 << 16), b""))
    finally:
        system.close(descriptor)
