"""Dictionaries, lists, sets and the immutable things that lead to them."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable
from functools import partial
from gc import get_referents
from itertools import compress
from operator import is_, itemgetter
from types import MappingProxyType, MethodType
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.contrast import Contrast, contrasts
from isolation_suite.probe.state.part import (
    WHOLE,
    Difference,
    Entries,
    Frozen,
    Guard,
    Part,
    StateChange,
    guard_of,
)
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    Key,
    as_key,
    class_module,
    copy_of,
    identity,
    is_a,
    own_attributes,
    real_key,
)
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_MOST_WEAK_KEYS = 2000
"""A larger weak dictionary is a cache, and describing all its values would be slow."""
_MOST_CONTRASTED = 6


class Mapping(Part):
    store = Store.ITEM
    has_entries_as_children = True

    def read(self) -> Entries:
        return copy_of(self.target)

    def guard(self) -> Guard | None:
        return guard_of(self.target)

    def name(self, path: str, key: Any) -> str:
        return _entry(path, key)

    def write(self, key: Any, before: Any, after: Any) -> None:
        base: Any = OrderedDict if is_a(self.target, OrderedDict) else dict
        if before is not GONE:
            base.__setitem__(self.target, real_key(key), before)
        elif base.__contains__(self.target, real_key(key)):
            base.__delitem__(self.target, real_key(key))


def _entry(path: str, key: Any) -> str:
    return f"{path}[{describe(real_key(key), 1)}]"


class WeakKeys(Part):
    """A `WeakKeyDictionary`. Holding its values could keep its keys alive."""

    by_value = True

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._table = (own_attributes(target) or {})["data"]
        self._references: dict[int, Any] = {}
        self._value_identities: dict[int, int] = {}
        """Both are by the identity of a key's weak reference, as of the last scan."""

    def read(self) -> Entries:
        self.differences()
        return self.saved

    def differences(self) -> list[Difference]:
        """Only the entries that differ are visited, since each test may add one to thousands."""
        self.partial = len(self._table) > _MOST_WEAK_KEYS
        if self.partial:
            return []
        entries = list(self._table.items())
        addresses = list(map(identity, map(itemgetter(0), entries)))
        value_identities = zip(addresses, map(identity, map(itemgetter(1), entries)), strict=True)
        old_references, old_value_identities = self._references, self._value_identities
        self._references = dict(zip(addresses, map(itemgetter(0), entries), strict=True))
        self._value_identities = dict(value_identities)
        changed = dict(self._value_identities.items() ^ old_value_identities.items())
        self.saved, found = self.saved.copy(), []
        for reference, value in compress(entries, map(changed.__contains__, addresses)):
            if _is_users(reference()):
                key, text = Key(reference), describe(value, 1)
                found.append((key, self.saved.get(key, GONE), text))
                self.saved[key] = text
        for address in changed.keys() - self._references.keys():
            key = Key(old_references[address])
            found.append((key, self.saved.pop(key, GONE), GONE))
        return [(key, before, after) for key, before, after in found if before != after]

    def guard(self) -> Guard:
        return guard_of(self._table)

    def name(self, path: str, key: Any) -> str:
        return f"{path}[{describe(key.key(), 0)}]"

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        return key.key() is not None

    def show(self, key: Any, value: Any) -> str:
        return value if type(value) is str else describe(value)

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return before is GONE

    def write(self, key: Any, before: Any, after: Any) -> None:
        self._table.pop(key.key, None)


def _is_users(key: object) -> bool:
    return not class_module(type(key)).startswith("_pytest.")


class Collection(Part):
    """A list, deque or set. Its one entry is a list of its items."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.base: Any = list if is_a(target, list) else deque if is_a(target, deque) else set
        self.store = Store(self.base.__name__)

    def read(self) -> Entries:
        return {WHOLE: list(self.base.__iter__(self.target))}

    def guard(self) -> Guard:
        # An empty one can only grow, and its length is the cheaper thing to check.
        if not self.base.__len__(self.target):
            return [memory.body(self.target, self.base.__basicsize__)], []
        return [], [self.target]

    def weight(self) -> int:
        return 1 + len(self.saved[WHOLE]) // 8

    def differences(self) -> list[Difference]:
        old, new = self.saved[WHOLE], self.read()[WHOLE]
        if len(old) == len(new) and all(map(is_, old, new)):
            return []
        self.saved = {WHOLE: new}
        return [(WHOLE, old, new)]

    def children(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self.saved[WHOLE])

    def count_children(self) -> int:
        return len(self.saved[WHOLE])

    def name(self, path: str, key: Any) -> str:
        if key == WHOLE:
            return path
        return f"{path}{{...}}" if self.base is set else f"{path}[{key}]"

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        return self.base is not set or set(map(as_key, before)) != set(map(as_key, after))

    def show(self, key: Any, value: Any) -> str:
        if self.base is not set:
            return describe(value)
        texts = sorted(describe(item, 1) for item in value)
        return "{" + ", ".join(texts) + "}" if texts else "set()"

    def contrast(self, key: Any, before: Any, after: Any) -> tuple[str, str]:
        """Of a long list only the ends are shown, and the change may lie between them."""
        texts = super().contrast(key, before, after)
        if texts[0] != texts[1]:
            return texts
        moved = _moved(before, after)[:_MOST_CONTRASTED]
        old, new = (", ".join(f"[{i}] = {describe(x[i])}" for i in moved) for x in (before, after))
        return old, new

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        if type(self) is not Collection:
            return super().differing(key, before, after)
        return contrasts(before, after, unordered=self.base is set)

    def filled(self, change: StateChange) -> list[tuple[str, Any]]:
        before, after = change.before, change.after
        if self.base is set:
            return self.members(change)
        return [(change.name, (len(after), {i: after[i] for i in _moved(before, after)}))]

    def members(self, change: StateChange) -> list[tuple[str, Any]]:
        """As `filled`, where the order of the items does not matter."""
        old, new = ({as_key(item): item for item in x} for x in (change.before, change.after))
        moved = [(item, item) for key, item in new.items() if key not in old]
        moved += [(item, GONE) for key, item in old.items() if key not in new]
        return [(f"{change.name}{{{describe(item, 1)}}}", now) for item, now in moved]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.MEDIUM if len(after) > len(before) else Harm.HIGH

    def write(self, key: Any, before: Any, after: Any) -> None:
        items = undone(list(self.base.__iter__(self.target)), before, after)
        self.base.clear(self.target)
        (self.base.update if self.base is set else self.base.extend)(self.target, items)


def _moved(before: list[Any], after: list[Any]) -> list[int]:
    return [i for i, item in enumerate(after) if i >= len(before) or item is not before[i]]


def undone(now: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    """`now` without the step from `before` to `after`, but with what others did since."""
    if len(now) == len(after) and all(map(is_, now, after)):
        return before
    added = list(map(as_key, after))
    removed = []
    for index, key in enumerate(map(as_key, before)):
        if key in added:
            added.remove(key)
        else:
            removed.append((index, key))
    keys = list(map(as_key, now))
    for key in added:
        if key in keys:
            keys.remove(key)
    for index, key in removed:
        keys.insert(index, key)
    return list(map(real_key, keys))


class Tuple(Frozen):
    def read(self) -> Entries:
        return dict(enumerate(tuple.__iter__(self.target)))

    def name(self, path: str, key: Any) -> str:
        return f"{path}[{key}]"


class FrozenMapping(Frozen):
    BASE: Any = BUILTINS.get("frozendict", ())

    def read(self) -> Entries:
        return {as_key(key): value for key, value in self.BASE.items(self.target)}

    def name(self, path: str, key: Any) -> str:
        return _entry(path, key)


class Wrapper(Frozen):
    """A bound method, property, partial or read-only view."""

    FIELDS: tuple[tuple[Any, tuple[str, ...]], ...] = (
        (MethodType, ("__self__", "__func__")),
        (staticmethod, ("__func__",)),
        (classmethod, ("__func__",)),
        (property, ("fget", "fset")),
        (partial, ("func", "args", "keywords")),
    )

    def read(self) -> Entries:
        if type(self.target) is MappingProxyType:
            return {WHOLE: get_referents(self.target)[0]}
        base, fields = next(each for each in self.FIELDS if is_a(self.target, each[0]))
        return {
            WHOLE if field == "__func__" else f".{field}": vars(base)[field].__get__(self.target)
            for field in fields
        }
