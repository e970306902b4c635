"""Keeps the cost of a look from growing with the number of test files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from types import FunctionType

from isolation_suite.probe.state.part import Part
from isolation_suite.probe.state.plain import BUILTINS
from isolation_suite.probe.state.sentry import Sentry
from isolation_suite.probe.state.vertex import Vertex

__builtins__ = BUILTINS

_FEW = 500
"""Up to this many parts, what test files hold is checked after every test like all else."""


class Zones:
    """In a large suite, what one test file alone holds is checked only for that file's tests."""

    def __init__(self, on_shared_function: Callable[[FunctionType], None]) -> None:
        self._on_shared_function = on_shared_function
        self._sentries: dict[str, Sentry] = defaultdict(Sentry)
        self._apart: dict[Part, str] = {}
        self._admitted = 0
        self.learns = True
        """Whatever has changed once is checked at every look, and not only what is hurried."""
        self._focus = ""
        self._moved: dict[Part, None] = {}

    def add(self, part: Part) -> None:
        zone = part.vertex.zone
        self._admitted += bool(zone)
        if zone and self._admitted > _FEW:
            self._apart[part] = zone
        self._sentries[self._apart.get(part, "")].add(part, busy=part.hurried)

    def remove(self, part: Part) -> None:
        self._sentries[self._apart.pop(part, "")].remove(part)
        self._moved.pop(part, None)

    def hurry(self, part: Part) -> None:
        """From now on, hasty looks check it too."""
        if not part.hurried and part.vertex.alive:
            part.restless = part.hurried = True
            self.remove(part)
            self._sentries[""].add(part, busy=True)

    def is_local(self, vertex: Vertex) -> bool:
        return bool(vertex.zone) and vertex.zone == self._focus

    def focus(self, file: str) -> bool:
        """Whether that brings in parts that went unchecked for a while."""
        moved, self._focus = file != self._focus, file
        return moved and file in self._sentries

    def share(self, vertex: Vertex) -> None:
        """Something outside its test file leads to it, and so to all that it holds."""
        vertices = [vertex]
        for each in vertices:
            if not each.inner_zone:
                continue
            each.zone = each.inner_zone = ""
            if type(each.target) is FunctionType:
                self._on_shared_function(each.target)
            for part in each.parts:
                vertices += part.links.values()
                if part in self._apart:
                    self.remove(part)
                    self.add(part)
                    self._moved[part] = None

    def suspects(self, *, thorough: bool) -> list[Part]:
        found = self._sentries[""].suspects(thorough=thorough, learn=self.learns)
        if self._focus and self._focus in self._sentries:
            found += self._sentries[self._focus].suspects(thorough=thorough, learn=self.learns)
        if self._moved:
            found, self._moved = list(dict.fromkeys([*found, *self._moved])), {}
        return found
