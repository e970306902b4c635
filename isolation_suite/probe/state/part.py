"""What every kind of state has to offer: entries to read, name, judge and write back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import is_
from typing import TYPE_CHECKING, Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.contrast import Contrast, contrasts
from isolation_suite.probe.state.plain import BUILTINS, GONE
from isolation_suite.probe.state.text import describe

if TYPE_CHECKING:
    from isolation_suite.probe.state.vertex import Vertex

__builtins__ = BUILTINS

Entries = dict[Any, Any]
Difference = tuple[Any, Any, Any]
"""A key, its value before and its value after."""
Guard = tuple[list[memoryview], list[Any]]
"""Memory that changes whenever the entries do, and containers whose referents do."""

WHOLE = ""
"""The key of state that has a single entry."""


class Part:
    """One aspect of one object, such as its items or its attributes."""

    store = Store.OTHER
    on_disk = False
    random = False
    by_value = False
    """Entries are built afresh on each reading, from values that are safe to compare."""
    partial = False
    """It is too large to be watched whole."""
    is_named = False
    """Code must spell an entry's key to read it, as with an attribute."""
    restless = True
    """With no guard, it is read at every look, and not only at thorough ones."""
    hurried = False
    """Hasty looks check it."""
    has_entries_as_children = False
    """A child can change only with the entry of its key. See `select_children`."""
    is_fully_linked = False
    """All of its children have been followed, so only those of changed entries need to be."""
    vertex: Vertex

    def __init__(self, target: Any) -> None:
        self.target = target
        self.saved: Entries = {}
        self.links: dict[Any, Vertex] = {}

    def read(self) -> Entries:
        raise NotImplementedError

    def guard(self) -> Guard | None:
        """None: no cheap sign of change exists, so it is read after every test."""
        return None

    def differences(self) -> list[Difference]:
        old = self.saved
        self.saved = new = self.read()
        if self.by_value:
            if old == new:
                return []
        elif (
            len(old) == len(new)
            and all(map(is_, old.values(), new.values()))
            and all(map(is_, old, new))
        ):
            return []
        found = [(k, old.get(k, GONE), v) for k, v in new.items() if old.get(k, GONE) is not v]
        found += [(key, old[key], GONE) for key in old.keys() - new.keys()]
        return [d for d in found if d[1] != d[2]] if self.by_value else found

    def children(self) -> Iterable[tuple[Any, Any]]:
        """The keys and values through which more state is reached."""
        return () if self.by_value else self.saved.items()

    def count_children(self) -> int:
        """Return an upper bound that takes no time to compute."""
        return len(self.saved)

    def select_children(self, keys: Sequence[Any]) -> Entries:
        """Return the `children` with these keys. It needs `has_entries_as_children`."""
        return {key: self.saved[key] for key in keys if key in self.saved}

    def weight(self) -> int:
        """Roughly what a check of it costs, with one dictionary as the unit."""
        return 1

    def name(self, path: str, key: Any) -> str:
        """The name of an entry, given that of the object."""
        return f"{path}{key}"

    def holder(self, path: str, key: Any) -> str:
        return path

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        return True

    def show(self, key: Any, value: Any) -> str:
        return describe(value)

    def contrast(self, key: Any, before: Any, after: Any) -> tuple[str, str]:
        return self.show(key, before), self.show(key, after)

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        """As `contrast`, for a reader: only the parts that differ."""
        if type(self).show is Part.show:
            return contrasts(before, after)
        return [("", *self.contrast(key, before, after))]

    def store_of(self, before: Any) -> Store:
        return self.store

    def filled(self, change: StateChange) -> list[tuple[str, Any]]:
        """The places that a change fills, by name, and what it puts there."""
        return [(change.name, change.after)]

    def word(self, key: Any) -> str:
        """How code would spell this key, if it can."""
        return str(key).rpartition(".")[2] if type(key) in (str, int) else ""

    def words(self, change: StateChange) -> tuple[str, ...] | None:
        """`Leak.words`, where they do not follow from the way to it."""
        return None

    def is_warm_up(self, change: StateChange) -> bool | None:
        """None: by the usual rules."""
        return None

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.MEDIUM if before is GONE or before is None else Harm.HIGH

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return type(self).write is not Part.write

    def write(self, key: Any, before: Any, after: Any) -> None:
        """Undo the change from `before` to `after`."""

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        """Return whether `write` can both undo this change and, reversed, repeat it."""
        return self.restorable(key, before, after) and self.restorable(key, after, before)

    def get_value(self, key: Any) -> Any:
        """Return what the entry held at the last scan."""
        return self.saved.get(key, GONE)


class Frozen(Part):
    """Never changes itself, but leads to what may."""

    def guard(self) -> Guard:
        return [], []

    def weight(self) -> int:
        return 0


class StateChange:
    def __init__(self, part: Part, difference: Difference, name: str, holder: str) -> None:
        self.part = part
        self.key, self.before, self.after = difference
        self.name = name
        self.holder = holder
        self.by_import = False
        """A library made it while it was first imported."""
        self.left_by_fixture = ""
        self.drops_closed_handle = False
        """`before` is a connection or the like that has been closed. `Tally.balance` sets this."""
        self.harm: Harm | None = None
        self.is_own: bool | None = None
        """`Leaks` computes these two once."""

    def can_restore(self) -> bool:
        difference = self.key, self.before, self.after
        return not self.drops_closed_handle and self.part.restorable(*difference)

    def can_pin(self) -> bool:
        difference = self.key, self.before, self.after
        return not self.drops_closed_handle and self.part.can_pin(*difference)

    def between(self, before: Any, after: Any) -> StateChange:
        change = StateChange(self.part, (self.key, before, after), self.name, self.holder)
        change.by_import = self.by_import
        return change


class WatchedDict:
    """Among a guard's containers, a dictionary whose writes the `DictWatcher` reports."""

    __slots__ = ("mapping",)

    def __init__(self, mapping: dict[Any, Any]) -> None:
        self.mapping = mapping


def guard_of(mapping: dict[Any, Any]) -> Guard:
    """Before Python 3.14 a dictionary has a version counter, which needs no callback."""
    view = memory.version(mapping)
    return ([], [WatchedDict(mapping)]) if view is None else ([view], [])
