"""Finds the slow imports that many test files begin with, so that their runs can share them.

Importing those just before such a file is collected is what the file itself would do first.
"""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from isolation_suite.model.shape import folder_of

_IMPORT = re.compile(rb"(?m)^(?:from|import) (?:[^(\n]*\([^)]*|.*)")
_LEAST_SHARING = 3
_MOST_PACKAGES = 3
_ALREADY_THERE = {*sys.stdlib_module_names, "pytest"}


class Heading(NamedTuple):
    """What importing a test file begins with."""

    ancestors: tuple[str, ...] = ()
    """The conftests and packages that are imported ahead of it."""
    import_statements: tuple[bytes, ...] = ()


def shared_imports(project: Path, files: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each file, the longest start of its imports that other files have too.

    A folder has those of its first file.
    """
    leading = {file: tuple(_leading_packages(project / file))[:_MOST_PACKAGES] for file in files}
    starts = Counter(names[: n + 1] for names in leading.values() for n in range(len(names)))
    shared: dict[str, tuple[str, ...]] = {}
    for file, names in leading.items():
        while names and starts[names] < _LEAST_SHARING:
            names = names[:-1]
        shared[file] = names
        shared.setdefault(folder_of(file), names)
    return shared


def read_heading(project: Path, file: str) -> Heading:
    above = (
        folder / name for folder in Path(file).parents for name in ("conftest.py", "__init__.py")
    )
    ancestors = tuple(str(path) for path in above if (project / path).is_file())
    try:
        return Heading(ancestors, tuple(_IMPORT.findall((project / file).read_bytes())))
    except OSError:
        return Heading((file,), ())


def _leading_packages(file: Path) -> Iterator[str]:
    """Up to the first statement that does anything else, or that reaches into a package."""
    for statement in _statements(file):
        if isinstance(statement, ast.Import):
            modules = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            modules = [f"{statement.module}.*"]
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            continue
        else:
            return
        for package, dot, _ in (module.partition(".") for module in modules):
            if any((file.parent / name).exists() for name in (package, f"{package}.py")):
                return  # pytest has yet to put this folder on the path.
            if package not in _ALREADY_THERE:
                yield package
                if dot:
                    return


def _statements(file: Path) -> list[ast.stmt]:
    """Only as far as the first definition, since the rest of a long file is slow to parse."""
    try:
        head = file.read_bytes()
        for start in (b"\ndef ", b"\nclass ", b"\nasync ", b"\n@"):
            head = head.partition(start)[0]
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(head).body
    except (OSError, SyntaxError, ValueError):
        return []
