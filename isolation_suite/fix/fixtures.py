"""Puts a new fixture where the tests that need it get it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from enum import Enum, auto

from isolation_suite.fix.indentation import indent_code
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.source import Source, Sources, Unpatchable
from isolation_suite.fix.undoing import Undoing
from isolation_suite.model.shape import files_of, folder_of, function_of, parent_of

_MOST_MARKED = 3


class Reach(Enum):
    MARKED = auto()
    """Each test asks for it."""
    EVERY_TEST = auto()
    EVERY_FILE = auto()
    """Once around each file, and so around its wider fixtures too."""


def reaches(tests: Sequence[str]) -> tuple[Reach, Reach]:
    """The neater first."""
    few = len(set(map(function_of, tests))) <= _MOST_MARKED and len(files_of(tests)) == 1
    return (Reach.MARKED, Reach.EVERY_TEST) if few else (Reach.EVERY_TEST, Reach.MARKED)


def with_fixture(
    sources: Sources,
    tests: Sequence[str],
    reach: Reach,
    name: str,
    arguments: Sequence[str],
    body: Callable[[Patch, Source], str],
) -> Patch:
    patch, home = Patch(), _home(sources, tests)
    while name in home.defined or name in home.imported:
        name += "_again"
    options = {
        Reach.EVERY_TEST: "(autouse=True)",
        Reach.EVERY_FILE: "(autouse=True, scope='module')",
    }
    head = "@{pytest:fixture}" if "fixture" in home.imported else "@{pytest}.fixture"
    head += f"{options.get(reach, '')}\ndef {name}({', '.join(arguments)}):\n"
    patch.define(home, patch.code(home, head) + indent_code(body(patch, home), home.indent))
    if reach is Reach.MARKED:
        mark(patch, sources, tests, name)
    return patch


def restoring(sources: Sources, tests: Sequence[str], reach: Reach, undoing: Undoing) -> Patch:
    pause = f"with {', '.join(undoing.contexts)}:\n    yield" if undoing.contexts else "yield"
    lines = (*undoing.setup, pause, *undoing.teardown)
    return with_fixture(
        sources,
        tests,
        reach,
        undoing.name,
        undoing.fixtures,
        lambda patch, home: patch.code(home, "\n".join(lines)),
    )


def mark(patch: Patch, sources: Sources, tests: Sequence[str], fixture: str) -> None:
    """Many tests of one class share a mark."""
    functions = list(dict.fromkeys(map(function_of, tests)))
    for test in functions:
        source = sources[test]
        if not (definitions := source.definitions(test)):
            raise Unpatchable
        siblings = sum(parent_of(other) == parent_of(test) for other in functions)
        node = definitions[-2:][0] if siblings >= _MOST_MARKED else definitions[-1]
        patch.before(source, node, patch.code(source, f"@{{pytest}}.mark.usefixtures({fixture!r})"))


def _home(sources: Sources, tests: Sequence[str]) -> Source:
    files = files_of(tests)
    if len(files) == 1 and sources.is_of_tests(files[0]):  # A doctest gets a conftest.
        return sources[tests[0]]
    folder = os.path.commonpath(list(map(folder_of, tests)))
    return sources[os.path.normpath(os.path.join(folder, "conftest.py"))]
