"""Acts on a module as it is imported, so that programs which never import it pay nothing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Every Python child of a test loads this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_acts: dict[str, list[Callable[[Any], None]]] = {}


def after_import(name: str, act: Callable[[Any], None]) -> None:
    """Call `act` with the module, now or whenever it is imported. Asking twice changes nothing."""
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
    if act not in _acts.setdefault(name, []):
        _acts[name].append(act)
        if sys.modules.get(name):
            act(sys.modules[name])


def is_awaited(name: str) -> bool:
    return name in _acts


class Finder:
    _asking: set[str] = set()  # noqa: RUF012

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _acts or name in cls._asking:
            return None
        cls._asking.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            cls._asking.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for act in _acts[self._spec.name]:
            act(module)
