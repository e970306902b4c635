"""Finds the modules that a directory hides when pytest prepends it to `sys.path`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from isolation_suite.plugin.disk import paths, real, system
from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

_NEVER_SHADOWED = frozenset({"conftest", "__init__", "__main__", "setup"})
"""pytest keeps conftests apart, and nothing imports the others by name."""


def find_shadowed_modules(directory: str, import_path: Iterable[object]) -> list[str]:
    """Return the names that `directory` and another entry of `import_path` both provide."""
    others = {real(entry) for entry in import_path if type(entry) is str} - {directory}
    names = _list_modules(directory) - _NEVER_SHADOWED
    return sorted(name for name in names if any(name in _list_modules(each) for each in others))


@cache
def _list_modules(directory: str) -> frozenset[str]:
    try:
        entries = system.listdir(directory)
    except OSError:
        return frozenset()
    modules = {entry.removesuffix(".py") for entry in entries if entry.endswith(".py")}
    packages = {e for e in entries if paths.isfile(paths.join(directory, e, "__init__.py"))}
    return frozenset(modules | packages)
