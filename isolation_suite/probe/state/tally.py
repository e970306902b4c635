"""Adds up the changes of several looks into what a test or a fixture did on balance."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from isolation_suite.probe.state.graph import Graph
from isolation_suite.probe.state.handles import is_closed_handle
from isolation_suite.probe.state.part import Part, StateChange
from isolation_suite.probe.state.plain import BUILTINS, identity

__builtins__ = BUILTINS

Place = tuple[Part, Any]


class Tally:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.changes: dict[Place, StateChange] = {}

    def add(self, changes: Iterable[StateChange]) -> None:
        for change in changes:
            place = change.part, change.key
            if first := self.changes.get(place):
                first.by_import &= change.by_import
                change = first.between(first.before, change.after)
                if self.is_void(change):
                    del self.changes[place]
                    continue
            self.changes[place] = change

    def is_void(self, change: StateChange) -> bool:
        if not change.part.reports(change.key, change.before, change.after):
            return True
        if change.part.by_value:
            return bool(change.before == change.after)
        return self._graph.alike(change.before, change.after)

    def balance(self) -> list[StateChange]:
        """Less edits to something that was thrown away, unless what threw it away is a change.

        The edits that closed a dropped handle are left out too, since undoing them opens nothing.
        """
        changes = list(self.changes.values())
        for change in changes:
            change.drops_closed_handle = is_closed_handle(change.before, self._graph.places)
        for drop in [change for change in changes if change.drops_closed_handle]:
            changes = [change for change in changes if not _is_inside(change, drop)]
        names = tuple(change.name for change in changes if change.part.vertex.alive)
        return [c for c in changes if c.part.vertex.alive or c.name.startswith(names)]


def _is_inside(change: StateChange, drop: StateChange) -> bool:
    return change.part.target is drop.before or change.name.startswith(f"{drop.name}.")


class FixtureTally(Tally):
    """What a wider fixture did in setting up, and later in tearing down."""

    def __init__(self, graph: Graph, owner: str, name: str, node: str) -> None:
        super().__init__(graph)
        self._era = graph.era
        self.owner = owner
        self.name = name
        self.node = node
        """See `TornDown.node`."""
        self.alters = False
        """Its setup did more than warm libraries up."""
        self._since: dict[Place, Any] = {}
        """The value that each place had before anything changed it in the fixture's lifetime."""

    def witness(self, changes: Iterable[StateChange]) -> None:
        for change in changes:
            self._since.setdefault((change.part, change.key), change.before)

    def left_behind(self, teardown: Tally) -> list[StateChange]:
        set_up_values = {identity(change.after) for change in self.changes.values()}
        for place, change in teardown.changes.items():
            vertex = change.part.vertex
            if vertex.era >= self._era and identity(vertex.target) in set_up_values:
                continue  # The setup made this object, so the change that holds it says all.
            self.changes[place] = change.between(
                self._since.get(place, change.before), change.after
            )
        for place, change in list(self.changes.items()):
            now = change.part.saved.get(change.key, change.after)
            if self.is_void(change) or self.is_void(change.between(change.before, now)):
                del self.changes[place]
        return self.balance()
