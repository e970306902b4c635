"""Checksums of the project's files, down to single functions, and of the environment."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from isolation_suite.model.events import checksum, word_number
from isolation_suite.model.files import git_top
from isolation_suite.model.secrets import is_secret_name, mask_value
from isolation_suite.project import git
from isolation_suite.project.canon import is_cache

_LARGEST_READ = 8 << 20
"""A larger file is told by its size and time."""
_NOT_SOURCE = ("node_modules", "htmlcov")
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


@dataclass(frozen=True)
class Print:
    whole: str
    frame: str = ""
    """Of a Python file without its functions' bodies: what it does on import."""
    functions: Mapping[str, str] = field(default_factory=dict)
    """By qualified name. One that is defined in another is a part of that."""


ABSENT, UNKNOWN = Print("absent"), Print("changed during the search")


@dataclass(frozen=True)
class Prints:
    files: Mapping[str, Print]
    """By real path."""
    variables: Mapping[str, int]


def project_files(project: Path, reports: Path) -> list[str]:
    """Without what git ignores. What tests read of that is checked by name."""
    listed = (project / n for n in git.own_files(project)) if git_top(project) else _walk(project)
    wanted = (
        path
        for path in (*listed, *project.glob(".env*"))
        if not is_cache(path.relative_to(project))
        and (reports == project or not path.is_relative_to(reports))
    )
    return list(map(str, wanted))


def prints_of(paths: Iterable[str], known: Mapping[str, Print]) -> dict[str, Print]:
    """`known` spares parsing the files that are as they were."""
    return {path: _print(Path(path), known.get(path)) for path in paths}


def variables() -> dict[str, int]:
    return {name: _fingerprint_variable(name, value) for name, value in os.environ.items()}


def _fingerprint_variable(name: str, value: str) -> int:
    """A masked value keeps 16 bits, which show a change and are too few to recover a key.

    A password may be guessed even so, so the value under a secret's name counts for nothing.
    """
    if is_secret_name(name):
        return 0
    is_masked = mask_value(name, value) != value
    return word_number(value) & 0xFFFF if is_masked else word_number(value)


def _walk(project: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(project):
        inner[:] = [
            name
            for name in inner
            if not (name.startswith(".") or name in _NOT_SOURCE)
            and not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
        ]
        yield from (Path(folder, name) for name in files if not name.startswith(".coverage"))


def _print(path: Path, known: Print | None) -> Print:
    try:
        status = path.stat()
        if not path.is_file():
            return Print("no file")
        if status.st_size > _LARGEST_READ:
            return Print(f"{status.st_size} {status.st_mtime_ns}")
        source = path.read_bytes()
    except OSError:
        return ABSENT
    whole = checksum([source])
    if known and known.whole == whole:
        return known
    try:
        return _of_code(whole, source) if path.suffix == ".py" else Print(whole)
    except (SyntaxError, ValueError, RecursionError):
        return Print(whole, whole)


def _of_code(whole: str, source: bytes) -> Print:
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(source)
    lines = source.splitlines()
    frame, functions = list(lines), dict[str, str]()
    for name, function in _functions(module.body, ""):
        if function.name.startswith(("pytest_", "__")) and "." not in name:
            continue  # pytest or Python calls it unasked.
        start, end = function.lineno - 1, function.end_lineno or 0
        functions[name] = checksum([functions.get(name, "").encode(), *lines[start:end]])
        start = max(start + 1, function.body[0].lineno - 1)  # The signature runs on import.
        frame[start:end] = [b""] * (end - start)
    # A line of a long string can look like a comment.
    strings = (n for n in _outside_functions(module.body) if isinstance(n, ast.Constant))
    texts = [ascii(n.value).encode() for n in strings if n.lineno != n.end_lineno]
    code = [line for line in frame if line.strip() and not line.lstrip().startswith(b"#")]
    return Print(whole, checksum([*code, *texts]), functions)


def _functions(
    body: Iterable[ast.stmt], prefix: str
) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    for node in body:
        if isinstance(node, _FUNCTIONS):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{prefix}{node.name}.")


def _outside_functions(body: Iterable[ast.stmt]) -> Iterator[ast.AST]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _outside_functions(node.body)
        elif not isinstance(node, _FUNCTIONS):
            yield from ast.walk(node)
