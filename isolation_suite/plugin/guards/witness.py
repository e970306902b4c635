"""Notices changes to canonical files where there is no kernel guard. It restores nothing."""

from __future__ import annotations

import os
import re
from _blake2 import blake2b
from collections.abc import Iterable
from itertools import islice
from stat import S_ISDIR, S_ISREG
from time import sleep, time_ns
from typing import NamedTuple

from isolation_suite.model.kind import Kind
from isolation_suite.plugin import disk, fileevents
from isolation_suite.plugin.control import Breach
from isolation_suite.plugin.guards.canonical import walk

_FILES_AT_START = 200
_BYTES_HASHED = 1 << 20
_MOST_FILES = 20_000
_QUIET_SECONDS = 1.0
_READERS = frozenset(
    """[ cat cmp cut diff du echo grep head jq ls md5sum sha1sum sha256sum shasum sleep stat tail
    test tr wc zcat""".split()  # noqa: SIM905
)
"""Programs that change no file, whatever their options."""
_CLOCK = (sleep, time_ns)  # Out of sight of freezegun and of patches.


class _Stamp(NamedTuple):
    size: int
    mtime: int
    ctime: int
    """Moves even when the content and the mtime are put back."""


def _stamp(status: os.stat_result) -> _Stamp:
    return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _stamps(paths: Iterable[str], most: int = _MOST_FILES) -> dict[str, _Stamp]:
    files = ((p, _stamp(s)) for p, s in walk(paths) if not S_ISDIR(s.st_mode))
    return dict(islice(files, most))


def _hash(path: str) -> bytes | None:
    if not S_ISREG(disk.mode_of(path)):
        return None
    try:
        with open(path, "rb") as file:
            return blake2b(file.read(_BYTES_HASHED + 1)).digest()
    except OSError:
        return None


def _only_reads(arguments: list[str]) -> bool:
    in_shell = arguments[1:2] == ["-c"] and disk.paths.basename(arguments[0]).endswith("sh")
    script = " ".join(arguments[2:] if in_shell else arguments[:1])
    programs = re.findall(r"(?:^|[|;&(`\n])\s*([^\s|;&()`]+)", script)
    return ">" not in script and _READERS.issuperset(map(disk.paths.basename, programs))


class RunWitness:
    """Compares the start of the run with its end. Past the first files, ctime alone tells."""

    def __init__(self, protected: tuple[str, ...]) -> None:
        self._protected = protected
        self._start = _CLOCK[1]()
        self._before = _stamps(protected, _FILES_AT_START)
        self._hashes = {}
        budget = _BYTES_HASHED
        for path, stamp in self._before.items():
            if stamp.size <= budget:
                budget -= stamp.size
                self._hashes[path] = _hash(path)

    def changes(self) -> dict[str, str]:
        changes = {path: "deleted" for path in self._before if not disk.mode_of(path)}
        listed_all = len(self._before) < _FILES_AT_START
        entries = walk(self._protected)
        for path, status in islice(entries, _MOST_FILES):
            if before := self._before.get(path):
                if change := self._compare(path, before, _stamp(status)):
                    changes[path] = change
            elif S_ISDIR(status.st_mode):
                if not listed_all and status.st_mtime_ns > self._start:
                    changes[path] = "entries changed"
            elif listed_all or status.st_ctime_ns > self._start:
                changes[path] = "created" if listed_all else "created or changed"
        if rest := next(entries, None):
            changes[rest[0]] = f"not witnessed from here on, past {_MOST_FILES:,} entries"
        return changes

    def _compare(self, path: str, before: _Stamp, after: _Stamp) -> str | None:
        if before == after:
            return None
        if before.size != after.size or (
            path in self._hashes and self._hashes[path] != _hash(path)
        ):
            return "content changed"
        if before.mtime != after.mtime:
            return "mtime changed"
        return "touched, with its mtime kept"


class CommandWitness:
    """Ties a change to a test that ran a command naming the file, if nothing else is writing it."""

    def __init__(self, protected: tuple[str, ...]) -> None:
        self._protected = protected
        self._start = _CLOCK[1]()
        self._named: dict[str, dict[str, _Stamp]] = {}
        self._tied: dict[str, _Stamp | None] = {}
        fileevents.subscribe_to_commands(self._on_command)

    def close(self) -> None:
        fileevents.unsubscribe(self._on_command)

    def forget(self) -> None:
        self._named = {}

    def _on_command(self, arguments: list[str], folder: str) -> None:
        if _only_reads(arguments):
            return
        words = {*arguments, *re.findall(r"""[^\s'"<>|;&=(),]+""", " ".join(arguments))}
        for word in words:
            path = disk.real(disk.paths.join(folder, word))
            if path not in self._named and any(disk.within(path, p) for p in self._protected):
                self._named[path] = _stamps([path])

    def breaches(self) -> list[Breach]:
        if not self._named:
            return []
        named, self._named = self._named, {}
        changed: dict[str, _Stamp | None] = {}
        for place, before in named.items():
            if any(s.ctime > self._start and s != self._tied.get(p) for p, s in before.items()):
                continue  # Somebody else has written here during the run.
            after = _stamps([place])
            changed |= {p: after.get(p) for p in before | after if before.get(p) != after.get(p)}
        if not changed:
            return []
        _CLOCK[0](_QUIET_SECONDS)
        later = _stamps(changed)
        tied = {path: stamp for path, stamp in changed.items() if later.get(path) == stamp}
        self._tied |= tied
        remedy = "which [tool.isolation] protects. It was not restored. Give the command a copy."
        return [
            Breach(Kind.PROTECTED_WRITE, path, "", "command", f"a command changed {path}, {remedy}")
            for path in tied
        ]
