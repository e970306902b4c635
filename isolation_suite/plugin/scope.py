"""Checks that each declared path, as the application resolves it, stays in the worker's folder."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec

from isolation_suite.errors import UsageError
from isolation_suite.model.kind import Kind
from isolation_suite.plugin import disk, locations
from isolation_suite.plugin.control import Breach
from isolation_suite.plugin.run import Run
from isolation_suite.plugin.settings import StoragePath, resolve_attribute

_UNSET, _MEMORY = "(unset)", "(in memory)"
_CACHED = type(lru_cache(len))


class ScopeCheck:
    def __init__(self, run: Run, declared: Sequence[StoragePath]) -> None:
        self._run = run
        self._declared = declared
        self._last = {p.variable: disk.paths.join(run.folder, p.under) for p in declared}
        self._outside: dict[str, set[str]] = {p.variable: set() for p in declared}
        """The wrong places already told of, since the path was last right."""
        self._never_resolved = {p.variable: p for p in declared if p.resolved}

    def breaches(self) -> Iterator[Breach]:
        """The paths that have left the folder since the last call."""
        for path in self._declared:
            bound = _place(os.environ.get(path.variable) or _UNSET, path.template)
            told, before = self._outside[path.variable], self._last[path.variable]
            if bound == before and not (told or path.resolved):
                continue
            places = {path.resolved: self._peek(path)} if path.resolved else {}
            places[path.variable] = bound
            known = {name: place for name, place in places.items() if place}
            wrong = {n: p for n, p in known.items() if not self._is_own(p)}
            self._last[path.variable] = next(iter((wrong or known).values()))
            for name, place in wrong.items():
                # A path that differs at every reading was not moved by this test.
                if not told or (
                    place not in told and place in (self._peek(path), known[path.variable])
                ):
                    yield self._breach(path, name, before, place)
                    break
            self._outside[path.variable] = told.union(wrong.values()) if wrong else set()

    def _is_own(self, place: str) -> bool:
        return place == _MEMORY or disk.within(place, self._run.folder)

    def mistakes_so_far(self) -> Iterator[str]:
        """What is wrong with the table, as far as that shows without importing anything."""
        for path in self._declared:
            module = (path.resolved or "").partition(":")[0]
            if module in sys.modules:
                try:
                    _read(str(path.resolved))
                except UsageError as error:
                    yield _mistake(path, error)
                except Exception:
                    continue  # A fixture may yet set the application up.
            elif module and not _can_be_found(module):
                yield _mistake(path, f"there is no module {module!r}. Check its name.")

    def mistakes_at_end(self) -> Iterator[str]:
        """No test can see an import now, so try the attributes that were never read."""
        for path in self._never_resolved.values():
            try:
                resolve_attribute(str(path.resolved).partition(":")[0])
                _read(str(path.resolved))
            except Exception as error:
                yield _mistake(path, error if isinstance(error, UsageError) else repr(error))

    def _peek(self, path: StoragePath) -> str | None:
        if not path.resolved or path.resolved.partition(":")[0] not in sys.modules:
            return None
        try:
            value = _read(path.resolved)
        except Exception:
            return None
        self._never_resolved.pop(path.variable, None)
        return None if value is None else _place(value, path.template)

    def _breach(self, path: StoragePath, name: str, before: str, after: str) -> Breach:
        before, after = (place.replace(self._run.root, "<run>") for place in (before, after))
        message = (
            f"{name} left this worker's folder: {before} -> {after}. It must follow "
            f"{path.variable}, so undo the change with monkeypatch or config_snapshot."
        )
        return Breach(Kind.WORKER_SCOPE, name, before, after, message)


def _mistake(path: StoragePath, problem: object) -> str:
    return f"tool.isolation.paths.{path.variable}.resolved: {problem}"


def _place(value: str, template: str) -> str:
    before, _, after = template.partition("{path}")
    if (before or after) and value.startswith(before) and value.endswith(after):
        value = value.removeprefix(before).removesuffix(after)
    if not value.startswith(disk.SEP):
        if value == _UNSET or locations.is_server(value):
            return re.sub(r"//[^/]*@", "//", value.partition("?")[0])  # Without its secrets.
        value = locations.file_of(value) or _MEMORY
        if value == _MEMORY:
            return value
    try:
        folder = disk.system.stat(value.rpartition(disk.SEP)[0])
    except (OSError, ValueError):
        return disk.real(value)
    if not value.startswith(disk.SEP) or disk.is_link(value):
        return disk.real(value)
    return _real_in(value, folder.st_dev, folder.st_ino)


@lru_cache(maxsize=256)
def _real_in(path: str, *folder_identity: int) -> str:
    """Resolving costs more than many tests do, and gives the same while its folder is the same."""
    return disk.real(path)


def _read(spec: str) -> str | None:
    """The value now, or None if the application has none yet. Caches that were cold stay cold."""
    module, _, attributes = spec.partition(":")
    value: object = sys.modules[module]
    with ExitStack() as undo:
        for member in list(vars(value).values()):
            _keep_cold(member, undo)
        for name in attributes.split("."):
            if value is None:
                return None
            lazy = isinstance(getattr(type(value), name, None), cached_property)
            if lazy and name not in vars(value):
                undo.callback(vars(value).pop, name, None)
            try:
                value = getattr(value, name)
            except AttributeError:
                resolve_attribute(spec)  # Raises the error that suggests a name.
                raise
            _keep_cold(getattr(value, "__func__", value), undo)
        if callable(value) and not isinstance(value, os.PathLike):
            value = value()
    if value is None or isinstance(value, str | bytes | os.PathLike):
        return value and disk.system.fsdecode(value)  # type: ignore[return-value]
    raise UsageError(f"{spec!r} is of type {type(value).__name__}. Name a string or a path.")


def _keep_cold(member: object, undo: ExitStack) -> None:
    if type(member) is _CACHED and not member.cache_info().currsize:
        undo.callback(member.cache_clear)


def _can_be_found(module: str) -> bool:
    """Unlike `find_spec` on a dotted name, this imports no parent package."""
    top, *rest = module.split(".")
    if top in sys.modules:
        folders = getattr(sys.modules[top], "__path__", None)
    elif spec := find_spec(top):
        folders = spec.submodule_search_locations
    else:
        return False
    if not rest or not folders or f"{top}.{rest[0]}" in sys.modules:
        return True
    return PathFinder.find_spec(rest[0], list(folders)) is not None
