"""Reads a configuration tree as the application does: by attribute and by key."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import sys
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from enum import Enum
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

Address = tuple[Hashable, ...]

_MAX_DEPTH = 12


class Missing(Enum):
    ABSENT = "absent"
    UNREADABLE = "unreadable"


def dotted(address: Address) -> str:
    return ".".join(map(str, address))


def same(first: object, second: object) -> bool:
    try:
        return first is second or (type(first) is type(second) and bool(first == second))
    except Exception:  # Arrays, for one, have no truth value.
        return False


def attributes(holder: object) -> Mapping[str, Any]:
    """The object's own `__dict__`, without waking a lazy proxy."""
    try:
        found: Mapping[str, Any] = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return found


def child(node: Any, key: Hashable) -> object:
    try:
        if isinstance(node, Mapping) and (key in node or str(key) not in _declared(node)):
            # Not `get`: a subclass may resolve its values in `__getitem__` alone.
            is_there = key in node
            return node[key] if is_there else Missing.ABSENT
        with warnings.catch_warnings(action="ignore"):
            return getattr(node, str(key), Missing.ABSENT)
    except Exception:  # A leaf whose variable is unset may well raise.
        return Missing.UNREADABLE


def keys(node: object) -> list[Hashable]:
    if isinstance(node, Mapping):
        return list(node)
    names = [*attributes(node), *_declared(node)]
    if hasattr(type(node), "__getattr__") and not _is_model(node):
        names += dir(node)
    if hasattr(type(node), "__getattr__"):
        stores = [*attributes(node).values(), _model_extras(node)]
        names += [key for store in stores if type(store) is dict for key in store]
    return [
        name
        for name in dict.fromkeys(names)
        if isinstance(name, str) and not name.startswith("_") and not _is_cache(node, name)
    ]


def _is_model(value: object) -> bool:
    return hasattr(type(value), "__pydantic_fields__")


def _model_extras(node: object) -> object:
    return getattr(node, "__pydantic_extra__", None) if _is_model(node) else None


def _is_cache(node: object, name: str) -> bool:
    return isinstance(getattr(type(node), name, None), functools.cached_property)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _declared(node: object) -> Iterator[str]:
    for kind in (node if isinstance(node, type) else type(node)).__mro__:
        package = _package(kind)
        if package not in sys.stdlib_module_names and not package.startswith("pydantic"):
            yield from vars(kind)


def _frozen(value: object, depth: int = 0) -> object:
    """A copy of built-in containers, so that a change in place shows."""
    if depth < _MAX_DEPTH:
        if isinstance(value, list | tuple):
            return type(value), [_frozen(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return type(value), {key: _frozen(item, depth + 1) for key, item in value.items()}
    return set(value) if isinstance(value, set) else value


@dataclasses.dataclass(frozen=True)
class Reading:
    nodes: dict[Address, object]
    leaves: dict[Address, object]


class Tree:
    """`named` addresses are leaves, and all above them nodes, whatever their types suggest."""

    def __init__(self, root: object, named: Iterable[Address]) -> None:
        self.root = root
        self._named = tuple(named)
        self._above = {name[:end] for name in self._named for end in range(len(name))}
        self._home = _package(root if isinstance(root, type) else type(root))

    def get(self, address: Address) -> object:
        node = self.root
        for key in address:
            node = node if isinstance(node, Missing) else child(node, key)
        return node

    def value(self, address: Address) -> object:
        return _frozen(self.get(address))

    def read(self) -> Reading:
        reading = Reading({}, {name: self.value(name) for name in self._named})
        self._walk((), self.root, reading, {id(self.root)})
        return reading

    def _walk(self, address: Address, node: object, into: Reading, ancestors: set[int]) -> None:
        into.nodes[address] = node
        for key in keys(node):
            below, value = (*address, key), child(node, key)
            if below in self._named or id(value) in ancestors or value is Missing.ABSENT:
                continue
            if below in self._above or (len(below) < _MAX_DEPTH and self.is_node(value)):
                self._walk(below, value, into, ancestors | {id(value)})
            elif not isinstance(value, MethodType):
                into.leaves[below] = _frozen(value)

    def is_node(self, value: object) -> bool:
        kind = type(value)
        if isinstance(value, type):
            nested = "." in value.__qualname__.rpartition("<locals>.")[2]
            return nested and self.owns(value) and not issubclass(value, Enum)
        if issubclass(kind, Mapping | SimpleNamespace | argparse.Namespace):
            return True
        if issubclass(kind, ModuleType) or callable(value):
            return False
        if kind.__hash__ not in (None, object.__hash__):
            return False  # Hashed by value: a path, a URL, an enum member, a frozen record.
        return dataclasses.is_dataclass(kind) or _is_model(value) or self.owns(kind)

    def owns(self, kind: type) -> bool:
        """Whether the class is the project's. A library's client or logger is not looked into."""
        package = _package(kind)
        if package in sys.stdlib_module_names:
            return False
        source = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        return package == self._home or "-packages" not in source
