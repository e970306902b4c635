"""The inside of the copy sandbox: move each job to its copy, and have the kernel keep it there."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from isolation_suite.plugin.kernel import libc
from isolation_suite.sandbox.copy import landlock
from isolation_suite.sandbox.copy.attempts import AttemptLog
from isolation_suite.sandbox.copy.gate import Gate
from isolation_suite.sandbox.inside import linux, relocation
from isolation_suite.sandbox.inside.switch import Switch
from isolation_suite.sandbox.inside.wire import Spawn

_LINUX = sys.platform == "linux"


class Plan(NamedTuple):
    copies: str
    shared: list[str]
    """The other folders that jobs may write to."""
    landlock: bool
    network: bool
    attempts: str
    """The log of refused writes to `real_folders`."""
    real_folders: list[str]
    switching: Any


class View(NamedTuple):
    folder: str
    """What the job may write to. It holds the others."""
    root: str
    copied: list[str]
    home: str
    temp: str
    xdg_directories: dict[str, str]


class Restriction:
    def __init__(self) -> None:
        self.privileged = _LINUX and _may_have_private_network()
        self._gate: Gate | None = None
        self._moved = False

    def configure(self, plan: Any) -> None:
        self._plan = plan = Plan(*plan)
        self._private_network = self.privileged and not plan.network
        self._switch = Switch.of(plan.switching, plan.network)
        if plan.landlock:
            landlock.check()
            libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
            log = AttemptLog(plan.attempts, plan.real_folders)
            writable = [plan.copies, *plan.shared]
            self._gate = Gate(writable, log, self._switch, plan.network, self._private_network)

    def fork(self) -> int:
        return os.fork()

    def attend(self, supervisor: int) -> None:
        if self._gate is not None:
            self._gate.keep(supervisor)

    def prepare(self, request: Spawn) -> None:
        for each in (self._gate, self._switch):
            if each:
                each.close()
        self._gate = self._switch = None
        if _LINUX:
            libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
        if self._private_network:
            linux.enter_private_network()

    def enter(self, request: Spawn, cwd: str) -> None:
        view = View(*request.view) if request.view else None
        if self._plan.landlock:
            landlock.restrict([view.folder if view else self._plan.copies, *self._plan.shared])
        if view is not None:
            names = list(request.env if self._moved else os.environ)
            if not self._moved:
                _move_to(view)
                os.environ.update(request.env)
                self._moved = True
                cwd = view.root + cwd
            for name in names:
                value = os.environ.get(name, "")
                if value.startswith("/") and name != relocation.VARIABLE:
                    parts = value.split(os.pathsep)
                    os.environ[name] = os.pathsep.join(map(relocation.relocated, parts))
            if request.argv:
                request.argv[1:] = map(relocation.relocated, request.argv[1:])
        os.chdir(cwd)

    def files(self) -> list[os.stat_result]:
        return []

    def end_all(self, job: int) -> None:
        # As a subreaper we inherit what a dying process has just started, and are called again.
        for pid in linux.descendants() if _LINUX else (-job, job):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def _may_have_private_network() -> bool:
    if not linux.capabilities()[0] >> linux.CAP_SYS_ADMIN & 1:
        return False
    if pid := os.fork():  # A container may refuse even so.
        return os.waitpid(pid, 0)[1] == 0
    try:
        linux.enter_private_network()
        os._exit(0)
    finally:
        os._exit(1)


def _move_to(view: View) -> None:
    site = sys.modules.get("site")
    if site is not None and site.ENABLE_USER_SITE:  # It would be looked for in the scratch HOME.
        os.environ["PYTHONUSERBASE"] = site.getuserbase()
    for name in ("XDG_RUNTIME_DIR", "TEMP", "TMP"):
        if name in os.environ:
            del os.environ[name]
    os.environ[relocation.VARIABLE] = "\n".join([view.root, *view.copied])
    os.environ.update({name: view.root + path for name, path in view.xdg_directories.items()})
    os.environ.update(HOME=view.home, TMPDIR=view.temp)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None
    relocation.relocate_imports()
