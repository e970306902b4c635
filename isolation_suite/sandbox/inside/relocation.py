"""Points an interpreter's imports at the copy of the project.

This file is also the `sitecustomize` of the interpreters that a job starts, so it imports nothing
of ours.
"""

from __future__ import annotations

import os
import sys

VARIABLE = "ISOLATION_SUITE_COPY"
"""The copy's root and then the real folders that it holds, one on each line."""


def relocated(path: str) -> str:
    """Where a path lies in the copy. What the copy only links to, such as a venv, stays put."""
    root, *folders = os.environ.get(VARIABLE, "").split("\n")
    if not os.path.isabs(path):
        return path
    real = os.path.realpath(path)
    copied = any(f"{real}/".startswith(f"{folder}/") for folder in folders)
    return root + real if copied and os.path.realpath(root + real) == root + real else path


def editable_tables() -> list[dict[str, str | list[str]]]:
    """Where the finders of editable installs keep their targets: setuptools' and `editables`'."""
    tables = []
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            tables += [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
        elif name == "editables.redirector":
            tables.append(module.RedirectingFinder._redirections)
    return tables


def relocate_imports() -> None:
    sys.path[:] = map(relocated, sys.path)
    for table in editable_tables():
        for name, target in table.items():
            table[name] = (
                relocated(target) if isinstance(target, str) else [*map(relocated, target)]
            )


def _run_next_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec = PathFinder.find_spec("sitecustomize", [path for path in later if path != here])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if os.path.basename(__file__) == "sitecustomize.py":
    if VARIABLE in os.environ:
        relocate_imports()
    _run_next_sitecustomize()
