"""The configuration faults that a project can have."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.shape import Fault
from isolation_suite.plugin.settings import Settings
from isolation_suite.project.suite import Suite


def possible_faults(project: Path, tables: Sequence[Settings], suite: Suite) -> tuple[Fault, ...]:
    folders = {parent for file in suite.files for parent in Path(file).parents}
    has_conftest = suite.setup.conftests or any(
        (project / f / "conftest.py").is_file() for f in folders
    )
    bare = [Fault("a bare run without conftests", args=("--noconftest",))] if has_conftest else []
    above_tests = {(project / folder).resolve() for folder in folders} | {*project.parents}
    used = (table for table in tables if table.root in above_tests)
    return tuple(dict.fromkeys([*bare, *(f for table in used for f in _of(table, project))]))


def _of(table: Settings, project: Path) -> Iterator[Fault]:
    for path in table.paths:
        yield Fault(f"{path.variable} is not bound", unbound=(path.variable,))
    if server := tuple(name for name, _ in table.chroma.server):
        yield Fault("the worker's Chroma server is not bound", unbound=server)
    for fault in table.faults:
        for _, source in fault.files:
            if not (table.root / source).is_file():
                raise UsageError(
                    f"[tool.isolation.faults.{fault.name}] names {source}, which is no file in "
                    f"{table.root}: correct the path"
                )
        files = tuple(
            (os.path.relpath(table.root / to, project), os.path.relpath(table.root / of, project))
            for to, of in fault.files
        )
        yield replace(fault, files=files)
