"""Lets a process that was given none of our variables find its run, among its ancestors.

Each pytest process keeps the variables in a file in memory, which `/proc` shows to its family.
"""

from __future__ import annotations

import marshal
import os
import sys
from contextlib import suppress

from isolation_suite.plugin import run
from isolation_suite.plugin.disk import system

_NAME = "isolation-suite-run"
_MARSHAL_VERSION = 4
_published: list[tuple[int, os.stat_result]] = []


def publish() -> None:
    """Call whenever the variables have changed, and in a fork that goes on as pytest."""
    with suppress(OSError):
        while _published:
            descriptor, status = _published.pop()
            if system.fstat(descriptor)[:3] == status[:3]:  # A test may have closed it.
                system.close(descriptor)
    if run.sessions and sys.platform == "linux":
        with suppress(OSError):
            descriptor = _memory_file()
            system.write(descriptor, marshal.dumps(run.variables, _MARSHAL_VERSION))
            _published.append((descriptor, system.fstat(descriptor)))


def find_run() -> bool:
    """Join the run of the nearest pytest above this process, if there is one."""
    from isolation_suite.plugin import proc

    for pid in proc.family(system.getpid()):
        if descriptor := proc.open_files(pid).get(f"/memfd:{_NAME} (deleted)"):
            with suppress(EOFError, ValueError):
                content = system.fsencode(proc.read(f"{pid}/fd/{descriptor}"))
                run.variables.update(marshal.loads(content))
                run.variables.pop(run.OWNER_VARIABLE, None)
                run.inherit()
            break
        if proc.variable(pid, run.RUN_VARIABLE) == "":
            break
    return bool(run.parents)


def _memory_file() -> int:
    if hasattr(system, "memfd_create"):
        return system.memfd_create(_NAME)
    from isolation_suite.plugin.kernel import libc

    return libc.call("memfd_create", _NAME.encode(), 1)  # Closed on exec.
