"""Tells a value that was restored from a copy from one that was changed."""

from __future__ import annotations

from _weakref import ref
from collections.abc import Callable
from typing import Any

from isolation_suite.probe.state import catalog
from isolation_suite.probe.state.kinds.containers import Collection
from isolation_suite.probe.state.part import WHOLE, Entries, Part
from isolation_suite.probe.state.plain import BUILTINS, class_module, identity, is_a, is_atom
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_MOST_COMPARED = 20_000
_VALUE_MODULES = ("pathlib", "pathlib._local", "re", "decimal", "datetime")


def alike(
    before: Any,
    after: Any,
    known: catalog.Catalog,
    remembered: Callable[[object], dict[type[Part], Entries | None]],
) -> bool:
    """`remembered` gives what an object of `before` held, if it has been edited since."""
    pairs = [(before, after)]
    seen: set[tuple[int, int]] = set()
    for old, new in pairs:
        if old is new or (identity(old), identity(new)) in seen:
            continue
        seen.add((identity(old), identity(new)))
        if type(old) is not type(new) or len(pairs) > _MOST_COMPARED:
            return False
        if is_atom(old):
            same = old == new
        elif is_a(old, float):  # Such as NumPy's.
            same = float.__eq__(old, new) and not known.plan(old)
        elif type(old) is frozenset or class_module(type(old)) in _VALUE_MODULES:
            text = describe(old)
            same = text == describe(new) and "<" not in text and "items" not in text
        else:
            plan, held = known.plan(old), remembered(old)
            same = plan not in ((), catalog.MODULE, catalog.CLASS, catalog.FUNCTION) and all(
                _pair_up(kind, held.get(kind), old, new, pairs) for kind in plan
            )
        if not same:
            return False
    return True


def _pair_up(kind: type[Part], was: Entries | None, old: Any, new: Any, pairs: list[Any]) -> bool:
    try:
        was, now = kind(old).read() if was is None else was, kind(new).read()
    except Exception:
        return False
    if kind.by_value:
        return was == now
    if kind is Collection:
        was, now = (dict(enumerate(filter(_lives, each[WHOLE]))) for each in (was, now))
    if was.keys() != now.keys():
        return False
    pairs += [(was[key], now[key]) for key in was]
    return True


def _lives(item: Any) -> bool:
    """A list of listeners is rebuilt without its dead weak references at any time."""
    parts = item if type(item) is tuple else (item,)
    return not any(is_a(part, ref) and ref.__call__(part) is None for part in parts)
