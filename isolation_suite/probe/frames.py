"""Names the project's own frames as `path:line`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import FrameType

from isolation_suite.model.events import Frames
from isolation_suite.plugin.disk import SEP, paths, real
from isolation_suite.probe.state.places import Origin, Places, find_source_file
from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

_INNERMOST, _OUTERMOST = 5, 2
_caller = sys._getframe


class OwnCode:
    def __init__(self, project: str) -> None:
        self._places = Places(project)
        self._paths: dict[tuple[str, object], str] = {}

    def path_of(self, frame: FrameType) -> str:
        """From the project's folder. Empty if the code is not the project's."""
        key = _, source = frame.f_code.co_filename, frame.f_globals.get("__file__")
        if type(source) is not str:
            return ""
        if key not in self._paths:
            module = str(frame.f_globals.get("__name__"))
            self._paths[key] = self.path(source, module) if find_source_file(frame) else ""
        return self._paths[key]

    def path(self, file: str, module: str = "") -> str:
        project = self._places.project
        if self._places.origin(module, {"__file__": file}) is not Origin.PROJECT:
            return ""
        _, installed, inner = file.rpartition("-packages" + SEP)
        if not installed:
            return str(paths.relpath(real(file), project))
        sources = (paths.join(folder, inner) for folder in ("", "src"))
        return next((s for s in sources if paths.isfile(paths.join(project, s))), "")

    def stack(self, frame: FrameType | None) -> Iterator[tuple[FrameType, str]]:
        while frame:
            if path := self.path_of(frame):
                yield frame, f"{path}:{frame.f_lineno or 1}"
            frame = frame.f_back

    def format_stack(self, innermost: FrameType | None) -> tuple[str, ...]:
        """Return `path:line in function` for each frame, less those of pytest and of this tool."""
        lines = []
        frame = innermost
        while frame:
            module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
            is_start_up = module == "runpy" or (module == "threading" and "bootstrap" in function)
            if not is_start_up and self._places.origin(module) is not Origin.TOOL:
                path = self.path_of(frame) or module.replace(".", "/") + ".py"
                lines.append(f"{path}:{frame.f_lineno} in {function}")
            frame = frame.f_back
        return tuple(lines)

    def now(self) -> Frames:
        return abridged(line for _, line in self.stack(_caller()))


def abridged(lines: Iterable[str]) -> Frames:
    """A deep stack keeps both its ends: the change, and the test that led to it."""
    frames = tuple(dict.fromkeys(lines))
    return (*frames[:_INNERMOST], *frames[_INNERMOST:][-_OUTERMOST:])
