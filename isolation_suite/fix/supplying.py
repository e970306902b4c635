"""Gives a brittle test its own set-up, from the statements of those that it leans on."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile

from isolation_suite.fix import fixtures
from isolation_suite.fix.indentation import indent_code
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.source import (
    Function,
    Source,
    Sources,
    Unpatchable,
    fixture_mark,
    names_in,
    parameters,
)
from isolation_suite.fix.undoing import snake
from isolation_suite.model.finding import Finding
from isolation_suite.model.shape import file_and_line, files_of, function_of, is_test


class Extent(Enum):
    """How much of the setter is copied."""

    LEAST = auto()
    """The statements that set the state, and those whose names they use."""
    START = auto()
    """All up to the last of those."""
    WHOLE = auto()


def by_import(sources: Sources, finding: Finding) -> Patch:
    """The test's file imports the module whose import sets the state."""
    patch, frames = Patch(), finding.written_at
    for source, around in sources.at(frames):
        if isinstance(statement := around[-1], ast.Import | ast.ImportFrom):
            files = (file_and_line(frame)[0] for frame in frames)
            inner = list(takewhile(source.file.__ne__, files))
            if inner:
                module = Source(sources.project, inner[-1]).module.removesuffix(".__init__")
            else:  # It is a library's.
                module = getattr(statement, "module", None) or statement.names[0].name
            for file in files_of(finding.affected):
                patch.add_import(sources[file], f"import {module}  # noqa: F401")
            break
    return patch


def by_fixture(sources: Sources, finding: Finding) -> Patch:
    """The test asks for the fixture that sets the state."""
    patch = Patch()
    functions = (node for _, around in sources.at(finding.written_at) for node in around)
    if fixture := next((f for f in functions if isinstance(f, Function) and fixture_mark(f)), None):
        fixtures.mark(patch, sources, finding.affected, fixture.name)
    return patch


def by_copy(sources: Sources, finding: Finding, extent: Extent) -> Patch:
    lines = {file_and_line(at) for state in finding.state for at in state.written_at}
    copied: list[tuple[Source, ast.stmt]] = []
    arguments: list[str] = []
    for setter in filter(is_test, finding.culprits):
        source, function = sources[setter], sources[setter].function(setter)
        wanted = {line for file, line in lines if file == source.file}
        statements = _cut(_steps(function), wanted, extent)
        arguments += (
            name for name in parameters(function) if name in names_in(statements, ast.Load)
        )
        copied += ((source, statement) for statement in statements)
    if not copied or "self" in arguments:
        raise Unpatchable
    own = {*arguments, *names_in((node for _, node in copied), ast.Store), *vars(builtins)}

    def body(patch: Patch, home: Source) -> str:
        for source, node in copied:
            for name in names_in([node], ast.Load) - own if source is not home else ():
                _import(patch, home, name, _origin(source, name))
        return "\n".join(
            indent_code(patch.copy_code(source, node, home), "", source.margin(node))
            for source, node in copied
        )

    done = function_of(finding.culprits[-1]).rpartition("::")[2].removeprefix("test")
    marked, needs = fixtures.Reach.MARKED, list(dict.fromkeys(arguments))
    return fixtures.with_fixture(
        sources, finding.affected, marked, f"after_{snake(done)}", needs, body
    )


def _steps(function: Function) -> list[ast.stmt]:
    """What it does, less what it checks."""
    body = function.body[bool(ast.get_docstring(function)) :]
    return [node for node in body if not any(isinstance(n, ast.Assert) for n in ast.walk(node))]


def _cut(statements: Sequence[ast.stmt], lines: set[int], extent: Extent) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for node in reversed(statements):
        sets = any(node.lineno <= line <= (node.end_lineno or 0) for line in lines)
        sets |= extent is Extent.WHOLE or (extent is Extent.START and bool(kept))
        if sets or names_in([node], ast.Store) & names_in(kept, ast.Load):
            kept.insert(0, node)
    return kept


def _origin(source: Source, name: str) -> str | None:
    starred = source.imported.get("*", "").replace("*", name)
    return source.imported.get(name) or (starred if name not in source.defined else None) or None


def _import(patch: Patch, home: Source, name: str, dotted: str | None) -> None:
    if dotted is None or name in home.defined:
        raise Unpatchable
    if name not in home.imported:
        parent, _, last = dotted.rpartition(".")
        alias = f" as {name}" * (last != name)
        patch.add_import(home, f"from {parent} " * bool(parent) + f"import {last}{alias}")
