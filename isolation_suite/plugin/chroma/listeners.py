"""Who serves a loopback port, and from which folders, by `/proc`. Without it, nobody is known."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass

from isolation_suite.plugin import context, proc
from isolation_suite.plugin.run import RUN_VARIABLE

POLL_SECONDS = 0.05
MOST_POLLS, QUIET_POLLS = 600, 30
OWN_SERVER = "isolation_suite.plugin.chroma.serve"


@dataclass(frozen=True)
class Listener:
    is_suites: bool
    stores: tuple[str, ...]
    """The folders of the stores that it has open. None, for a tunnel or a proxy."""


def at(port: int) -> Listener | None:
    sockets = proc.bound_sockets(port, "tcp")
    for pid in reversed(proc.pids()) if sockets else ():
        if not sockets.isdisjoint(files := proc.open_files(pid)):
            stores = (os.path.dirname(file) for file in files if file.endswith("/chroma.sqlite3"))
            return Listener(_is_suites(pid), tuple(stores))
    return None


def soon_at(port: int) -> Listener | None:
    """Waits while a process of the suite that could become the listener is busy starting."""
    quiet = 0
    for _ in range(MOST_POLLS):
        if proc.bound_sockets(port, "tcp"):
            break
        states = [proc.status_of(pid)[0] for pid in proc.pids() if _may_listen_soon(pid)]
        quiet = 0 if {"R", "D"} & {*states} else quiet + 1
        if not {*states} - {"Z", ""} or quiet > QUIET_POLLS:
            break
        threading.Event().wait(POLL_SECONDS)
    return at(port)


def _is_suites(pid: int) -> bool:
    """It is of this process's family, or has the run's variables, which a daemon keeps."""
    root = context.current_run().root
    return os.getpid() in proc.family(pid) or root in (proc.variable(pid, RUN_VARIABLE) or "")


def _may_listen_soon(pid: int) -> bool:
    command = proc.read(f"{pid}/cmdline").split("\0")
    if pid == os.getpid() or OWN_SERVER in command:
        return False
    is_chroma_run = "run" in command and any(os.path.basename(w) == "chroma" for w in command)
    return _is_suites(pid) if is_chroma_run else os.getpid() in proc.family(pid)
