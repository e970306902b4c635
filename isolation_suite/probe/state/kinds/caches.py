"""What `functools` remembers: cached results and single-dispatch registries."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from gc import get_referents
from operator import is_
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.kinds.attributes import FunctionAttributes
from isolation_suite.probe.state.kinds.containers import Mapping
from isolation_suite.probe.state.part import (
    WHOLE,
    Difference,
    Entries,
    Guard,
    Part,
    StateChange,
    guard_of,
)
from isolation_suite.probe.state.plain import BUILTINS, GONE, as_key, class_name, real_key
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

CACHED_FUNCTION: Any = type(lru_cache(len))


class Cache(Part):
    """Its one entry is the number of results, then the arguments and result of each."""

    store = Store.CACHE

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        own = target.__dict__
        self._table = next(r for r in get_referents(target) if type(r) is dict and r is not own)

    def read(self) -> Entries:
        if not self.is_bounded:
            pairs = list(self._table.items())
        else:
            # A bounded cache yields key, result and the type of its link, for each entry.
            held = get_referents(self.target)
            links = (i for i, each in enumerate(held) if type(each) is type and i > 2)
            ends = [i for i in links if class_name(held[i]) == "_lru_list_elem"]
            pairs = [(held[i - 2], held[i - 1]) for i in ends[: len(self._table)]]
            order = {as_key(key): i for i, key in enumerate(list(self._table))}
            pairs = sorted(pairs, key=lambda p: order.get(as_key(p[0]), 0))
        return {WHOLE: [len(self._table), *(each for pair in pairs for each in pair)]}

    def guard(self) -> Guard:
        return guard_of(self._table)

    def differences(self) -> list[Difference]:
        old, new = self.saved[WHOLE], self.read()[WHOLE]
        if old[0] == new[0] and all(map(is_, old[1:], new[1:])):
            return []
        self.saved = {WHOLE: new}
        return [(WHOLE, old, new)]

    def children(self) -> Iterable[tuple[Any, Any]]:
        return [(as_key(key), result) for key, result in _pairs(self.saved[WHOLE])]

    def name(self, path: str, key: Any) -> str:
        return f"{path}.cache_info()" if key is WHOLE else path + _call(real_key(key))

    def show(self, key: Any, value: Any) -> str:
        results = [f"{_call(key)} -> {describe(result)}" for key, result in _pairs(value)[-3:]]
        return f"{value[0]} cached: {', '.join(results)}" if results else "empty"

    def filled(self, change: StateChange) -> list[tuple[str, Any]]:
        old = {as_key(key): result for key, result in _pairs(change.before)}
        new = [
            pair for pair in _pairs(change.after) if old.get(as_key(pair[0]), GONE) is not pair[1]
        ]
        return [(change.holder + _call(key), result) for key, result in new] or [(change.name, 0)]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        # One result for no arguments is a singleton, and holds whatever was true at the time.
        singleton = after[0] == 1 and _call(after[1]) == "()"
        return Harm.MEDIUM if singleton else Harm.LOW

    @property
    def is_bounded(self) -> bool:
        """Then its entries are links of a list, and only calling it can add one."""
        return CACHED_FUNCTION.cache_info(self.target).maxsize is not None

    def _can_add_entries(self) -> bool:
        """The key of a typed cache is not the arguments that would produce it."""
        get_parameters = self.target.__dict__.get("cache_parameters")
        return not self.is_bounded or bool(get_parameters and not get_parameters()["typed"])

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return self._can_add_entries() or not self.was_cleared(before, after)

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        return self._can_add_entries()

    def was_cleared(self, before: Any, after: Any) -> bool:
        """It has lost an entry, and not for want of room."""
        if after[0] == CACHED_FUNCTION.cache_info(self.target).maxsize and after[0] > 1:
            return False
        now = {as_key(key): result for key, result in _pairs(after)}
        return any(now.get(as_key(key), GONE) is not result for key, result in _pairs(before))

    def write(self, key: Any, before: Any, after: Any) -> None:
        entries = dict(_pairs(self.read()[WHOLE])) if self.is_bounded else self._table
        for arguments, _ in _pairs(after):
            entries.pop(arguments, None)
        entries.update(_pairs(before))
        if self.is_bounded:
            CACHED_FUNCTION.cache_clear(self.target)
            if self._can_add_entries():
                memory.fill_cache(self.target, entries)


def _pairs(entry: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(entry[1::2], entry[2::2], strict=True))


def _call(arguments: Any) -> str:
    return describe(arguments if type(arguments) is tuple else (arguments,))


class Dispatcher(FunctionAttributes):
    """A `singledispatch` function, less its inner workings."""

    has_entries_as_children = False

    def children(self) -> Iterable[tuple[Any, Any]]:
        return [("__wrapped__", self.saved.get("__wrapped__", GONE))]


class Dispatch(Mapping):
    def __init__(self, function: Any) -> None:
        super().__init__(get_referents(function.registry)[0])
        self._forget = function._clear_cache

    def name(self, path: str, key: Any) -> str:
        return super().name(f"{path}.registry", key)

    def write(self, key: Any, before: Any, after: Any) -> None:
        super().write(key, before, after)
        self._forget()
