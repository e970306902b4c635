"""Writes a value as text without running its code. Equal values read the same in every run."""

from __future__ import annotations

from _weakref import ReferenceType
from binascii import crc32
from collections import deque
from collections.abc import Callable
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from isolation_suite.model.secrets import is_secret_option, mask_value
from isolation_suite.model.state import ABSENT
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    ancestor,
    class_module,
    class_name,
    class_namespace,
    is_a,
    is_atom,
    lineage,
    module_namespace,
    own_attributes,
)

__builtins__ = BUILTINS

_LONGEST = 160
_LONGEST_STRING = 4096
_MOST_ITEMS = 12
_MOST_SORTED = 1000
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", deque: "[]", set: "{}", frozenset: "{}"}
_SELF_DESCRIBING = (
    "datetime.datetime datetime.date datetime.timedelta datetime.timezone datetime.time "  # noqa: SIM905
    "decimal.Decimal re.Pattern builtins.float builtins.int zoneinfo.ZoneInfo".split()
)
"""Written in C, so their own `__repr__` is safe even for an instance of a subclass."""


def describe(value: Any, depth: int = 2) -> str:
    kind = type(value)
    if value is GONE:
        return ABSENT
    if is_a(value, (str, bytes)):
        base: Any = str if is_a(value, str) else bytes
        return repr(base.__getitem__(value, slice(_LONGEST_STRING)))
    if kind is int and value.bit_length() > 1000:
        return f"<int of {value.bit_length()} bits>"
    if is_atom(value) or value is ...:
        return repr(value)
    if is_a(value, type):
        return f"<class {class_module(value)}.{class_name(value)}>"
    if kind is FunctionType or kind is BuiltinFunctionType:
        module = value.__module__ if type(value.__module__) is str else "builtins"
        return f"<function {module}.{value.__qualname__}>"
    if kind is MethodType or kind is staticmethod or kind is classmethod:
        return describe(value.__func__, 0)
    if is_a(value, ModuleType):
        namespace = module_namespace(value)
        stub = "" if namespace.get("__spec__") or namespace.get("__file__") else "stub "
        return f"<{stub}module {describe(namespace.get('__name__'), 0)}>"
    if is_a(value, ReferenceType):
        return f"ref({describe(ReferenceType.__call__(value), 0)})"
    if is_a(value, dict):
        return _mapping(value, depth)
    for base, brackets in _BRACKETS.items():
        if issubclass(kind, base):
            return brackets[0] + _items(value, base, depth) + brackets[1]
    return _instance(value, depth)


def shorten(text: str) -> str:
    """Keeps both ends, and a checksum so that long values that differ still read differently."""
    if len(text) <= _LONGEST:
        return text
    checksum = crc32(text.encode(errors="backslashreplace")) & 0xFFFF
    return f"{text[:90]} ...#{checksum:04x}... {text[-55:]}"


def _items(value: Any, base: Any, depth: int) -> str:
    size = base.__len__(value)
    if size and (depth <= 0 or (size > _MOST_SORTED and _BRACKETS[base] == "{}")):
        return f"{size} items"
    items = list(islice(base.__iter__(value), _MOST_SORTED * 10))
    if _BRACKETS[base] == "{}":
        return _listed(sorted(describe(item, depth - 1) for item in items), size, str)

    def show(index: int) -> str:  # The option before a secret may be left out of a long list.
        text = describe(items[index], depth - 1)
        return (
            mask_value("password", text) if index and is_secret_option(items[index - 1]) else text
        )

    return _listed(list(range(len(items))), size, show)


def _listed(items: list[Any], size: int, show: Callable[[Any], str]) -> str:
    if size <= _MOST_ITEMS:
        return ", ".join(map(show, items))
    half = _MOST_ITEMS // 2
    return ", ".join([*map(show, items[:half]), f"...{size} items...", *map(show, items[-half:])])


def _mapping(value: Any, depth: int) -> str:
    size = dict.__len__(value)
    if size and depth <= 0:
        return f"{{{size} items}}"

    def show(item: tuple[Any, Any]) -> str:
        return f"{describe(item[0], 1)}: {describe(item[1], depth - 1)}"

    return "{" + _listed(list(islice(dict.items(value), _MOST_SORTED)), size, show) + "}"


def _instance(value: Any, depth: int) -> str:
    kind = type(value)
    name = class_name(kind).rpartition(".")[2]
    bases: dict[str, Any] = {
        f"{class_module(base)}.{class_name(base)}": base for base in lineage(kind)
    }
    attributes = own_attributes(value) or {}
    if "os._Environ" in bases:
        return "os.environ"
    if "enum.Enum" in bases:
        return f"{name}.{describe(attributes.get('_name_'), 0)[1:-1]}"
    if "unittest.mock.NonCallableMock" in bases:
        given = attributes.get("_mock_name")
        return f"<{name} {given!r}>" if type(given) is str else f"<{name}>"
    if type(language := attributes.get("_DjangoTranslation__language")) is str:
        return f"<translation {language!r}>"
    if "pathlib.PurePath" in bases or "pathlib._local.PurePath" in bases:
        return f"Path({_path(value)!r})"
    for known in _SELF_DESCRIBING:
        # A time zone of the user's would be asked for its own text.
        if known in bases:
            plain = not _has_zone(value, bases[known])
            return str(bases[known].__repr__(value)) if plain else f"<{name}>"
    if depth <= 0 or ancestor(kind, "threading.Thread"):
        return f"<{name}>"
    shown = [
        f"{key}={_attribute(key, item, depth - 1)}"
        for key, item in list(islice(attributes.items(), _MOST_ITEMS))
        if type(key) is str and not key.startswith("__")
    ]
    return f"{name}({', '.join(shown)})" if shown else f"<{name}>"


def _attribute(key: str, value: Any, depth: int) -> str:
    text = describe(value, depth)
    # Masking by name finds the end of a quoted or bare value, but not that of a container.
    return mask_value(key, text) if text[0] in "[({" else text


def _has_zone(value: Any, base: type) -> bool:
    zone = class_namespace(base).get("tzinfo")
    return zone is not None and class_module(type(zone.__get__(value))) not in (
        "builtins",
        "datetime",
        "zoneinfo",
    )


def _path(value: Any) -> str:
    pure = next(b for b in lineage(type(value)) if class_name(b) == "PurePath")
    return str(value) if class_module(type(value)).startswith("pathlib") else class_name(pure)
