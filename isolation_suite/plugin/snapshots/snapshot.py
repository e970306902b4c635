"""Captures named leaves, restores them, and takes the census of the rest."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Hashable, Iterable, Mapping, MutableMapping
from contextlib import suppress
from typing import Self

from isolation_suite.errors import UsageError
from isolation_suite.plugin.snapshots.cells import Cells, Change
from isolation_suite.plugin.snapshots.tree import (
    Address,
    Missing,
    Reading,
    Tree,
    dotted,
    keys,
    same,
)


class ConfigLeakError(AssertionError):
    """A leaf that no snapshot names was changed, or a subtree was replaced."""


def describe(problems: Iterable[str]) -> str:
    # Values are left out: configuration holds secrets, and failures reach CI logs.
    return "\n  ".join(["The configuration census failed:", *dict.fromkeys(problems)])


class ConfigSnapshot:
    """`with ConfigSnapshot(settings, "bridge.snapshot_path"):` for wider fixtures and unittest.

    A leaf is a dotted name, or a tuple of keys where a key holds a dot or is no string.
    """

    def __init__(self, config: object, /, *leaves: str | tuple[Hashable, ...]) -> None:
        __tracebackhide__ = True
        if isinstance(config, str) or not all(isinstance(n, str | tuple) and n for n in leaves):
            raise UsageError(
                "A snapshot takes the configuration object and then each leaf's name, "
                'as in config_snapshot(settings, "bridge.snapshot_path", "bridge.retries").'
            )
        self._named = [tuple(n.split(".")) if isinstance(n, str) else n for n in leaves]
        self._tree = Tree(config, self._named)
        for name in self._named:
            _require_leaf(self._tree, name)
        self._values = {name: self._tree.get(name) for name in self._named}
        self._before, again = self._tree.read(), self._tree.read()
        # A clock or a view that is built on each read says nothing about the test.
        self._unsteady = _changed_leaves(self._before, again) | _replaced(self._before, again)
        self._cells = Cells(self._tree, self._before.nodes.values())
        self._left = self._before
        self._replaced: set[Address] = set()
        self._stuck: list[Address] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        __tracebackhide__ = True
        self.restore()
        if problems := self.census():
            raise ConfigLeakError(describe(problems))

    def restore(self) -> None:
        """Put back the named leaves. Everything else stays as it is, for the census."""
        self._replaced = _replaced(self._before, self._tree.read()) - self._unsteady
        others = [change for change in self._cells.changes() if self._is_unnamed(change)]
        self._stuck = self._put_back(self._named)
        now = [change.cell for change in self._cells.changes()]
        for change in others:
            if change.cell not in now:
                change.redo()
        self._left = self._tree.read()

    def census(self) -> list[str]:
        """After `restore`: what is wrong. Leaks are put back too, so that they have no victim."""
        self._unpin()
        now = self._tree.read()
        # What has moved since `restore` was somebody else's to undo.
        undone = _changed_leaves(self._left, now) | _replaced(self._left, now)
        leaked = _changed_leaves(self._before, self._left) - undone - self._unsteady
        displaced = self._replaced - undone
        if leaked or displaced:
            beneath = {leaf for leaf in self._before.leaves if _is_under(leaf, displaced)}
            self._put_back(leaked | displaced | beneath)
        unnamed = [a for a in leaked if a not in self._named and not _is_under(a, self._replaced)]
        return [
            *(
                f"the subtree {node} was replaced, which code that holds the old one cannot see. "
                "Name its leaves in the snapshot and assign them one by one."
                for node in sorted(map(dotted, self._replaced))
            ),
            *(
                f"{leaf} changed, but no snapshot names it. Add {leaf!r} to the snapshot."
                for leaf in sorted(map(dotted, unnamed))
            ),
            *(
                f"{leaf} could not be restored. Give it a setter, or undo what it is read from."
                for leaf in map(dotted, self._stuck)
            ),
        ]

    def _is_as_captured(self, address: Address) -> bool:
        if address in self._before.nodes:
            return self._tree.get(address) is self._before.nodes[address]
        captured = self._before.leaves.get(address, Missing.ABSENT)
        return address in self._unsteady or same(self._tree.value(address), captured)

    def _is_unnamed(self, change: Change) -> bool:
        """Whether this is the own cell of a subtree or of a plain leaf that was not named."""
        addresses = [
            (*address, change.key)
            for address, node in self._before.nodes.items()
            if node is change.store.holder
        ]
        if any(address in self._named for address in addresses):
            return False
        if any(address in self._before.nodes for address in addresses):
            return True
        # A property may keep what it was assigned in a public attribute beside it.
        return any(
            address in self._before.leaves
            and not any(
                name[:-1] == address[:-1] and _alike(change.after, self._tree.get(name))
                for name in self._named
            )
            for address in addresses
        )

    def _put_back(self, addresses: Collection[Address]) -> list[Address]:
        """Undo every change, then redo each one that these addresses do not depend on."""
        left = {address: self._tree.get(address) for address in addresses}
        changes = self._cells.changes()
        kept: set[tuple[int, Hashable]] = set()
        self._undo_all_but(kept)
        reached = [address for address in addresses if self._is_as_captured(address)]
        for change in changes:
            # A cache in front of a leaf, as Django keeps, would hide that this is its storage.
            if any(_carries(change, a[-1], self._tree.get(a), left[a]) for a in reached):
                continue
            change.redo()
            if all(map(self._is_as_captured, reached)):
                kept.add(change.cell)
            else:
                self._undo_all_but(kept)
        return [a for a in addresses if a not in reached and not self._assign(a)]

    def _undo_all_but(self, kept: Collection[tuple[int, Hashable]]) -> None:
        for change in self._cells.changes():
            if change.cell not in kept:
                change.undo()

    def _assign(self, address: Address) -> bool:
        """For storage that we cannot see. Deleting comes first, since assigning may pin."""
        if address not in self._values:
            return False
        node, key, value = self._tree.get(address[:-1]), address[-1], self._values[address]
        with suppress(Exception):
            if isinstance(node, MutableMapping):
                del node[key]
            else:
                delattr(node, str(key))
        if not self._is_as_captured(address):
            with suppress(Exception):
                if isinstance(node, MutableMapping):
                    node[key] = value
                else:
                    setattr(node, str(key), value)
        return self._is_as_captured(address)

    def _unpin(self) -> None:
        """Undo what holds a named leaf at its old value, as `monkeypatch`'s own undo leaves it."""
        for change in self._cells.changes():
            if change.store.holder is not os.environ and self._may_pin(change):
                reading = self._tree.read()
                change.undo()
                moved = _changed_leaves(reading, self._tree.read()) - self._unsteady
                if any(not self._is_backing(leaf, change) for leaf in moved):
                    change.redo()

    def _may_pin(self, change: Change) -> bool:
        # Pydantic notes assigned fields in a set.
        return any(
            _alike(change.after, value)
            or (isinstance(change.after, set) and name[-1] in change.after)
            for name, value in self._values.items()
        )

    def _is_backing(self, leaf: Address, change: Change) -> bool:
        """Whether this public attribute is where a named property keeps what it was assigned."""
        if leaf[-1] != change.key or leaf in self._named:
            return False
        values = [self._tree.value(name) for name in self._named]
        change.store.write(change.key, object())
        shows = not same(values, [self._tree.value(name) for name in self._named])
        change.undo()
        return shows


def _carries(change: Change, key: Hashable, before: object, after: object) -> bool:
    was = change.before is Missing.ABSENT or change.before is before
    return change.key == key and change.after is after and was


def _is_under(address: Address, nodes: Iterable[Address]) -> bool:
    return any(address[: len(node)] == node for node in nodes)


def _alike(stored: object, resolved: object) -> bool:
    """Equal, allowing for a getter that turns a stored string into a path or a number."""
    if isinstance(stored, str) or isinstance(resolved, str):
        return str(stored) == str(resolved)
    return same(stored, resolved)


def _changed_leaves(before: Reading, after: Reading) -> set[Address]:
    return {
        leaf
        for leaf in before.leaves | after.leaves
        if not same(before.leaves.get(leaf, Missing.ABSENT), after.leaves.get(leaf, Missing.ABSENT))
    }


def _replaced(before: Reading, after: Reading) -> set[Address]:
    """The outermost nodes that are no longer the same object."""
    moved = {at for at, node in before.nodes.items() if after.nodes.get(at) is not node}
    return {address for address in moved if address[:-1] not in moved}


def _require_leaf(tree: Tree, name: Address) -> None:
    __tracebackhide__ = True
    for end in range(1, len(name) + 1):
        parent = tree.get(name[: end - 1])
        to_be_added = end == len(name) and isinstance(parent, Mapping)
        if tree.get(name[:end]) is Missing.ABSENT and not to_be_added:
            known = sorted(map(str, keys(parent)))
            close = difflib.get_close_matches(str(name[end - 1]), known, n=1)
            hint = (
                f"Did you mean {dotted((*name[: end - 1], *close, *name[end:]))!r}?"
                if close
                else f"The names there are: {', '.join(known) or '(none)'}."
            )
            raise UsageError(f"The configuration has no {dotted(name[:end])!r}. {hint}")
    value = tree.get(name)
    if tree.is_node(value) and keys(value) and not _is_table(tree, name):
        example = dotted((*name, keys(value)[0]))
        raise UsageError(
            f"{dotted(name)!r} is a subtree. Name each leaf that changes, such as {example!r}."
        )


def _is_table(tree: Tree, name: Address) -> bool:
    """A flat dict on an object, such as HTTP headers, is one value."""
    value = tree.get(name)
    return (
        isinstance(value, dict)
        and not isinstance(tree.get(name[:-1]), Mapping)
        and not any(map(tree.is_node, value.values()))
    )
