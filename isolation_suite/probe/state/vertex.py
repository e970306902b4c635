"""A watched object and the ways to it, of which the best is its name."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from isolation_suite.probe.state.part import Part
from isolation_suite.probe.state.plain import BUILTINS, class_name

__builtins__ = BUILTINS

PROCESS = -1
"""The tier of state that belongs to the process rather than to a module."""
_MOST_ANCESTORS = 400


class Root:
    """A name to start from. The lowest `tier` wins, then the shortest path, then `order`."""

    __slots__ = ("name", "order", "tier")

    def __init__(self, name: str, tier: int = 0, order: int = 0) -> None:
        self.name = name
        self.tier = tier
        self.order = order


class Revision:
    """Counts the changes to a vertex's edges and root. It keeps no tracked object alive."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


_get_count = attrgetter("count")


class Vertex:
    __slots__ = (
        "_cached_path",
        "alive",
        "edges",
        "era",
        "inner_zone",
        "is_retained",
        "parts",
        "reach",
        "revision",
        "root",
        "target",
        "weight",
        "zone",
    )

    def __init__(self, target: Any, reach: int, zone: str, era: int) -> None:
        self.target = target
        self.era = era
        """`Graph.era` when it was first seen."""
        self.reach = reach
        """How many further steps are followed."""
        self.parts: list[Part] = []
        self.edges: dict[tuple[Part, Any], None] = {}
        """Each part that holds it, with the key."""
        self.root: Root | None = None
        self.revision = Revision()
        self._cached_path: tuple[str, list[Revision], int] | None = None
        """With the revisions of the vertices that it was derived from, and their sum."""
        self.weight = 0
        self.alive = True
        self.is_retained = False
        self.zone = zone
        """The test file that alone holds it, or empty."""
        self.inner_zone = zone
        """The zone of what it holds. It differs from its own for the test module itself."""

    def is_held(self) -> bool:
        """Whether a root still leads to it."""
        seen = {self}
        trail = [iter(self.edges)]
        while trail and not self.root:
            edge = next(trail[-1], None)
            if edge is None:
                trail.pop()
            elif (holder := edge[0].vertex).root:
                return True
            elif holder not in seen:
                seen.add(holder)
                trail.append(iter(holder.edges))
        return self.root is not None

    def path(self) -> str:
        if self.root and self.root.tier <= 0:
            return self.root.name
        if self._cached_path:
            path, revisions, total = self._cached_path
            if sum(map(_get_count, revisions)) == total:
                return path
        path, visited = self._find_path()
        revisions = [vertex.revision for vertex in visited]
        self._cached_path = path, revisions, sum(map(_get_count, revisions))
        return path

    def _find_path(self) -> tuple[str, set[Vertex]]:
        """Return the best name, and the vertices that the search for it has visited."""
        found: list[tuple[int, int, int, str]] = []
        level: list[tuple[Vertex, tuple[tuple[Part, Any], ...]]] = [(self, ())]
        seen = {self}
        while level:
            for each, steps in level:
                if root := each.root:
                    path = root.name
                    for part, key in steps:
                        path = part.name(path, key)
                    found.append((root.tier, len(steps), root.order, path))
            if found and (min(found)[0] <= 0 or len(seen) > _MOST_ANCESTORS):
                break
            below, level = level, []
            passed = frozenset(seen)
            for each, steps in below:
                for edge in each.edges:
                    # A root is kept once for each way into it, since its names may differ.
                    if (holder := edge[0].vertex) not in seen or (
                        holder.root and holder not in passed
                    ):
                        seen.add(holder)
                        level.append((holder, (edge, *steps)))
        return min(found)[-1] if found else f"<{class_name(type(self.target))}>", seen

    def words(self, is_inner: Callable[[Part, str], bool]) -> set[str]:
        """Code must use one of these names to get at it. Empty if there is another way.

        A name that `is_inner` says little, so the names of what has it are taken instead.
        """
        found: set[str] = set()
        level, seen, is_parameter = [self], {self}, False
        for each in level:
            if each.root:
                name = each.root.name
                if each.root.tier == PROCESS:
                    return set()
                of_pytest = name.startswith(("fixture(", "parameter("))
                found.add(name.split("'")[-2] if of_pytest else name.split(".")[-1])
                is_parameter |= name.startswith("parameter(")
            for part, key in each.edges:
                spelled = part.is_named and type(key) is str and not key.startswith("__")
                if spelled and not (len(each.edges) == 1 and is_inner(part, key)):
                    found.add(key)
                elif part.vertex not in seen:
                    seen.add(part.vertex)
                    level.append(part.vertex)
        # What has a name as well may be a parameter of other tests, under other names.
        return set() if is_parameter and len(found) > 1 else found
