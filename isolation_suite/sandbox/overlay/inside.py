"""The inside of the overlay sandbox: namespaces, mounts and capabilities.

The originals and the layers are mounted in a stash that each job's view covers up. A descriptor
still leads there, and `unshare` carries the working folder over to the new namespace, so mounts
name their sources relative to it. No path of the user's is ever part of a mount option.
"""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from typing import Any, NamedTuple

from isolation_suite.plugin.kernel import libc
from isolation_suite.plugin.kernel.paused import LATER, serve
from isolation_suite.plugin.kernel.seccomp import Filter
from isolation_suite.sandbox.inside import linux
from isolation_suite.sandbox.inside.switch import Switch
from isolation_suite.sandbox.inside.wire import Spawn

SCRATCH, PRIVATE = "scratch", "private"
"""Folders of the stash: the scratch folder, and the overlay that holds all private folders."""

# Loading modules, raw I/O, mounting, rebooting and setting the clock: not even root's tests may.
_WITHHELD = (16, 17, linux.CAP_SYS_ADMIN, 22, 25)


class Plan(NamedTuple):
    scratch: str
    stash: str
    originals: list[tuple[str, str, bool]]
    """(name in the stash, real path, whether the mounts beneath it come too)"""
    sockets: list[str]
    network: bool
    switching: Any


class Namespaces:
    def __init__(self) -> None:
        own = linux.capabilities()[0]
        self.privileged = bool(own >> linux.CAP_SYS_ADMIN & 1)
        if not self.privileged:
            linux.enter_user_namespace()
        self._permitted = linux.capabilities()[1]
        self._effective = own & ~sum(1 << capability for capability in _WITHHELD)

    def configure(self, plan: Any) -> None:
        self._plan = plan = Plan(*plan)
        libc.call("unshare", linux.NEWNS, about="creating a mount namespace")
        linux.mount("none", "/", flags=linux.REC | linux.PRIVATE)
        for path in plan.sockets:
            with suppress(FileNotFoundError, PermissionError):  # Then no test reaches it either.
                linux.mount(os.devnull, path, flags=linux.BIND)
        linux.mount("tmpfs", plan.stash, "tmpfs")
        os.chdir(plan.stash)
        os.mkdir(PRIVATE)
        for name, path, recursive in [(SCRATCH, plan.scratch, False), *plan.originals]:
            if os.path.isdir(path):
                os.mkdir(name)
            else:
                os.mknod(name)
            linux.mount(path, name, flags=linux.BIND | (linux.REC if recursive else 0))
        linux.set_read_only("/", True)
        linux.set_read_only(SCRATCH, False)
        self._stash = os.open(".", os.O_PATH)
        # Without this, root would get them back at its next exec.
        for capability in _WITHHELD:
            libc.prctl(linux.PR_CAPBSET_DROP, capability)
        self._outermost = True
        self._switch = Switch.of(plan.switching, plan.network)
        self._listener: int | None = None
        if self._switch:
            with suppress(OSError):  # Linux allows one such filter. No server then answers.
                self._switch.add_rules(rules := Filter(()))
                self._listener = rules.install()
                self._switch.announce()

    def fork(self) -> int:
        linux.set_capabilities(self._permitted, self._permitted)
        if self._outermost:  # It forks only once, and may not be allowed back.
            self._outermost = False
            libc.call("unshare", linux.NEWPID, about="creating a pid namespace")
            return os.fork()
        own = os.open("/proc/self/ns/pid", os.O_RDONLY)
        pid = -1
        try:
            libc.call("unshare", linux.NEWPID, about="creating a pid namespace")
            pid = os.fork()
        finally:
            if pid:
                libc.call("setns", own, linux.NEWPID)
            os.close(own)
        return pid

    def attend(self, supervisor: int) -> None:
        if (switch := self._switch) and self._listener is not None:
            until = libc.pidfd_open(supervisor)
            serve(self._listener, lambda paused: LATER if switch.takes(paused) else None, until)

    def prepare(self, request: Spawn) -> None:
        if self._switch:
            self._switch.close()
        if self._listener is not None:
            os.close(self._listener)
        self._switch = self._listener = None
        os.fchdir(self._stash)
        libc.call("unshare", linux.NEWNS | linux.NEWIPC, about="creating a mount namespace")
        os.close(self._stash)
        self._stash = os.open(".", os.O_PATH)
        linux.mount("proc", "/proc", "proc", linux.NOSUID | linux.NODEV | linux.NOEXEC)
        for source, target, options in request.view:
            if options:
                linux.mount(source, target, "overlay", options=options)
                continue
            if target == request.exchange:
                os.makedirs(target, exist_ok=True)
            linux.mount(source, target, flags=linux.BIND | linux.REC)
        if not self._plan.network:
            linux.enter_private_network()
        try:
            linux.write("/proc/sys/kernel/ns_last_pid", str(request.pid))
        except OSError:  # A kernel without checkpoint support: use some ids up instead.
            for _ in range(request.pid % 17):
                os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ""], {}), 0)

    def enter(self, request: Spawn, cwd: str) -> None:
        # They stay permitted, so that the job can mount for its own forks if it is held.
        linux.set_capabilities(self._effective, self._permitted)
        os.chdir(cwd)

    def files(self) -> list[os.stat_result]:
        return [os.fstat(self._stash)]

    def end_all(self, job: int) -> None:
        if os.getpid() == 1:  # Only there does -1 mean the job's own processes.
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
