"""Ways to look at an object that run none of its code."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from contextlib import suppress
from gc import get_referents
from types import MemberDescriptorType, ModuleType
from typing import Any

BUILTINS: Any = dict(vars(builtins))
"""Each module here makes this its `__builtins__`, since tests leave `open` or `len` patched."""
__builtins__ = BUILTINS

MODULES = sys.modules
GONE: Any = object()
"""The value of an entry that does not exist."""

identity: Callable[[Any], int] = object.__hash__
"""Unique like `id`, which is several times slower once an audit hook is installed."""

module_namespace: Callable[[Any], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__
lineage: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
class_name: Callable[[type], str] = vars(type)["__qualname__"].__get__
_class_view = vars(type)["__dict__"].__get__
_class_module = vars(type)["__module__"].__get__
_class_flags = vars(type)["__flags__"].__get__
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_KEY_OFFSET = 0x5EED << 80
ATOMS = frozenset(map(identity, (str, bytes, int, float, complex, bool, type(None), range)))


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    """`isinstance` would ask a lazy proxy for its `__class__`."""
    return issubclass(type(value), kind)


def is_atom(value: object) -> bool:
    return identity(type(value)) in ATOMS


def class_namespace(cls: type) -> dict[str, Any]:
    namespace: dict[str, Any] = get_referents(_class_view(cls))[0]
    return namespace


def class_module(cls: type) -> str:
    try:
        name = _class_module(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def can_be_patched(cls: type) -> bool:
    return bool(_class_flags(cls) & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE)


def ancestor(cls: type, name: str) -> Any:
    """The base class with this dotted name, or None. Its module need not be imported."""
    return next((b for b in lineage(cls) if f"{class_module(b)}.{class_name(b)}" == name), None)


def loaded(name: str) -> dict[str, Any]:
    """The globals of a module, empty unless it is imported already."""
    module = MODULES.get(name)
    return module_namespace(module) if is_a(module, ModuleType) else {}


def own_attributes(value: object) -> dict[str, Any] | None:
    """The instance dictionary, through the interpreter's own descriptor and never a property."""
    for base in lineage(type(value)):
        namespace = class_namespace(base)
        descriptor: Any = namespace.get("__dict__")
        if class_name(type(descriptor)) in ("getset_descriptor", "member_descriptor"):
            # A proxy written in C forwards `__dict__` to what it wraps.
            if class_name(type(namespace.get("__wrapped__"))) == "getset_descriptor":
                return None
            try:
                found = descriptor.__get__(value)
            except (AttributeError, TypeError):
                continue
            return found if type(found) is dict else None
    return None


def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in lineage(kind)
        if can_be_patched(base) and "__slots__" in (namespace := class_namespace(base))
        if not class_module(base).startswith("pathlib")
        for name, slot in namespace.items()
        if type(slot) is MemberDescriptorType and slot.__objclass__ is base
    }


def slot_values(value: object, slots: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for name, slot in slots.items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def copy_of(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """A copy in which keys that could run code are wrapped in `Key`."""
    if type(mapping) is dict and ATOMS.issuperset(map(identity, map(type, list(mapping)))):
        return mapping.copy()
    return {as_key(key): value for key, value in list(dict.items(mapping))}


class Key(int):
    """Stands in for a key whose own `__hash__` and `__eq__` must not run.

    As an integer it is hashed and compared in C. Its value is far from any real key.
    """

    key: Any

    def __new__(cls, key: object) -> Key:
        instance = int.__new__(cls, identity(key) - _KEY_OFFSET)
        instance.key = key
        return instance


def as_key(key: Any) -> Any:
    plain = is_atom(key) or (type(key) is tuple and all(map(is_atom, key)))
    return key if plain else Key(key)


def real_key(key: Any) -> Any:
    return key.key if type(key) is Key else key
