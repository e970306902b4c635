"""Puts every kind of state into one graph."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

from isolation_suite.model.secrets import mask_value
from isolation_suite.probe.state.graph import Graph
from isolation_suite.probe.state.kinds import chroma, classes, contexts, process
from isolation_suite.probe.state.kinds.files import Files
from isolation_suite.probe.state.kinds.loggers import Loggers
from isolation_suite.probe.state.kinds.modules import Modules
from isolation_suite.probe.state.kinds.servers import Servers
from isolation_suite.probe.state.kinds.threads import Threads
from isolation_suite.probe.state.leaks import Leaks
from isolation_suite.probe.state.part import Part, StateChange
from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import (
    BUILTINS,
    class_module,
    class_name,
    identity,
    loaded,
)
from isolation_suite.probe.state.vertex import PROCESS, Root, Vertex

__builtins__ = BUILTINS

_GENERATORS = {"random": ("_inst", "random"), "numpy.random.mtrand": ("_rand", "numpy.random")}


class Observer:
    def __init__(self, places: Places, wanted: Callable[[str], bool]) -> None:
        self.places = places
        self.graph = graph = Graph(places)
        self.leaks = Leaks(graph)
        self.modules = Modules(graph, self._on_module)
        self.files = Files(places, wanted)
        self.servers = Servers()
        self.import_path = process.ImportPath(sys.path)
        self._settings = process.Settings()
        self._registries = classes.Registries()
        self._stores: chroma.Stores | None = None
        self._project_classes: list[Vertex] | None = []
        """None once the project is known to ask for subclasses."""
        graph.on_class = self._on_class
        graph.on_names = self._on_names

    def start(self, conftests: Iterable[ModuleType]) -> None:
        graph, places = self.graph, self.places
        graph.plant(self.modules.target, Root("sys.modules", PROCESS), 0, self.modules)
        graph.plant(sys.path, Root("sys.path", PROCESS), 0, self.import_path)
        graph.plant(sys.argv, Root("sys.argv", PROCESS), 0, process.Arguments(sys.argv))
        self._add(process.Environment(None), "os.environ")
        self._add(process.ChildEnvironment(), "os.environ")
        self._add(Loggers(), reach=3)
        for part in (self._settings, process.Handlers(None), process.TimeZone(), Threads(places)):
            self._add(part)
        self._add(self._registries)
        self._add(self.files)
        self._add(self.servers)
        self.modules.start(conftests)
        # Compiling the patterns later would cost each fork, and use builtins that tests patch.
        mask_value("name", "token=" + "x" * 32)

    def stop(self) -> None:
        self.modules.stop()
        self.files.stop()

    def listen(self, on: bool) -> None:
        """Follow imports and writes as they happen."""
        self.modules.listening = self.files.listening = on
        if on and self._stores:
            self.files.expect_unannounced_writes()

    def changes(
        self, *, thorough: bool = True, among: Sequence[Part] | None = None
    ) -> list[StateChange]:
        changes = self.graph.changes(thorough=thorough, among=among)
        if among is None:
            self.modules.settle()
        return changes

    def discard_changes(self, *, thorough: bool = True) -> None:
        self.graph.discard_changes(thorough=thorough)
        self.modules.settle()

    def _add(self, part: Part, name: str = "", reach: int = 0) -> None:
        self.graph.plant(part, Root(name, PROCESS), reach, part)

    def _on_module(self, name: str) -> None:
        self._settings.add(process.settings_of(name))
        if name in _GENERATORS:
            attribute, public = _GENERATORS[name]
            self.graph.plant(loaded(name)[attribute], Root(public, PROCESS), 0)
        elif name == "_decimal":
            self._add(contexts.CurrentDecimalContext(None), "decimal.getcontext()")
        elif name == chroma.MODULE and not self._stores:
            # It counts open clients, and many modules name it. Putting it back would lose stores.
            registry = loaded(name).get(chroma.REGISTRY)
            self.graph.ignored[identity(registry)] = registry
            self._stores = chroma.Stores(self.files.counts)
            self._stores.is_new = self.files.created
            self.files.held_open = self._stores.holds
            self.files.store_in_use = self._stores.in_use
            self._add(self._stores)
            self.files.expect_unannounced_writes()

    def _on_class(self, vertex: Vertex) -> None:
        self._registries.add(vertex)
        if self.places.origin(class_module(vertex.target)) is not Origin.PROJECT:
            return
        if self._project_classes is not None:
            self._project_classes.append(vertex)
        elif not class_name(vertex.target).startswith("Test"):
            self.graph.attach(vertex, classes.Subclasses(vertex.target))

    def _on_names(self, names: tuple[str, ...]) -> None:
        if self._project_classes is not None and "__subclasses__" in names:
            known, self._project_classes = self._project_classes, None
            for vertex in known:
                if vertex.alive:
                    self._on_class(vertex)
