"""Lints a set of files of one project."""

from __future__ import annotations

import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from io import StringIO
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.lint.events import Place
from isolation_suite.lint.project import Project, dotted
from isolation_suite.lint.rules import RULES
from isolation_suite.lint.statements import trace_function, trace_module
from isolation_suite.plugin.settings import Settings, suggestion

_SUPPRESSION = re.compile(r"#\s*isolation:\s*ignore(?:\s*\[([^\]]*)\]|(?![\w\[-]))")


@dataclass(frozen=True, order=True)
class Problem:
    file: Path
    line: int
    column: int
    rule: str
    message: str


@dataclass(frozen=True)
class Result:
    problems: list[Problem]
    unseen_configs: list[str]
    """Declared, but with no source in the project: a library's, or misspelt."""


def check(settings: Settings, files: Sequence[Path]) -> Result:
    project = Project(settings, trace_module)
    modules = [project.load(file) for file in files]
    unseen = [spec for spec in settings.configs if not _has_source(project, spec)]
    for module in modules:
        module.is_test_source = True
    for module in modules:
        try:
            for function in module.functions:
                trace_function(project, function)
        except RecursionError as error:
            project.errors[module.file] = error
    found: dict[Path, dict[Place, tuple[str, str]]] = defaultdict(dict)
    for rule in RULES:
        for place, message in rule.check(project):
            found[place.file].setdefault(place, (rule.NAME, message))
    problems = [_unreadable(file, project.errors[file]) for file in files if file in project.errors]
    for file in files:
        if file in found:
            problems += _unsuppressed(file, found[file])
    return Result(sorted(problems), unseen)


def _has_source(project: Project, spec: str) -> bool:
    """A misspelt declaration would make every file look clean."""
    module_name, _, attributes = spec.partition(":")
    name = dotted(module_name)
    module = project.module(name)
    if module is None:
        if project.module(name[:1]):
            raise UsageError(f"configs names {spec!r}, but there is no module {module_name!r}.")
        return False
    if error := project.errors.get(module.file):
        raise UsageError(f"cannot read {module.file} for the declared config {spec!r}: {error}")
    first = attributes.partition(".")[0]
    known = module.names.keys() & {first, "__getattr__"} or module.stars
    if first and not known and not project.module((*name, first)):
        raise UsageError(
            f"configs names {spec!r}, but {module.file} defines no {first!r}. "
            f"{suggestion(first, list(module.names))}".rstrip()
        )
    return True


def _unreadable(file: Path, error: Exception) -> Problem:
    line, column, cause = 1, 1, str(error)
    if isinstance(error, SyntaxError):
        line, column, cause = error.lineno or 1, max(error.offset or 1, 1), error.msg
    return Problem(file, line, column, "unreadable", f"this file was not checked: {cause}")


def _unsuppressed(file: Path, found: dict[Place, tuple[str, str]]) -> Iterator[Problem]:
    source = decode_source(file.read_bytes())
    lines = source.split("\n")
    ignored = dict(_suppressions(source))
    for place, (rule, message) in found.items():
        marks = [ignored[n] for n in range(place.line, place.last_line + 1) if n in ignored]
        if not any(rules is None or rule in rules for rules in marks):
            column = len(lines[place.line - 1].encode()[: place.offset].decode()) + 1
            yield Problem(file, place.line, column, rule, message)


def _suppressions(source: str) -> Iterator[tuple[int, list[str] | None]]:
    if _SUPPRESSION.search(source):
        for token in tokenize.generate_tokens(StringIO(source).readline):
            if token.type == tokenize.COMMENT and (match := _SUPPRESSION.search(token.string)):
                yield token.start[0], None if match[1] is None else re.findall(r"[\w-]+", match[1])
