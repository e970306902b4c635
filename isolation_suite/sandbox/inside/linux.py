"""The system calls for namespaces, mounts and capabilities, which Python 3.11 lacks."""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct
from socket import AF_INET, SOCK_DGRAM, socket

from isolation_suite.plugin import proc
from isolation_suite.plugin.kernel.libc import AT_FDCWD, call

NEWNS, NEWIPC, NEWUSER, NEWPID, NEWNET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
NOSUID, NODEV, NOEXEC, BIND, REC, PRIVATE = 2, 4, 8, 0x1000, 0x4000, 0x40000
PR_CAPBSET_DROP = 24
CAP_SYS_ADMIN = 21

_AT_RECURSIVE = 0x8000
_SYS_MOUNT_SETATTR = 442
_CAPABILITY_VERSION = 0x20080522
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    call("mount", *paths, flags, options.encode(), about=f"mount {kind or source} on {target}")


def set_read_only(path: str, read_only: bool) -> None:
    """Change a mount and all the mounts beneath it."""
    change = struct.pack("4Q", read_only, not read_only, 0, 0)
    arguments = (AT_FDCWD, os.fsencode(path), _AT_RECURSIVE, change, len(change))
    call("syscall", _SYS_MOUNT_SETATTR, *arguments, about=f"mount_setattr {path}")


def capabilities() -> tuple[int, int]:
    """The effective and the permitted set, as bit masks."""
    data = (ctypes.c_uint32 * 6)()
    call("capget", struct.pack("Ii", _CAPABILITY_VERSION, 0), data)
    return data[0] | data[3] << 32, data[1] | data[4] << 32


def set_capabilities(effective: int, permitted: int) -> None:
    low, high = divmod(effective, 1 << 32)[::-1], divmod(permitted, 1 << 32)[::-1]
    data = struct.pack("6I", low[0], high[0], 0, low[1], high[1], 0)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), data)


def enter_user_namespace() -> None:
    """Gain every capability over new namespaces, under the same user and group id."""
    uid, gid = os.geteuid(), os.getegid()
    call("unshare", NEWUSER, about="creating a user namespace")
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", f"{uid} {uid} 1")
    write("/proc/self/gid_map", f"{gid} {gid} 1")


def enter_private_network() -> None:
    call("unshare", NEWNET, about="creating a network namespace")
    with socket(AF_INET, SOCK_DGRAM) as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in proc.pids():
        children.setdefault(proc.status_of(pid)[1], []).append(pid)
    found = children.pop(os.getpid(), [])
    for member in found:
        found += children.pop(member, [])
    return found


def write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)
