"""One reusable copy, which can be saved and brought to any saved state by difference."""

from __future__ import annotations

import glob
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event

from isolation_suite.errors import Stopped
from isolation_suite.sandbox.copy.blueprint import ROOT, Entry
from isolation_suite.sandbox.copy.watcher import Watcher
from isolation_suite.sandbox.scratch import remove
from isolation_suite.sandbox.versions import Version, version

State = Mapping[str, Entry | None]
"""How a copy differs from the blueprint. None is a deleted file."""

_WORTH_WATCHING = 400


class Tree:
    """Names are relative to `path`, with a leading slash. Bytecode outlasts the jobs."""

    def __init__(self, path: Path, blueprint: Mapping[str, Entry], closing: Event) -> None:
        """Copying raises `Stopped` once `closing` is set."""
        self._closing = closing
        self.path = str(path)
        self._blueprint = blueprint
        self._watcher = Watcher(len(blueprint) > _WORTH_WATCHING)
        self._seen: dict[str, dict[str, os.stat_result]] = {"": {}}
        """By folder: its entries when we last looked."""
        self._made: dict[Entry, os.stat_result] = {}
        self._state: State = {}
        self._dirty: set[str] = set(blueprint)
        """The names that may differ from `_state`."""
        self._watcher.watch(self.path, "")

    def close(self) -> None:
        self._watcher.close()

    def entry(self, state: State, name: str) -> Entry | None:
        return state[name] if name in state else self._blueprint.get(name)

    def differing(self, state: State) -> set[str]:
        """The names that may not be as they are in this state."""
        self._scan()
        listed = self._state.keys() | state.keys()
        return self._dirty | {
            name for name in listed if self.entry(self._state, name) is not self.entry(state, name)
        }

    def version(self, entry: Entry | None) -> Version | None:
        """What this entry put in the copy."""
        if entry is None or entry not in self._made:
            return None
        status = self._made[entry]
        if stat.S_ISLNK(entry.mode):
            return Version(status, None, os.fsencode(self._target(entry)))
        source = version(entry.source) if entry.source else None
        intact = source and _stamp(source.status) == _stamp(status)
        return Version(status, entry.source if intact else None)

    def save(self, store: Path) -> State:
        """The present state. `store` must outlive it."""
        self._scan()
        state = dict(self._state)
        for number, name in enumerate(self._dirty):
            self._check_open()
            state[name], path = None, self.path + name
            if (file := version(path)) is None:
                continue
            mode, source = file.status.st_mode, None
            if stat.S_ISLNK(mode):
                source = os.readlink(path)
            elif stat.S_ISREG(mode):
                source = f"{store}/{number}"
                if locked := not mode & stat.S_IRUSR:
                    os.chmod(path, mode | stat.S_IRUSR)
                _copy(path, source, 0o600)
                if locked:
                    os.chmod(path, mode)
            state[name] = entry = Entry(mode, source)
            self._made[entry] = file.status
        self._state, self._dirty = state, set()
        return state

    def restore(self, state: State) -> None:
        names = self.differing(state)
        self._dirty = names  # Still true if we fail halfway.
        folders = {name.rpartition("/")[0] for name in names}
        for name in sorted(names | folders):
            entry, path = self.entry(state, name), self.path + name
            self._check_open()
            if name in names:
                self._put(name, entry)
            if entry and stat.S_ISDIR(entry.mode) and ~entry.mode & stat.S_IRWXU:
                os.chmod(path, entry.mode | stat.S_IRWXU)
        for name in sorted(names | folders, reverse=True):
            if (entry := self.entry(state, name)) and stat.S_ISDIR(entry.mode):
                os.chmod(self.path + name, entry.mode)
                self._note(name, entry)
        self._watcher.changed()
        self._state, self._dirty = state, set()

    def _check_open(self) -> None:
        if self._closing.is_set():
            raise Stopped("the sandbox is closed")

    def _put(self, name: str, entry: Entry | None) -> None:
        path = self.path + name
        folder, _, last = name.rpartition("/")
        old = self._seen.get(folder, {}).get(last)
        if old and entry and stat.S_ISDIR(old.st_mode) and stat.S_ISDIR(entry.mode):
            os.chmod(path, entry.mode | stat.S_IRWXU)
            return
        if old:
            remove(path)
            self._forget(name)
            del self._seen[folder][last]
            if last.endswith(".py"):  # Bytecode is checked only by size and whole seconds.
                cached = glob.escape(f"{self.path}{folder}/__pycache__/{last[:-2]}")
                for stale in glob.glob(f"{cached}*.pyc"):
                    remove(stale)
        if entry is None:
            return
        if stat.S_ISDIR(entry.mode):
            os.mkdir(path)
            self._seen[name] = {}
            self._watcher.watch(path, name)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(self._target(entry), path)
        elif entry.source is not None:
            try:
                _copy(entry.source, path, entry.mode)
            except FileNotFoundError:  # Its owner has deleted the original.
                self._made.pop(entry, None)
                return
        elif stat.S_ISFIFO(entry.mode):
            os.mkfifo(path, entry.mode)
        else:  # A socket, which nothing listens on any more.
            self._made.pop(entry, None)
            return
        self._note(name, entry)

    def _target(self, link: Entry) -> str:
        return f"{self.path}{ROOT}{link.source}" if link.inward else str(link.source)

    def _note(self, name: str, entry: Entry) -> None:
        folder, _, last = name.rpartition("/")
        self._seen[folder][last] = self._made[entry] = os.lstat(self.path + name)

    def _forget(self, folder: str) -> None:
        for last in self._seen.pop(folder, ()):
            self._dirty.add(f"{folder}/{last}")
            self._forget(f"{folder}/{last}")

    def _scan(self) -> None:
        changed = self._watcher.changed()
        for folder in sorted(self._seen if changed is None else changed):
            if folder in self._seen:
                self._scan_folder(folder, watch=changed is not None)

    def _scan_folder(self, folder: str, watch: bool) -> None:
        path, old = self.path + folder, self._seen.get(folder, {})
        try:
            new = _listing(path)
        except PermissionError:
            os.chmod(path, stat.S_IRWXU)
            self._dirty.add(folder)
            new = _listing(path)
        if watch:
            self._watcher.watch(path, folder)
        self._seen[folder] = new
        for last in old.keys() | new.keys():
            if _signature(old.get(last)) != _signature(now := new.get(last)):
                name = f"{folder}/{last}"
                self._dirty.add(name)
                self._forget(name)
                if now and stat.S_ISDIR(now.st_mode):
                    self._scan_folder(name, watch)


def _listing(path: str) -> dict[str, os.stat_result]:
    with suppress(FileNotFoundError), os.scandir(path) as entries:
        return {e.name: e.stat(follow_symlinks=False) for e in entries if e.name != "__pycache__"}
    return {}


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _signature(status: os.stat_result | None) -> tuple[int, ...]:
    if status is None:
        return ()
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, status.st_ino
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _copy(source: str, target: str, mode: int) -> None:
    # The times are read first, so that a write meanwhile makes the original look newer.
    status = os.stat(source)
    shutil.copyfile(source, target)
    os.chmod(target, mode)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
