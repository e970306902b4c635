"""What classes know of each other: virtual subclasses and real ones."""

from __future__ import annotations

from _abc import _get_dump, _reset_caches, _reset_registry, get_cache_token  # type: ignore[import-not-found]
from abc import ABCMeta
from gc import collect
from typing import Any

from isolation_suite.model.state import Harm
from isolation_suite.probe.state.part import Difference, Entries, Part
from isolation_suite.probe.state.plain import (
    BUILTINS,
    class_module,
    class_name,
    class_namespace,
    is_a,
)
from isolation_suite.probe.state.vertex import Vertex

__builtins__ = BUILTINS


def _names(classes: Any) -> list[str]:
    return sorted(f"{class_module(c)}.{class_name(c)}" for c in classes if c is not None)


class Registries(Part):
    """What is registered with each abstract class. One counter tells of any registration."""

    by_value = True

    def __init__(self) -> None:
        super().__init__(None)
        self._token = get_cache_token()

    def add(self, vertex: Vertex) -> None:
        if is_a(vertex.target, ABCMeta) and "_abc_impl" in class_namespace(vertex.target):
            self.saved[vertex] = self._registered(vertex)

    def _registered(self, vertex: Vertex) -> list[str]:
        return _names(reference() for reference in _get_dump(vertex.target)[0])

    def read(self) -> Entries:
        return {vertex: self._registered(vertex) for vertex in self.saved if vertex.alive}

    def differences(self) -> list[Difference]:
        if self._token == get_cache_token():
            return []
        self._token = get_cache_token()
        return [found for found in super().differences() if found[0].alive]

    def name(self, path: str, key: Any) -> str:
        return f"{self.holder(path, key)}.register()"

    def holder(self, path: str, key: Any) -> str:
        return _names([key.target])[0]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.LOW if class_module(key.target) in _COMMON else Harm.MEDIUM

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        return False

    def write(self, key: Any, before: Any, after: Any) -> None:
        added = set(after) - set(before)
        registered = [reference() for reference in _get_dump(key.target)[0]]
        _reset_registry(key.target)
        for vertex in self.saved:
            _reset_caches(vertex.target)
        for each in registered:
            if each is not None and _names([each])[0] not in added:
                ABCMeta.register(key.target, each)


_COMMON = ("collections.abc", "numbers", "io", "os")
"""Libraries register with these when they are imported."""


class Subclasses(Part):
    """The subclasses that tests defined, for a project that calls `__subclasses__`."""

    by_value = True

    def read(self) -> Entries:
        found = _names(type.__subclasses__(self.target))
        return {".__subclasses__()": [name for name in found if "<locals>" in name]}

    def weight(self) -> int:
        return 20

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.MEDIUM if len(after) > len(before) else Harm.LOW

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        return False

    def write(self, key: Any, before: Any, after: Any) -> None:
        # A class lives until the collector runs, even when nothing refers to it.
        collect()
