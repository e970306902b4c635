"""The places where a tree keeps its values.

Assigning the old value back to a leaf that followed a variable would pin it. So a leaf is restored
where it is stored: in an attribute, a table of overrides, a global, a closure or the environment.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any, Protocol

from isolation_suite.plugin.snapshots.tree import Missing, Tree, attributes, same

_MAX_DEPTH = 8


class Store(Protocol):
    @property
    def holder(self) -> object: ...
    def read(self) -> dict[Any, object]: ...
    def write(self, key: Any, value: object) -> None: ...


@dataclass(frozen=True)
class Items:
    holder: Any

    def read(self) -> dict[Any, object]:
        return dict(dict.items(self.holder) if isinstance(self.holder, dict) else self.holder)

    def write(self, key: Any, value: object) -> None:
        if value is Missing.ABSENT:
            self.holder.pop(key, None)
        else:
            self.holder[key] = value


@dataclass(frozen=True)
class Attributes:
    """Goes round `__setattr__`, which may validate, notify or refuse."""

    holder: Any

    def _slots(self) -> dict[str, MemberDescriptorType]:
        return {
            name: member
            for kind in type(self.holder).__mro__
            if "__slots__" in vars(kind)
            for name, member in vars(kind).items()
            if isinstance(member, MemberDescriptorType)
        }

    def read(self) -> dict[Any, object]:
        found = dict(attributes(self.holder))
        for name, slot in self._slots().items():
            with suppress(AttributeError):
                found[name] = slot.__get__(self.holder)
        return found

    def write(self, key: Any, value: object) -> None:
        slot = self._slots().get(key)
        if slot is None:
            Items(attributes(self.holder)).write(key, value)
        elif value is Missing.ABSENT:
            slot.__delete__(self.holder)
        else:
            slot.__set__(self.holder, value)


@dataclass(frozen=True)
class ClassAttributes:
    holder: type

    def read(self) -> dict[Any, object]:
        return {name: v for name, v in vars(self.holder).items() if not name.startswith("__")}

    def write(self, key: Any, value: object) -> None:
        if value is Missing.ABSENT:
            type.__delattr__(self.holder, key)
        else:
            type.__setattr__(self.holder, key, value)


@dataclass(frozen=True)
class Contents:
    holder: Any

    def read(self) -> dict[Any, object]:
        return {None: self.holder.copy()}

    def write(self, key: Any, value: Any) -> None:
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(value)


@dataclass(frozen=True)
class Closure:
    holder: CellType

    def read(self) -> dict[Any, object]:
        with suppress(ValueError):
            return {None: self.holder.cell_contents}
        return {}

    def write(self, key: Any, value: object) -> None:
        if value is Missing.ABSENT:
            del self.holder.cell_contents
        else:
            self.holder.cell_contents = value


@dataclass(frozen=True)
class Change:
    store: Store
    key: Hashable
    before: object
    after: object

    @property
    def cell(self) -> tuple[int, Hashable]:
        return id(self.store), self.key

    def undo(self) -> None:
        self.store.write(self.key, self.before)

    def redo(self) -> None:
        self.store.write(self.key, self.after)


class Cells:
    """What every store behind a tree held when this was made."""

    def __init__(self, tree: Tree, nodes: Iterable[object]) -> None:
        self._tree = tree
        self._saved: list[tuple[Store, dict[Any, object]]] = []
        self._save(Items(os.environ))
        level = list(nodes)
        self._nodes = {id(node) for node in level}
        seen: dict[int, object] = {id(os.environ): os.environ}
        for _ in range(_MAX_DEPTH):
            fresh = {id(value): value for value in level if id(value) not in seen}
            seen |= fresh
            level = [found for value in fresh.values() for found in self._enter(value)]

    def changes(self) -> list[Change]:
        found = []
        for store, saved in self._saved:
            now = store.read()
            equal: Callable[[object, object], bool] = (
                same if isinstance(store, Contents) or store.holder is os.environ else _identical
            )
            for key in saved | now:
                before, after = saved.get(key, Missing.ABSENT), now.get(key, Missing.ABSENT)
                if not equal(before, after):
                    found.append(Change(store, key, before, after))
        return found

    def _save(self, store: Store) -> Iterable[object]:
        self._saved.append((store, store.read()))
        return self._saved[-1][1].values()

    def _enter(self, value: object) -> Iterator[object]:
        kind = type(value)
        if issubclass(kind, dict):
            yield from self._save(Items(value))
        if isinstance(value, list | set):
            self._save(Contents(value))
            yield from value
        elif isinstance(value, tuple):
            yield from value
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, CellType):
            yield from self._save(Closure(value))
        elif isinstance(value, FunctionType):
            yield from self._used_by(value)
        elif isinstance(value, type):
            if self._tree.owns(value):
                yield from self._save(ClassAttributes(value))
                yield from value.__bases__
        elif id(value) in self._nodes or self._tree.is_node(value) or self._tree.owns(kind):
            yield from self._save(Attributes(value))
            yield kind

    def _used_by(self, function: FunctionType) -> Iterator[object]:
        if str(function.__module__).partition(".")[0] not in sys.stdlib_module_names:
            yield from function.__closure__ or ()
            names = function.__globals__
            yield from (names[name] for name in function.__code__.co_names if name in names)
            if not any(store.holder is names for store, _ in self._saved):
                self._save(Items(names))


def _identical(first: object, second: object) -> bool:
    return first is second
