"""Assigns recorded values to their locations, and takes them out again."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from isolation_suite.model.state import Store
from isolation_suite.probe.state.failures import FailureRecorder
from isolation_suite.probe.state.part import StateChange
from isolation_suite.probe.state.plain import BUILTINS, identity

__builtins__ = BUILTINS

_ADDITIVE_STORES = (Store.SET, Store.CACHE, Store.SERVER)


def is_additive(change: StateChange) -> bool:
    """Return whether it is written as a difference, so that other changes can be in place too."""
    store = change.part.store_of(change.before)
    if store in (Store.LIST, Store.DEQUE) and type(change.after) is list:
        return set(map(identity, change.before)) <= set(map(identity, change.after))
    return store in _ADDITIVE_STORES


@dataclass(frozen=True)
class Assignment:
    """A recorded change that is in place."""

    change: StateChange
    previous_value: Any


def assign_change(change: StateChange) -> Assignment | None:
    """Repeat `change`. Return None if its location has that value already."""
    part, previous_value = change.part, change.before
    if part.vertex.alive and not is_additive(change):
        previous_value = part.get_value(change.key)
        if previous_value is change.after or (part.by_value and previous_value == change.after):
            return None
    write_value(change, change.after, previous_value)
    return Assignment(change, previous_value)


def revert_assignments(assignments: Iterable[Assignment], overwritten: Container[str]) -> None:
    """`overwritten` names the locations that a fixture which is still active has written since."""
    for assignment in reversed(list(assignments)):
        change = assignment.change
        if is_additive(change) or not change.part.vertex.alive:
            write_value(change, assignment.previous_value, change.after)
        elif change.name not in overwritten:  # A test may have left an equal copy of the value.
            write_value(change, assignment.previous_value, change.part.get_value(change.key))


def write_value(change: StateChange, value: Any, current_value: Any) -> None:
    if change.part.vertex.alive:
        with FailureRecorder(f"a pinned value in {change.part.store}"):
            change.part.write(change.key, value, current_value)
        return
    try:
        change.part.write(change.key, value, current_value)
    except Exception:  # No test can reach the object, which may have been closed meanwhile.
        return
