"""What `/proc` says of processes and sockets, read past pyfakefs. All is empty without it."""

from __future__ import annotations

import sys
import time

from isolation_suite.plugin import disk
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.quietly import suppress

TYPE_CHECKING = False  # pytest waits for the keeper, which loads this, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

LISTENING = "0A"
"""The state of a TCP socket, in the fourth column of its table."""
_CLOCK: list[Any] = [getattr(time, "clock_gettime_ns", None)]  # Out of freezegun's sight.


def read(name: str) -> str:
    """Empty too if the process has ended, or is another user's."""
    with suppress(OSError):
        return system.fsdecode(disk.read(f"/proc/{name}"))
    return ""


def pids() -> list[int]:
    with suppress(OSError):
        return [int(name) for name in system.listdir("/proc") if name.isdigit()]
    return []


def status_of(pid: int) -> tuple[str, int]:
    """Its state's letter, and its parent or 0."""
    fields = _stat(pid)
    return (fields[0], int(fields[1])) if fields else ("", 0)


def started(pid: int) -> int:
    """When, in the ticks of `now`. 0 if it is gone."""
    return int(fields[19]) if (fields := _stat(pid)) else 0


def now() -> int:
    return int(_CLOCK[0](time.CLOCK_BOOTTIME) * system.sysconf("SC_CLK_TCK") // 10**9)


def _stat(pid: int) -> list[str]:
    return read(f"{pid}/stat").rpartition(")")[2].split()


def field(pid: int, name: str) -> str:
    return read(f"{pid}/status").partition(f"\n{name}:")[2].partition("\n")[0].strip()


def group_of(thread: int) -> int:
    """The process that this thread belongs to."""
    return int(field(thread, "Tgid") or thread)


def family(pid: int) -> list[int]:
    """This process, or this thread's, and then its ancestors."""
    found = [group_of(pid)]
    while parent := status_of(found[-1])[1]:
        found.append(parent)
    return found


def variable(pid: int, name: str) -> str | None:
    """As it was when the program started."""
    _, found, rest = f"\0{read(f'{pid}/environ')}".partition(f"\0{name}=")
    return rest.partition("\0")[0] if found else None


def open_files(pid: int) -> dict[str, str]:
    """The descriptor of each."""
    found = {}
    with suppress(OSError):
        for descriptor in system.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                found[system.readlink(f"/proc/{pid}/fd/{descriptor}")] = descriptor
    return found


def table(name: str) -> Iterator[list[str]]:
    """The rows of one of the kernel's socket tables, for this process's network."""
    return (line.split() for line in read(f"net/{name}").split("\n")[1:] if line)


def bound_sockets(port: int, *protocols: str) -> set[str]:
    """Those that listen on this port, as `open_files` names them."""
    return {
        f"socket:[{row[9]}]"
        for protocol in protocols
        for row in (*table(protocol), *table(f"{protocol}6"))
        if row[1].endswith(f":{port:04X}") and (row[3] == LISTENING or protocol == "udp")
    }


def _thread_count() -> int:
    if sys.platform == "linux":
        return len(system.listdir("/proc/self/task"))
    import ctypes

    # macOS: `pti_threadnum` in `proc_taskinfo`.
    info = (ctypes.c_int32 * 24)()
    ctypes.CDLL(None).proc_pidinfo(
        system.getpid(), 4, ctypes.c_uint64(0), info, ctypes.sizeof(info)
    )
    return int(info[21])


def threads_survive_fork() -> bool:
    """A library that is ready for forks, such as OpenBLAS, stops its threads at the first one."""
    if _thread_count() == 1:
        return False
    import warnings

    with warnings.catch_warnings(action="ignore"):
        pid = system.fork()
    if not pid:
        system._exit(0)
    with suppress(ChildProcessError):
        system.waitpid(pid, 0)
    return _thread_count() != 1
