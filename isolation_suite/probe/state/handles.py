"""Recognizes a closed connection, socket, file or event loop, which no restore can reopen."""

from __future__ import annotations

from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    ancestor,
    class_module,
    class_namespace,
    is_a,
    is_atom,
    lineage,
    own_attributes,
)

__builtins__ = BUILTINS

_CLOSED_FLAGS = ("closed", "_closed", "_is_closed")
_FLAG_TYPES = (bool, int)
_NEVER_HANDLES = (type, FunctionType, ModuleType, list, dict, set, tuple)


def is_closed_handle(value: Any, places: Places) -> bool:
    """In an object of the project's own classes, an attribute named `closed` is ordinary data."""
    if value is GONE or is_atom(value) or is_a(value, _NEVER_HANDLES):
        return False
    if places.origin(class_module(type(value))) is Origin.PROJECT:
        return False
    if ancestor(type(value), "sqlite3.Connection"):  # A closed one refuses to tell this.
        return _read_field(value, "total_changes") is None
    if ancestor(type(value), "_mysql.connection"):
        return not _read_field(value, "open")
    flags = [_read_field(value, name) for name in _CLOSED_FLAGS]
    return any(type(flag) in _FLAG_TYPES and flag for flag in flags)


def _read_field(value: Any, name: str) -> Any:
    """Return an instance attribute, a slot or a native field without running Python code."""
    for base in lineage(type(value)):
        descriptor = class_namespace(base).get(name)
        if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
            try:
                return descriptor.__get__(value)
            except Exception:
                return None
    return (own_attributes(value) or {}).get(name)
