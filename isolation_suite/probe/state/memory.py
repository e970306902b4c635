"""CPython's object layout, which tells that nothing changed far faster than comparing would.

Only objects that the caller keeps alive are used. Each offset is found by experiment at import,
and the tests fail when a release moves one.
"""

from __future__ import annotations

import sys
from _ctypes import Array, _SimpleCData
from functools import lru_cache
from gc import get_referents
from types import FunctionType
from typing import Any

from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

WORD = (sys.maxsize.bit_length() + 1) // 8
_HEADER = object.__basicsize__


class _Byte(_SimpleCData):  # type: ignore[type-arg]
    _type_ = "B"


class _Everything(Array):  # type: ignore[type-arg]
    _type_ = _Byte
    _length_ = sys.maxsize


_MEMORY = memoryview(_Everything.from_address(1)).cast("B")


def _view(address: int, size: int) -> memoryview:
    return _MEMORY[address - 1 : address - 1 + size]


def _word(address: int) -> int:
    return int.from_bytes(_view(address, WORD), sys.byteorder)


def body(value: object, size: int) -> memoryview:
    """A live view of the first `size` bytes of an object, less its reference count and type."""
    return _view(id(value) + _HEADER, size - _HEADER)


def _version_offset() -> int | None:
    sample = {"key": 0}
    for offset in range(_HEADER, dict.__basicsize__, WORD):
        seen = set()
        for value in range(3):
            sample["key"] = value
            seen.add(_word(id(sample) + offset))
        if len(seen) == 3:
            return offset
    return None


def _items_offset() -> int:
    sample: list[object] = [_Byte]
    # The length comes first, and the address of the items next.
    offset = _HEADER + WORD
    if _word(id(sample) + _HEADER) != 1 or _word(_word(id(sample) + offset)) != id(_Byte):
        raise RuntimeError("this interpreter's lists are not laid out like CPython's")
    return offset


def _cached_function_offset() -> int:
    sample = lru_cache(1)(_word)
    offsets = range(_HEADER, type(sample).__basicsize__, WORD)
    return next(offset for offset in offsets if _word(id(sample) + offset) == id(_word))


_VERSION = _version_offset()
_CACHED_FUNCTION = _cached_function_offset()
_ITEMS = _items_offset()

INSTANCES_HAVE_VERSIONS = sys.version_info < (3, 13)
"""From 3.13 an attribute can be assigned behind the instance dictionary's back."""


def version(mapping: dict[Any, Any]) -> memoryview | None:
    """A live view of the counter that every change to a dictionary moves. None from 3.14."""
    return None if _VERSION is None else _view(id(mapping) + _VERSION, 8)


def referents(containers: list[Any]) -> bytes:
    """The addresses of all that the containers hold."""
    return addresses(get_referents(*containers))


def addresses(items: list[Any]) -> bytes:
    return _view(_word(id(items) + _ITEMS), WORD * len(items)).tobytes() if items else b""


def fill_cache(cache: Any, results_by_key: dict[Any, Any]) -> None:
    """Add entries to an untyped `lru_cache`, without calling the function that it wraps."""
    pending_results: list[Any] = []

    def return_result(*_: object) -> Any:
        return pending_results.pop()

    field = _view(id(cache) + _CACHED_FUNCTION, WORD)
    original = field.tobytes()
    field[:] = id(return_result).to_bytes(WORD, sys.byteorder)
    try:
        for key, result in results_by_key.items():
            pending_results.append(result)
            cache(*key) if type(key) is tuple else cache(key)
    finally:
        field[:] = original


def function_fields(function: FunctionType) -> memoryview:
    """Its code, defaults, closure, name and the address of its attributes."""
    return body(function, FunctionType.__dictoffset__ + WORD)


def function_attributes(function: FunctionType) -> dict[str, Any]:
    """`__dict__`, without giving one to each function that has none."""
    return function.__dict__ if _word(id(function) + FunctionType.__dictoffset__) else {}
