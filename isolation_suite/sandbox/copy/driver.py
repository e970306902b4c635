"""The copy sandbox: each job works on a scratch copy, and the kernel refuses writes elsewhere."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from isolation_suite.model.files import FileChange, FileEffect
from isolation_suite.sandbox.copy.attempts import Attempts
from isolation_suite.sandbox.copy.blueprint import ROOT, TEMP, Blueprint
from isolation_suite.sandbox.copy.inside import Plan, View
from isolation_suite.sandbox.copy.tree import State, Tree
from isolation_suite.sandbox.environment import home, mirror_package, within
from isolation_suite.sandbox.forking import ForkingSandbox
from isolation_suite.sandbox.inside import relocation, wire
from isolation_suite.sandbox.inside.temp import temp_folders
from isolation_suite.sandbox.interface import Busy, Site
from isolation_suite.sandbox.process import Files
from isolation_suite.sandbox.scratch import EXCHANGES, Scratch
from isolation_suite.sandbox.versions import difference, is_cache, is_run_root, version

_PATIENCE = 0.2
"""Seconds that a fork waits for its copy: about what starting afresh would cost."""

_SEATBELT = """
(version 1)
(allow default)
(deny file-write*)
(allow file-write*
    (subpath (param "COPIES")) (subpath (param "EXCHANGES")) (subpath (param "LIBRARY"))
    (regex #"^/dev/(null|zero|u?random|tty.*|ptmx|fd/.*|dtracehelper)$"))
"""
_SEATBELT_OFFLINE = """
(deny network-outbound)
(allow network-outbound (remote ip "localhost:*") (subpath (param "COPIES")))
"""


class CopySandbox(ForkingSandbox):
    name = "copy"
    confiner = "isolation_suite.sandbox.copy.inside:Restriction"

    def __init__(self, site: Site) -> None:
        self._canonical = [path.resolve() for path in (site.project, *site.protect)]
        super().__init__(site, Scratch(p for p in temp_folders() if not within(p, self._canonical)))
        self.temp = str(temp_folders()[0])
        self._folder = self.scratch.path / "c"
        self.attempts = Attempts(str(self.scratch.path / "attempts"))
        self._copies: list[_Copy] = []
        self.pool_lock = threading.Lock()

    @cached_property
    def blueprint(self) -> Blueprint:
        return Blueprint(self.site)

    def install(self) -> None:
        self._folder.mkdir()
        Path(self.attempts.path).touch()
        mirror_package(self.library)
        (self.library / "sitecustomize.py").symlink_to(relocation.__file__)

    def launcher(self) -> list[str]:
        if sys.platform != "darwin" or not self.confines:
            return []
        profile = _SEATBELT + ("" if self.site.network else _SEATBELT_OFFLINE)
        return [
            *("/usr/bin/sandbox-exec", "-p", profile, "-D", f"COPIES={self._folder}"),
            *("-D", f"EXCHANGES={self.scratch.path / EXCHANGES}", "-D", f"LIBRARY={self.library}"),
        ]

    def plan(self, interpreter: wire.Interpreter) -> Any:
        self.shares_ports = self.site.network or not interpreter.privileged
        shared = [str(self.scratch.path / EXCHANGES), str(self.library)]
        # `multiprocessing` keeps its locks there.
        memory = Path("/dev/shm").resolve()
        if not any(within(path, [memory]) for path in (*self._canonical, self.scratch.path)):
            shared.append(str(memory))
        landlock = self.confines and sys.platform != "darwin"
        real = [str(path) for path in (*self._canonical, home()) if path]
        network, attempts = self.site.network, self.attempts.path
        return tuple(
            Plan(str(self._folder), shared, landlock, network, attempts, real, self.switching())
        )

    def zygote_files(self) -> None:
        return None

    def fresh_files(self) -> Files:
        with self.pool_lock:
            copy = next((copy for copy in self._copies if not copy.users), None)
            if copy is None:
                path = self._folder / str(len(self._copies))
                path.mkdir()
                copy = _Copy(Tree(path, self.blueprint.entries, self.closing))
                self._copies.append(copy)
            copy.users += 1
        return _Lease(self, copy, None)

    def close(self) -> None:
        super().close()
        for copy in self._copies:
            copy.tree.close()


class UnconfinedSandbox(CopySandbox):
    name = "unconfined"
    confines = False


class _Copy:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.users = 0
        self.occupant: _Lease | None = None
        """Whose files are on disk now."""
        self.lock = threading.Condition()


class _Lease:
    """One job's use of a copy. Once held or ended, it is saved to make way for another."""

    def __init__(self, sandbox: CopySandbox, copy: _Copy, parent: _Lease | None) -> None:
        self._sandbox, self._copy, self._tree = sandbox, copy, copy.tree
        self._baseline: State = parent._baseline if parent else {}
        self._exchanges: list[str] = list(parent._exchanges) if parent else []
        """Of the job and its held ancestors."""
        self._saved: State | None = None
        self._changes: Sequence[FileChange] = ()
        self._running = True
        self._stores: list[Path] = []
        plan, root = sandbox.blueprint, copy.tree.path + ROOT
        self.aliases: Sequence[tuple[str, str]] = [
            *(
                (f"{root}{path}", str(path))
                for path in (plan.project, plan.home, plan.top, *plan.xdg_directories.values())
                if path
            ),
            (copy.tree.path + TEMP, sandbox.temp),
        ]
        try:
            with copy.lock:
                self._occupy(_PATIENCE)
                self._tree.restore(parent._saved or {} if parent else {})
        except BaseException:
            self.discard()
            raise

    def _occupy(self, patience: float | None) -> None:
        """With the copy's lock: make sure that its files may be replaced."""
        copy = self._copy
        if not copy.lock.wait_for(lambda: not (copy.occupant and copy.occupant._running), patience):
            raise Busy("another job is running on this copy")
        if (other := copy.occupant) is not None:
            other._changes = other.changes()
            other._saved = other._save()
        copy.occupant = self

    def _save(self) -> State:
        self._stores.append(self._sandbox.scratch.folder("s"))
        return self._tree.save(self._stores[-1])

    def view(self, exchange: Path) -> Any:
        self._exchanges.append(str(exchange))
        plan, path = self._sandbox.blueprint, self._tree.path
        copied = [str(folder) for folder in plan.copied]
        return tuple(
            View(
                path,
                path + ROOT,
                copied,
                f"{path}{ROOT}{plan.home}",
                path + TEMP,
                plan.xdg_directories,
            )
        )

    def vacate(self) -> None:
        with self._copy.lock:
            self._running = False
            self._copy.lock.notify_all()

    def fork(self) -> Files:
        with self._sandbox.pool_lock:
            self._copy.users += 1
        return _Lease(self._sandbox, self._copy, self)

    def hand_over(self) -> Files:
        with self._copy.lock:
            if self._copy.occupant is not self:
                self._occupy(None)
                self._tree.restore(self._saved or {})
            self._running = True
            self._baseline, self._exchanges = self._save(), []
        return self

    def changes(self) -> Sequence[FileChange]:
        with self._copy.lock:
            if self._copy.occupant is not self:
                return self._changes
            found = map(self._change, sorted(self._tree.differing(self._baseline)))
            changes = {
                path: FileChange(path, FileEffect.REFUSED if certain else FileEffect.UNKNOWN)
                for path, certain in self._sandbox.attempts.of(self._exchanges).items()
            }
            changes |= {change.path: change for change in filter(None, found)}
            return sorted(changes.values(), key=lambda change: change.path)

    def _change(self, name: str) -> FileChange | None:
        temporary, parts = f"{name}/".startswith(f"{TEMP}/"), name.split("/")
        if any(map(is_cache, parts)) or (temporary and any(map(is_run_root, parts))):
            return None
        entry = self._tree.entry(self._baseline, name)
        before, after = self._tree.version(entry), version(self._tree.path + name)
        if temporary:
            path = self._sandbox.temp + name.removeprefix(TEMP)
        else:
            path = name.removeprefix(ROOT)
            # What is new in the scratch HOME may be old in the real one, if it came later.
            if before is None and after and not within(Path(path), self._sandbox.blueprint.copied):
                before = version(path) if name.startswith(f"{ROOT}/") else None
        change = difference(name, before, after)
        return FileChange(path, change, temporary) if change else None

    def discard(self) -> None:
        with self._copy.lock:
            if self._copy.occupant is self:
                self._copy.occupant = None
                self._copy.lock.notify_all()
        with self._sandbox.pool_lock:
            self._copy.users -= 1
        for store in self._stores:
            self._sandbox.scratch.discard(store)
