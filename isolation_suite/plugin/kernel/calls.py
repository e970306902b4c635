"""The system calls that change files."""

from __future__ import annotations

import os
import stat

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Effect:
    """What a system call does to a path. No enum, as pytest waits while the keeper imports this."""

    CHANGE, REMOVE, MOVE, CREATE, REPLACE, OPEN = range(6)


class Call:
    """A system call on a file: its numbers, and which of its arguments say what."""

    def __init__(
        self,
        x86_64: int,
        aarch64: int | None,
        effect: int = Effect.CHANGE,
        *,
        fd: int | None = None,
        path: int | None = None,
        flags: int | None = None,
        follows: bool | None = None,
    ) -> None:
        self.numbers = {"x86_64": x86_64, "aarch64": aarch64}
        self.effect, self.fd, self.path, self.flags = effect, fd, path, flags
        self.follows = effect in (Effect.CHANGE, Effect.OPEN) if follows is None else follows


METADATA = (
    Call(76, 45, path=0),  # truncate
    Call(90, None, path=0),  # chmod
    Call(91, 52, fd=0),  # fchmod
    Call(92, None, path=0),  # chown
    Call(93, 55, fd=0),  # fchown
    Call(94, None, path=0, follows=False),  # lchown
    Call(132, None, path=0),  # utime
    Call(188, 5, path=0),  # setxattr
    Call(189, 6, path=0, follows=False),  # lsetxattr
    Call(190, 7, fd=0),  # fsetxattr
    Call(197, 14, path=0),  # removexattr
    Call(198, 15, path=0, follows=False),  # lremovexattr
    Call(199, 16, fd=0),  # fremovexattr
    Call(235, None, path=0),  # utimes
    Call(260, 54, fd=0, path=1, flags=4),  # fchownat
    Call(261, None, fd=0, path=1),  # futimesat
    Call(268, 53, fd=0, path=1),  # fchmodat
    Call(280, 88, fd=0, path=1, flags=3),  # utimensat
    Call(452, 452, fd=0, path=1, flags=3),  # fchmodat2
    Call(463, 463, fd=0, path=1, flags=2),  # setxattrat
    Call(466, 466, fd=0, path=1, flags=2),  # removexattrat
)
"""Landlock lets these through."""

OPENAT2 = Call(437, 437, Effect.OPEN, fd=0, path=1, flags=2)
"""Its argument is the address of the flags."""
CONTENT = (
    Call(257, 56, Effect.OPEN, fd=0, path=1, flags=2),  # openat
    Call(2, None, Effect.OPEN, path=0, flags=1),  # open
    OPENAT2,
    Call(85, None, Effect.REPLACE, path=0, follows=True),  # creat
    Call(84, None, Effect.REMOVE, path=0),  # rmdir
    Call(87, None, Effect.REMOVE, path=0),  # unlink
    Call(263, 35, Effect.REMOVE, fd=0, path=1),  # unlinkat
    Call(83, None, Effect.CREATE, path=0),  # mkdir
    Call(258, 34, Effect.CREATE, fd=0, path=1),  # mkdirat
    Call(133, None, Effect.CREATE, path=0),  # mknod
    Call(259, 33, Effect.CREATE, fd=0, path=1),  # mknodat
    Call(86, None, Effect.CREATE, path=1),  # link
    Call(265, 37, Effect.CREATE, fd=2, path=3),  # linkat
    Call(88, None, Effect.CREATE, path=1),  # symlink
    Call(266, 36, Effect.CREATE, fd=1, path=2),  # symlinkat
    Call(82, None, Effect.MOVE, path=0),  # rename
    Call(82, None, Effect.REPLACE, path=1),
    Call(264, 38, Effect.MOVE, fd=0, path=1),  # renameat
    Call(264, 38, Effect.REPLACE, fd=2, path=3),
    Call(316, 276, Effect.MOVE, fd=0, path=1),  # renameat2
    Call(316, 276, Effect.REPLACE, fd=2, path=3),
)

LINKED = (Call(86, None, path=0, follows=False), Call(265, 37, fd=0, path=1, follows=False))
"""The file that gets another name."""

WATCHED = range(960, 1024)
"""The descriptors whose writes are paused: below the usual limit, and above what most use."""
THROUGH_DESCRIPTORS = (
    Call(1, 64, fd=0),  # write
    Call(18, 68, fd=0),  # pwrite64
    Call(20, 66, fd=0),  # writev
    Call(296, 70, fd=0),  # pwritev
    Call(77, 46, fd=0),  # ftruncate
    Call(285, 47, fd=0),  # fallocate
)


def would_write(effect: int, mode: int, flags: int) -> bool | None:
    """For a path of this mode, 0 if missing. None: it is opened to read and perhaps to write."""
    if effect == Effect.OPEN:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        if not (stat.S_ISREG(mode) and not exclusive if mode else flags & os.O_CREAT):
            return False
        if flags & os.O_RDWR and not flags & os.O_TRUNC:
            return None
        return bool(flags & (os.O_WRONLY | os.O_TRUNC)) or not mode
    return effect == Effect.REPLACE or bool(mode) != (effect == Effect.CREATE)
