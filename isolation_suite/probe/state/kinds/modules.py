"""`sys.modules`, and how far into each module the watch looks."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import stdlib
from isolation_suite.probe.state.dict_watcher import WriteDetector
from isolation_suite.probe.state.failures import FailureRecorder
from isolation_suite.probe.state.graph import DEEP, IN_USE, Graph
from isolation_suite.probe.state.kinds.attributes import Globals, ToolGlobals
from isolation_suite.probe.state.kinds.containers import Mapping
from isolation_suite.probe.state.part import Difference, Entries
from isolation_suite.probe.state.places import Origin
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    MODULES,
    identity,
    is_a,
    loaded,
    module_namespace,
)
from isolation_suite.probe.state.vertex import Root, Vertex

__builtins__ = BUILTINS

_NAMED_LIBRARY, _NAMED_STANDARD, _OTHER_LIBRARY = 3, 2, 1
"""How many steps are followed into a module that the project names, and into one it does not."""
_BOOTSTRAP = loaded("_frozen_importlib")


class Modules(Mapping):
    """Takes each module into the graph as soon as its import ends.

    A test that imports a module and then alters it is so seen to alter it.
    """

    store = Store.MODULE
    has_entries_as_children = False

    def __init__(self, graph: Graph, on_module: Callable[[str], None]) -> None:
        super().__init__(MODULES)
        self.importing: str | None = None
        """The test file that is being imported."""
        self.defers_repeated_imports = False
        """The project's modules that are imported now are about to be dropped with all they hold.
        Only the first import of each is explored, for the libraries that it names."""
        self._explored_names: set[str] = set()
        self._deferred_names: set[str] = set()
        self._graph = graph
        self._on_module = on_module
        self._order = 0
        self._planted: dict[int, tuple[Vertex, Root]] = {}
        self._first: set[int] = set()
        self._asked_for: dict[str, bool] = {}
        """Modules that the project's code caused to be imported, and whether directly."""
        self._early: set[str] = set()
        """Modules that were named before their import had ended."""
        self._deepened: set[str] = set()
        self._new: set[str] = set()
        self._writes = WriteDetector(MODULES)
        self._is_saved_whole = False
        """No module was left out of `saved` for being unfinished."""
        self._thread = get_ident()
        self._announce = _BOOTSTRAP["_verbose_message"]
        self._loading: FrameType | None = None
        """The frame that is importing a library, unless another library's import has led to it."""
        self._unfinished: set[int] = set()
        self.around_library: Callable[[bool], None] = lambda ended: None
        """Told as such an import begins and ends."""
        self.listening = False
        graph.on_named = self._named

    def start(self, others: Iterable[ModuleType]) -> None:
        self.adopt([*list(MODULES.items()), *((None, module) for module in others)])
        self._first = set(self._planted)
        # Unlike a finder or a loader, this puts no frame beneath the module's own code.
        _BOOTSTRAP["_verbose_message"] = self._imported

    def stop(self) -> None:
        self.listening = False
        if _BOOTSTRAP["_verbose_message"] == self._imported:
            _BOOTSTRAP["_verbose_message"] = self._announce

    def _imported(self, message: str, *arguments: Any, **options: Any) -> None:
        self._announce(message, *arguments, **options)
        ended = message == "import {!r} # {!r}"
        wanted = ended or message.startswith("code object from")
        if wanted and self.listening and get_ident() == self._thread:
            self.listening, frame = False, sys._getframe(1)
            with FailureRecorder("an import"):
                if ended:
                    self._note(arguments[0], frame)
                    self._end_library(frame)
                else:
                    self._begin_library(frame)
            self.listening = True

    def _begin_library(self, frame: FrameType) -> None:
        loading = [each for each in _stack(frame) if each.f_code.co_name == "_load_unlocked"]
        if loading and self._loading not in loading:
            name = loading[0].f_locals["spec"].name
            if self._origin_of(name) is not Origin.PROJECT:
                self._loading = loading[0]
                self._tell(False, {identity(loaded(name))})

    def _end_library(self, frame: FrameType) -> None:
        if frame is self._loading:
            self._loading = None
            self._tell(True, set())

    def _tell(self, ended: bool, starting: set[int]) -> None:
        self._unfinished = _unfinished() | starting
        try:
            self.around_library(ended)
        finally:
            self._unfinished = set()

    def follow(self, name: str) -> bool:
        """Look deep into a library that is being called. False if its import has not ended."""
        planted = self._planted.get(identity(MODULES.get(name)))
        if planted:
            library = self._origin_of(name) is Origin.LIBRARY
            self._graph.deepen(planted[0], IN_USE if library else _NAMED_STANDARD)
            self._graph.explore()
        return bool(planted) or name not in MODULES

    def _note(self, name: str, frame: FrameType | None) -> None:
        places = self._graph.places
        direct = True
        while frame and not places.is_project_code(frame.f_globals):
            direct &= "importlib" in frame.f_code.co_filename
            frame = frame.f_back
        if frame:
            self._asked_for[name] = direct
        if (frame and direct) or places.origin(name) is Origin.PROJECT:
            unfinished = _unfinished()
            self._new.add("")  # It may be dropped again before the next look.
            self.adopt(
                (key, module)
                for key, module in list(MODULES.items())
                if identity(module) not in self._planted and self.saved.get(key) is not module
                if is_a(module, ModuleType) and identity(module_namespace(module)) not in unfinished
            )

    def adopt(self, modules: Iterable[tuple[str | None, Any]]) -> None:
        libraries = []
        for key, module in modules:
            if identity(module) in self._planted or not is_a(module, ModuleType):
                continue
            namespace = module_namespace(module)
            name = key or namespace.get("__name__")
            if type(name) is not str:
                continue
            origin = self._graph.places.origin(name, namespace)
            if origin is Origin.PROJECT and self._defers(name):
                self._deferred_names.add(name)
                continue
            self._explored_names.add(name)
            if not (vertex := self._plant(name, module, origin)):
                continue
            if origin is Origin.LIBRARY:
                libraries.append((name.count("."), vertex))
            elif origin is Origin.STANDARD:
                self._graph.deepen(vertex, stdlib.REACH.get(name, 0))
            with FailureRecorder("an import"):
                self._on_module(name)
        self._graph.explore()
        for _, vertex in sorted(libraries, key=lambda each: each[0]):
            self._graph.deepen(vertex, _OTHER_LIBRARY)
        self._graph.explore(library=True)

    def _defers(self, name: str) -> bool:
        """What a library's import leads to is a warm-up, and is not dropped."""
        return self.defers_repeated_imports and name in self._explored_names and not self._loading

    def end_deferral(self) -> None:
        """Track the deferred modules that have not been dropped."""
        self.defers_repeated_imports = False
        if self._deferred_names:
            names, self._deferred_names = self._deferred_names, set()
            self.adopt((name, MODULES.get(name)) for name in sorted(names))

    def _plant(self, name: str, module: ModuleType, origin: Origin) -> Vertex | None:
        part = ToolGlobals(module) if origin is Origin.TOOL else Globals(module)
        if name in stdlib.HIDDEN:
            part.hidden = part.hidden | set(stdlib.HIDDEN[name].split())
        # Modules enter sys.modules as their import ends, so a definition precedes its aliases.
        self._order += 1
        private = origin is Origin.STANDARD and name.startswith("_")
        alias = private or self._graph.places.is_test_code(module_namespace(module))
        root = Root({"posixpath": "os.path"}.get(name, name), 1 if alias else 0, self._order)
        vertex = self._graph.plant(module, root, DEEP if origin is Origin.PROJECT else 0, part)
        if vertex:
            self._planted[identity(module)] = vertex, root
            file = module_namespace(module).get("__file__")
            if (
                type(file) is str
                and file in self._graph.places.test_files
                and name not in self._early
            ):
                vertex.inner_zone = file
        return vertex

    def _named(self, module: Any) -> None:
        """Look further into a module that the project names."""
        planted = self._planted.get(
            identity(MODULES.get(module) if type(module) is str else module)
        )
        if planted is None and type(module) is str:
            self._early.add(module)
        if planted is None or planted[1].name in self._deepened:
            return
        vertex, root = planted
        self._deepened.add(root.name)
        origin = self._origin_of(root.name)
        if vertex.inner_zone:
            self._graph.zones.share(vertex)
        elif origin is Origin.LIBRARY:
            self._graph.deepen(vertex, _NAMED_LIBRARY)
        elif origin is Origin.STANDARD:
            self._graph.deepen(vertex, _NAMED_STANDARD)
            # `import http.client` names only `http`.
            for key in list(module_namespace(vertex.target)):
                if inner := self._planted.get(identity(MODULES.get(f"{root.name}.{key}"))):
                    self._graph.deepen(inner[0], _OTHER_LIBRARY)

    def read(self) -> Entries:
        entries = MODULES.copy()
        for key in entries.keys() - self.saved.keys() if self._unfinished else ():
            if identity(loaded(key)) in self._unfinished:
                del entries[key]
        return entries

    def guard(self) -> None:
        return None

    def children(self) -> Iterable[tuple[Any, Any]]:
        return ()

    def settle(self) -> None:
        """Take in new modules and let go of discarded ones, once their changes are known."""
        if self._new:
            names, self._new = self._new, set()
            self.adopt((name, module) for name, module in self.saved.items() if name in names)
            kept = self._first | set(map(identity, self.saved.values()))
            for key in self._planted.keys() - kept:
                self._graph.uproot(*self._planted.pop(key))

    def differences(self) -> list[Difference]:
        if not self._writes.poll_writes() and self._is_saved_whole and not self._unfinished:
            return []
        self._is_saved_whole = not self._unfinished
        found = super().differences()
        self._new |= {key for key, _, _ in found}
        return found

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        if type(key) is not str:
            return False
        places = self._graph.places
        if before is after:
            return False
        if before is not GONE:
            # pytest gives the name `conftest` to each such file in turn.
            return key != "conftest"
        package = key.partition(".")[0]
        origin = places.origin(key)
        if origin is Origin.TOOL:
            return False
        if not self._is_import(key, after):
            aliased = package != key and package in self._new
            return not aliased or self._origin_of(package) is Origin.PROJECT
        if origin is Origin.PROJECT and is_a(after, ModuleType):
            return not self._is_collected(module_namespace(after))
        if self.importing:
            return self._asked_for.get(key, False)
        folded = origin is Origin.LIBRARY and package != key and package in self._new
        return key in self._asked_for and not folded

    def _origin_of(self, package: str) -> Origin:
        return self._graph.places.origin(package)

    def _is_import(self, key: str, module: Any) -> bool:
        """As opposed to a stub that was put there."""
        if not is_a(module, ModuleType):
            return key in self._asked_for
        return module_namespace(module).get("__spec__") is not None

    def _is_collected(self, namespace: dict[str, Any]) -> bool:
        """Whether it is the test file itself or a package above it."""
        file = str(namespace.get("__file__")).removesuffix("__init__.py")
        return self.importing is not None and self.importing.startswith(file)

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.LOW if before is GONE and self._is_import(key, after) else Harm.HIGH

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        """Extension modules do not survive being imported twice."""
        if before is not GONE or self._origin_of(key) is not Origin.LIBRARY:
            return True
        return not is_native(key.partition(".")[0])

    def write(self, key: Any, before: Any, after: Any) -> None:
        library = self._origin_of(key) is Origin.LIBRARY and self._is_import(key, after)
        super().write(key, before, after)
        if before is GONE and library:
            for name in _family(key):
                del MODULES[name]
        parent, _, child = key.rpartition(".")
        planted = self._planted.get(identity(MODULES.get(parent)))
        package = planted[0].parts[0] if planted else None
        if not isinstance(package, Globals) or child not in package.submodules:
            return
        if package.namespace().get(child, GONE) is after:
            package.write(child, before, after)


def is_native(package: str) -> bool:
    files = (str(loaded(name).get("__file__")) for name in _family(package))
    return any(file.endswith((".so", ".pyd")) for file in files)


def _family(package: str) -> list[str]:
    return [name for name in list(MODULES) if f"{name}.".startswith(f"{package}.")]


def _unfinished() -> set[int]:
    """The globals of the modules whose code is still running."""
    frames = _stack(sys._getframe(1))
    return {identity(frame.f_globals) for frame in frames if frame.f_code.co_name == "<module>"}


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
