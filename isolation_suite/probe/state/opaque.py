"""Notes the native code and the programs that a test uses, whose state no watch can see."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType, ModuleType

from isolation_suite.model.events import Opaque
from isolation_suite.plugin.disk import paths
from isolation_suite.plugin.fileevents import subscribe_to_commands
from isolation_suite.probe.state.kinds.modules import is_native
from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import (
    BUILTINS,
    class_module,
    identity,
    is_a,
    module_namespace,
)

__builtins__ = BUILTINS

_STANDARD = ("ctypes", "sqlite3", "socket", "ssl", "mmap", "readline", "curses", "tkinter")


class OpaqueUses:
    def __init__(self, places: Places, emit: Callable[[Opaque], None]) -> None:
        self.listening = False
        self._places, self._emit = places, emit
        self._heard: set[int] = set()
        self._packages: set[str] = set()
        subscribe_to_commands(self._on_command)

    def hear(self, frame: FrameType) -> None:
        if not self.listening or identity(frame.f_code) in self._heard:
            return
        self._heard.add(identity(frame.f_code))
        modules = [str(frame.f_globals.get("__name__"))]
        if self._places.is_project_code(frame.f_globals):
            modules = [_module_of(frame.f_globals.get(name)) for name in frame.f_code.co_names]
        for package in {module.partition(".")[0] for module in modules} - self._packages:
            self._packages.add(package)
            is_other = self._places.origin(package) in (Origin.LIBRARY, Origin.PROJECT)
            if package in _STANDARD or (is_other and is_native(package)):
                self._emit(Opaque(f"the native code of {package}"))

    def _on_command(self, arguments: list[str], folder: str) -> None:
        if self.listening and arguments:
            self._emit(Opaque(f"the program {paths.basename(arguments[0])}"))


def _module_of(value: object) -> str:
    if is_a(value, ModuleType):
        return str(module_namespace(value).get("__name__"))
    return class_module(value if is_a(value, type) else type(value))  # type: ignore[arg-type]
