"""Spells a name as a file already does, or else adds its import where an import sorter would."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile

from isolation_suite.fix.source import Import, Source

_STANDARD, _LIBRARY, _OWN = range(3)
_LONGEST = 76


def spelling(source: Source, module: str, name: str | None) -> tuple[str, str | None]:
    """How to write a module or a name in it, and the import that this needs."""
    if name and module == source.module:
        return name, None
    dotted = f"{module}.{name}" if name else module
    for local, meaning in sorted(source.imported.items(), key=lambda pair: -len(pair[1])):
        if meaning in (dotted, module):
            return local + dotted[len(meaning) :], None
    if name and source.imported.get(name, "").partition(".")[0] == module.partition(".")[0]:
        return name, None  # The package offers it under a shorter name.
    if name and name.startswith("_"):
        written, statement = spelling(source, module, None)
        return f"{written}.{name}", statement
    parent, _, last = dotted.rpartition(".")
    if parent and last not in source.imported and last not in source.defined:
        return last, f"from {parent} import {last}"
    return dotted, f"import {module}"


def merged(
    source: Source, statements: Iterable[str]
) -> tuple[dict[ast.ImportFrom, str], list[str]]:
    """The new text of the imports that can take more names, and the statements that are left."""
    names: dict[ast.ImportFrom, list[str]] = {}
    left: dict[str, list[str]] = {}
    for text in sorted(statements):
        start, _, name = text.rpartition(" import ")
        lines = (n for n in source.tree.body if isinstance(n, ast.ImportFrom))
        same = next((n for n in lines if source.text(n).startswith(f"{start} import ")), None)
        if same and same.lineno == same.end_lineno and len(source.text(same) + name) < _LONGEST:
            names.setdefault(same, list(map(ast.unparse, same.names))).append(name)
        else:
            left.setdefault(f"{start} import " if start else text, []).append(name * bool(start))
    widened = {n: f"from {n.module} import {', '.join(sorted(v))}" for n, v in names.items()}
    return widened, [start + ", ".join(each) for start, each in left.items()]


def placed(source: Source, statements: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """The lines to insert, each after so many of the file's."""
    body = source.tree.body
    opening = list(takewhile(_is_preamble, body))
    leading = takewhile(lambda node: isinstance(node, Import), body[len(opening) :])
    present = [(_key(source, node), node) for node in leading]
    wanted = sorted((_key(source, ast.parse(text).body[0]), text) for text in statements)
    groups = [(group, list(pairs)) for group, pairs in groupby(wanted, lambda pair: pair[0][0])]
    for index, (group, pairs) in enumerate(groups):
        texts = [text for _, text in pairs]
        if same := [(key, node) for key, node in present if key[0] == group]:
            for own, text in pairs:
                later = (node.lineno - 1 for key, node in same if key > own)
                yield next(later, same[-1][1].end_lineno or 0), [text]
        elif following := [node for key, node in present if key[0] > group]:
            yield following[0].lineno - 1, [*texts, ""]
        elif earlier := [*opening, *(node for _, node in present)]:
            yield earlier[-1].end_lineno or 0, ["", *texts]
        else:
            comments = takewhile(lambda line: line.startswith(b"#"), source.lines)
            gap = 2 if index == len(groups) - 1 else 1
            yield len(list(comments)), [*texts, *[""] * gap]


def _is_preamble(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")


def _key(source: Source, node: ast.stmt) -> tuple[int, bool, str]:
    assert isinstance(node, Import)
    is_from = isinstance(node, ast.ImportFrom)
    module = getattr(node, "module", None) or node.names[0].name
    package = module.partition(".")[0]
    places = (f"{folder}{package}{end}" for folder in ("", "src/") for end in ("", ".py"))
    if getattr(node, "level", 0) or any((source.project / place).exists() for place in places):
        return _OWN, is_from, module
    return _STANDARD if package in sys.stdlib_module_names else _LIBRARY, is_from, module
