"""All watched objects and the ways to reach them, from which each gets its name."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from isolation_suite.probe.state import catalog
from isolation_suite.probe.state.copies import alike
from isolation_suite.probe.state.failures import FailureRecorder, record_failure
from isolation_suite.probe.state.kinds.caches import CACHED_FUNCTION
from isolation_suite.probe.state.part import WHOLE, Difference, Entries, Part, StateChange
from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    MODULES,
    can_be_patched,
    class_module,
    class_name,
    identity,
    is_a,
    is_atom,
    module_namespace,
)
from isolation_suite.probe.state.vertex import Root, Vertex
from isolation_suite.probe.state.zones import Zones

__builtins__ = BUILTINS

_Value = TypeVar("_Value")

DEEP = 12
"""How many steps from the project's modules the objects of libraries are followed."""
IN_USE = 6
"""How many steps are followed into a library that a test calls."""
MOST_OBJECTS = 500_000
_MAX_UNCOUNTED_CHILDREN = 10_000
_LIBRARY_BUDGET = 3_000
"""For the insides of libraries that the project neither names nor calls."""
_CONTAINERS = (dict, list, set, tuple, deque)


class _ChangedPart(NamedTuple):
    part: Part
    earlier_entries: Entries
    differences: list[Difference]


class Graph:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.vertices: dict[int, Vertex] = {}
        self.ignored: dict[int, object] = {}
        self.on_named: Callable[[Any], None] = lambda module: None
        """Told of each module, or module name, that the project refers to."""
        self.on_class: Callable[[Vertex], None] = lambda vertex: None
        self.on_names: Callable[[tuple[str, ...]], None] = lambda names: None
        """Told of the globals and attributes that each of the project's functions uses."""
        self.incomplete: str | None = None
        """Why some of the state is not watched."""
        self.retains_new_vertices = False
        """Each object that is first seen from now on stays tracked, even while nothing holds it."""
        self.defers_new_vertices = False
        """The changes of this scan are about to be restored, so their values are not explored."""
        self.defers_links = False
        """Likewise the values that they replace stay tracked, and need not be explored again."""
        self.era = 0
        """Counts the tests and imports."""
        self.catalog = catalog.Catalog(places)
        self.zones = Zones(lambda function: self.on_named(function.__module__))
        self.revision = 0
        """Grows with each new root or link, since either can give an object a new name."""
        self._roots: dict[Vertex, None] = {}
        self._queue: deque[Vertex] = deque()
        self._loose: list[Vertex] = []
        self._deferred: dict[Part, list[Any]] = {}
        """The keys whose new values have not been explored."""
        self._hurried: set[int] = set()
        """What was hurried when it was let go. It may be put back."""
        self._weight = 0
        self._limit = MOST_OBJECTS
        self._library_budget = _LIBRARY_BUDGET

    def plant(self, target: Any, root: Root, reach: int, *parts: Part) -> Vertex | None:
        """Watch an object under a name. `explore` then follows what it holds."""
        vertex = self.vertices.get(identity(target))
        if vertex is None:
            plan = () if parts else self.catalog.plan(target)
            if not (plan or parts) or identity(target) in self.ignored:
                return None
            vertex = self._create(target, reach, plan, "")
            for part in parts:
                self.attach(vertex, part)
        if vertex.root is None or root.tier < vertex.root.tier:
            vertex.root, self._roots[vertex] = root, None
            vertex.revision.count += 1
            self.revision += 1
        self.deepen(vertex, reach)
        return vertex

    def uproot(self, vertex: Vertex | None, root: Root) -> None:
        if vertex is not None and vertex.root is root:
            vertex.root = None
            vertex.revision.count += 1
            del self._roots[vertex]
            self._loose.append(vertex)
            self._sweep()

    def deepen(self, vertex: Vertex, reach: int) -> None:
        if reach > vertex.reach:
            vertex.reach = reach
            self._queue.append(vertex)

    def attach(self, vertex: Vertex, part: Part) -> None:
        part.vertex = vertex
        # The guard comes first, so that what another thread does meanwhile is not lost.
        self.zones.add(part)
        try:
            part.saved = _read_with_retry(part.read)
        except Exception as error:
            record_failure(_describe_target(part.target), error)
            self.zones.remove(part)
            return
        vertex.parts.append(part)
        self._check_size(part)
        weight = part.weight()
        vertex.weight += weight
        self._weight += weight

    def _check_size(self, part: Part) -> None:
        if part.partial and part.vertex.reach > IN_USE:
            self.incomplete = f"a {class_name(type(part.target))} is too large to compare"

    def explore(self, *, library: bool = False) -> None:
        """Follow new objects breadth first, so that the budget cuts off the remotest."""
        start = self._weight
        self._limit = start + self._library_budget if library else MOST_OBJECTS
        while self._queue:
            vertex = self._queue.popleft()
            if vertex.alive and vertex.reach > 0:
                for part in vertex.parts:
                    self._follow(part, self._list_children(part))
        if library:
            self._library_budget -= self._weight - start
        elif self._weight >= self._limit:
            self._note_limit()

    def _note_limit(self) -> None:
        self.incomplete = f"the state has more than {MOST_OBJECTS:,} objects"

    def _list_children(self, part: Part) -> Iterable[tuple[Any, Any]]:
        """Return none if the limit would cut them off, so that it is left to the other state."""
        room = MOST_OBJECTS - self._weight
        is_small = part.count_children() <= max(room, _MAX_UNCOUNTED_CHILDREN)
        if is_small or self._limit != MOST_OBJECTS:
            return part.children()
        new_identities = set()
        for _, value in part.children():
            is_new = identity(value) not in self.vertices
            if is_new and type(value) is not tuple and self.catalog.plan(value):
                new_identities.add(identity(value))
                if len(new_identities) > room:
                    self._note_limit()
                    return ()
        return part.children()

    def leading_to(self, names: Collection[str], stores: Collection[str]) -> list[Part]:
        """The parts on the way to the state of these names, which is in one of these stores."""
        found = []
        level = [(vertex, vertex.root.name) for vertex in self._roots if vertex.root]
        for vertex, path in level:
            if any(name.startswith(self.places.canonical(path)) for name in names):
                for part in vertex.parts:
                    # The process's own parts have no name, and some are slow to read.
                    if path or part.links or {part.store, part.store_of([])} & {*stores}:
                        found.append(part)
                        steps = ((inner, part.name(path, key)) for key, inner in part.links.items())
                        level += [step for step in steps if step[1] != path]
        return list(dict.fromkeys(found))

    def changes(
        self, *, thorough: bool = True, among: Sequence[Part] | None = None
    ) -> list[StateChange]:
        """What changed since the last call, in all parts or `among` these.

        Unless `thorough`, a place that changes for the first time is left to a later call.
        """
        changed_parts = self._scan(thorough, among)
        earlier = {each.part: each.earlier_entries for each in changed_parts}
        changes = []
        for part, _, differences in changed_parts:
            with FailureRecorder(_describe_target(part.target)):
                changes += self._named(part, differences, earlier)
        self._update_links(changed_parts)
        return changes

    def discard_changes(self, *, thorough: bool = True) -> None:
        """As `changes`, without the cost of naming them."""
        self._update_links(self._scan(thorough, None))

    def _scan(self, thorough: bool, among: Sequence[Part] | None) -> list[_ChangedPart]:
        changed_parts = []
        for part in self.zones.suspects(thorough=thorough) if among is None else among:
            saved = part.saved
            try:
                if differences := _read_with_retry(part.differences):
                    changed_parts.append(_ChangedPart(part, saved, differences))
                    part.restless |= self.zones.learns
            except Exception as error:
                record_failure(_describe_target(part.target), error)
        return changed_parts

    def _update_links(self, changed_parts: Sequence[_ChangedPart]) -> None:
        if not (changed_parts or self._deferred):
            return
        keys_by_part = self._deferred
        for part, _, differences in changed_parts:
            keys_by_part.setdefault(part, []).extend([key for key, _, _ in differences])
        self._deferred = keys_by_part if self.defers_new_vertices else {}
        if self.defers_links:
            return
        for part, keys in keys_by_part.items():
            self._check_size(part)
            self._relink(part, keys)
        self.explore()
        self._sweep()

    def has_deferred_vertices(self) -> bool:
        return bool(self._deferred)

    def hurry(self, change: StateChange, since_era: int) -> None:
        """Have hasty scans cover what `change` has put in place, and the new objects inside it."""
        links = change.part.links
        self.zones.hurry(change.part)
        held = [links[change.key]] if change.key in links else []
        if change.key == WHOLE:
            held = [vertex for vertex in links.values() if vertex.era >= since_era]
        seen = set(held)
        for vertex in held:
            for part in vertex.parts:
                self.zones.hurry(part)
                new = {inner for inner in part.links.values() if inner.era >= since_era} - seen
                seen |= new
                held += new

    def hurry_object(self, target: object) -> None:
        """As `hurry`, for an object that no tracked container holds, such as a module."""
        vertex = self.vertices.get(identity(target))
        for part in vertex.parts if vertex else ():
            self.hurry(StateChange(part, (WHOLE, GONE, GONE), "", ""), part.vertex.era)

    def _named(
        self, part: Part, found: list[Difference], earlier: dict[Part, Any]
    ) -> list[StateChange]:
        found = [d for d in found if part.reports(*d) and not self._equal(part, d, earlier)]
        if not found:
            return []
        path = part.vertex.path()
        return [StateChange(part, d, part.name(path, d[0]), part.holder(path, d[0])) for d in found]

    def _equal(self, part: Part, difference: Difference, earlier: dict[Part, Any]) -> bool:
        key, before, after = difference
        if part.by_value:
            return False
        # An equal copy is no substitute where something else still holds the original.
        held = part.links.get(key)
        shared = held is not None and (len(held.edges) > 1 or held.root is not None)
        if shared and type(before) is not tuple:
            return False
        return self.alike(before, after, earlier)

    def alike(self, before: Any, after: Any, earlier: dict[Part, Any] | None = None) -> bool:
        """Whether `after` is a faithful copy of what `before` was at the last look."""

        def remembered(value: object) -> dict[type[Part], Any]:
            vertex = self.vertices.get(identity(value))
            return {type(p): earlier.get(p) for p in vertex.parts} if vertex and earlier else {}

        return alike(before, after, self.catalog, remembered)

    def _create(self, target: Any, reach: int, plan: catalog.Plan, zone: str) -> Vertex:
        vertex = self.vertices[identity(target)] = Vertex(target, reach, zone, self.era)
        for kind in plan:
            try:
                self.attach(vertex, kind(target))
            except Exception as error:
                record_failure(_describe_target(target), error)
        for part in vertex.parts if identity(target) in self._hurried else ():
            self.zones.hurry(part)
        vertex.is_retained = self.retains_new_vertices
        self._queue.append(vertex)
        return vertex

    def _follow(self, part: Part, children: Iterable[tuple[Any, Any]]) -> None:
        parent = part.vertex
        plans = self.catalog.plans
        for key, value in children:
            if plans.get(identity(type(value))) == () or value is GONE:
                continue
            plan = self.catalog.plan(value)
            reach = self._reach(value, plan, parent, key) if plan else -1
            if reach < 0:
                continue
            vertex = self.vertices.get(identity(value))
            if vertex is not None:
                self.deepen(vertex, reach)
                if vertex.zone != parent.inner_zone:
                    self.zones.share(vertex)
            elif self._weight >= self._limit or identity(value) in self.ignored:
                continue
            else:
                vertex = self._create(value, reach, plan, parent.inner_zone)
                if plan is catalog.CLASS:
                    self.on_class(vertex)
                elif type(value) is FunctionType and not vertex.zone:
                    self.on_named(value.__module__)
            if (part, key) not in vertex.edges:
                self.revision += 1
                vertex.revision.count += 1
            vertex.edges[part, key] = None
            part.links[key] = vertex

    def _reach(self, value: Any, plan: catalog.Plan, parent: Vertex, key: Any) -> int:
        """How far to follow a value. Below zero it is not watched at all."""
        near = parent.reach > IN_USE
        kind = type(value)
        if plan is catalog.MODULE:
            # A package holds its test modules, but that gives no other file a way to them.
            if near and not (parent.root and _is_submodule(value, parent.root.name, key)):
                self.on_named(value)
            # Those in sys.modules are watched from there, once their import has ended.
            name = module_namespace(value).get("__name__")
            listed = type(name) is not str or MODULES.get(name) is value
            return parent.reach - 1 if near and not listed else -1
        if kind is tuple:
            return -1 if all(map(is_atom, value)) else self._inner_reach(value, parent)
        if kind is FunctionType:
            return self._function_reach(value, near)
        if kind is CACHED_FUNCTION and self.places.origin(str(value.__module__)) is Origin.STANDARD:
            return -1
        if plan is not catalog.CLASS:
            return self._inner_reach(value, parent)
        module = class_module(value)
        origin = self.places.origin(module)
        if origin is Origin.PROJECT:
            # A class that a test defined is that test's own, and only its registration is shared.
            return -1 if _is_local_to_a_test(class_name(value)) else DEEP - 1
        if near and key != "__class__":
            self.on_named(module)
        if origin is Origin.TOOL or key == "__class__" or not can_be_patched(value):
            return -1
        if parent.reach == IN_USE and parent.root and parent.root.name == module:
            return IN_USE - 2
        return min(parent.reach - 1, 0 if origin is Origin.STANDARD else 1)

    def _inner_reach(self, value: Any, parent: Vertex) -> int:
        """The project's own containers and objects are followed to any depth."""
        if parent.reach >= DEEP - 3 and (
            is_a(value, _CONTAINERS)
            or self.places.origin(class_module(type(value))) is Origin.PROJECT
        ):
            return min(parent.reach, DEEP - 1)
        return parent.reach - 1

    def _function_reach(self, function: FunctionType, near: bool) -> int:
        module = function.__module__
        if type(module) is not str:
            return -1
        if self.places.origin(module) is not Origin.PROJECT:
            if near:
                self.on_named(module)
            return 0 if self.catalog.plan(function) is not catalog.FUNCTION else -1
        names = function.__code__.co_names
        self.on_names(names)
        for name in MODULES.keys() & names:
            self.on_named(name)
        # There can be tens of thousands of tests, and most have nothing in which to keep state.
        bare = not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
        return -1 if bare and function.__name__.startswith("test") else DEEP - 2

    def _relink(self, part: Part, changed_keys: Sequence[Any]) -> None:
        if not part.vertex.alive or part.vertex.reach <= 0:
            return
        self._limit = 0 if self.defers_new_vertices else MOST_OBJECTS
        # The first time covers all children, since a budget may have cut some of them off.
        if part.is_fully_linked:
            children = part.select_children(changed_keys)
            linked_keys = [key for key in dict.fromkeys(changed_keys) if key in part.links]
        else:
            children, linked_keys = dict(self._list_children(part)), list(part.links)
            part.is_fully_linked = part.has_entries_as_children and not self.defers_new_vertices
        for key in linked_keys:
            vertex = part.links[key]
            if children.get(key) is vertex.target:
                del children[key]
            else:
                del part.links[key], vertex.edges[part, key]
                vertex.revision.count += 1
                self._loose.append(vertex)
        self._follow(part, children.items())

    def _sweep(self) -> None:
        """Let go of what is no longer reachable, so that it dies as it would unwatched."""
        while self._loose:
            vertex = self._loose.pop()
            if not vertex.alive or vertex.is_retained or vertex.is_held():
                continue
            vertex.alive = False
            del self.vertices[identity(vertex.target)]
            self._weight -= vertex.weight
            for part in vertex.parts:
                self.zones.remove(part)
                if part.hurried:
                    self._hurried.add(identity(vertex.target))
                for key, child in part.links.items():
                    del child.edges[part, key]
                    child.revision.count += 1
                    self._loose.append(child)
                part.links.clear()
            # Parts and their vertex refer to each other, and the collector may be a while.
            vertex.parts = []


def _read_with_retry(read: Callable[[], _Value]) -> _Value:
    """Another thread may resize a container while it is read, which raises `RuntimeError`."""
    try:
        return read()
    except RuntimeError:
        return read()


def _describe_target(target: object) -> str:
    if target is None:
        return "the state of the process"
    return f"a {class_module(type(target))}.{class_name(type(target))}"


def _is_submodule(module: Any, package: str, key: Any) -> bool:
    return type(key) is str and MODULES.get(f"{package}.{key}") is module


def _is_local_to_a_test(name: str) -> bool:
    outer, local, _ = name.partition(".<locals>")
    return bool(local) and outer.rpartition(".")[2].startswith("test")
