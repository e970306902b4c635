"""The project's test files, as a patch needs to know them."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from isolation_suite.model.files import has_test_name
from isolation_suite.model.shape import file_and_line, file_of, function_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom


class Unpatchable(Exception):
    """This way to mend does not fit the code."""


class Source:
    """One Python file. Its `lines` are UTF-8 whatever its encoding, as `ast` offsets assume."""

    def __init__(self, project: Path, file: str) -> None:
        self.project, self.file = project, file
        path = project / file
        if path.resolve() != path or not path.is_relative_to(project) or path.suffix != ".py":
            raise Unpatchable
        try:
            self.data = path.read_bytes() if path.exists() else None
            data = self.data or b""
            self.tree = ast.parse(data)
            self.encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            text = data.decode(self.encoding)
        except (OSError, SyntaxError, UnicodeError) as error:
            raise Unpatchable from error
        self.lines = text.encode().splitlines(keepends=True)
        if any(line.endswith(b"\r") for line in self.lines):  # git takes that for no line's end.
            raise Unpatchable
        if self.encode(text) != data:  # Some encodings have two spellings of one character.
            raise Unpatchable

    def encode(self, text: str) -> bytes:
        """Return `text` in the file's encoding, with its byte-order mark if it has one."""
        try:
            return text.encode(self.encoding)
        except UnicodeError as error:
            raise Unpatchable from error

    @cached_property
    def newline(self) -> str:
        return "\r\n" if self.lines and self.lines[0].endswith(b"\r\n") else "\n"

    @cached_property
    def indent(self) -> str:
        bodies = (node.body[0] for node in self.tree.body if isinstance(node, Definition))
        return next(filter(None, map(self.margin, bodies)), "    ")

    @cached_property
    def quote(self) -> str:
        strings = (n for n in ast.walk(self.tree) if isinstance(n, ast.Constant))
        starts = [self.lines[n.lineno - 1][n.col_offset :][:3] for n in strings]
        single = sum(start[:1] == b"'" for start in starts)
        return "'" if single > sum(s[:1] == b'"' and s != b'"""' for s in starts) else '"'

    @cached_property
    def module(self) -> str:
        path = PurePosixPath(self.file)
        parts = [path.stem]
        for folder in path.parents:
            if not (folder.name and (self.project / folder / "__init__.py").exists()):
                break
            parts.insert(0, folder.name)
        return ".".join(parts)

    @cached_property
    def imported(self) -> dict[str, str]:
        """What each name that an import binds at the top level stands for."""
        found: dict[str, str] = {}
        for node in _top_level(self.tree.body):
            for alias in node.names if isinstance(node, Import) else ():
                if isinstance(node, ast.ImportFrom):
                    package = self.module.split(".")[: -node.level] if node.level else []
                    dotted = ".".join(filter(None, (*package, node.module, alias.name)))
                else:
                    dotted = alias.name if alias.asname else alias.name.partition(".")[0]
                found.setdefault(alias.asname or alias.name.partition(".")[0], dotted)
        return found

    @cached_property
    def defined(self) -> set[str]:
        """The other names at the top level."""
        nodes = list(_top_level(self.tree.body))
        assigned = (
            names_in([node], ast.Store) for node in nodes if not isinstance(node, Definition)
        )
        return {node.name for node in nodes if isinstance(node, Definition)}.union(*assigned)

    def margin(self, node: ast.stmt) -> str:
        line = self.lines[node.lineno - 1]
        return line[: len(line) - len(line.lstrip())].decode()

    def text(self, node: ast.stmt | ast.expr) -> str:
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        return b"".join(lines)[node.col_offset :].decode().replace("\r\n", "\n")

    def occupies_whole_lines(self, node: ast.stmt) -> bool:
        """Return False for a statement that shares a line, as in `a; b` or `if a: b`."""
        prefix = self.lines[node.lineno - 1][: node.col_offset]
        suffix = self.lines[(node.end_lineno or 0) - 1][node.end_col_offset :]
        return not prefix.strip() and suffix.strip(b"; \t\r\n")[:1] in (b"", b"#")

    def definitions(self, test: str) -> list[Definition]:
        """Its classes, then its function. Less if it is inherited or generated."""
        found: list[Definition] = []
        for name in function_of(test).split("::")[1:]:
            body = _top_level(found[-1].body if found else self.tree.body)
            named = [node for node in body if isinstance(node, Definition) and node.name == name]
            if not named:
                break
            found.append(named[-1])
        return found

    def function(self, test: str) -> Function:
        found = self.definitions(test)
        if not (found and isinstance(found[-1], Function)):
            raise Unpatchable
        return found[-1]

    def around(self, line: int) -> list[ast.stmt]:
        """The statements that hold this line, outermost first."""
        statements = (node for node in ast.walk(self.tree) if isinstance(node, ast.stmt))
        return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]


class Sources:
    """Each file is read once, so that all patches start from the same text."""

    def __init__(self, project: Path, test_files: Iterable[str]) -> None:
        """`test_files` are those with a collected test function. A doctest does not count."""
        self.project = project
        self._test_files = set(test_files)
        self._test_directories = {
            directory for file in self._test_files for directory in PurePosixPath(file).parents
        }
        self._read: dict[str, Source] = {}

    def __getitem__(self, name: str) -> Source:
        file = file_of(name)
        if not self.is_of_tests(file):
            raise Unpatchable
        if file not in self._read:
            self._read[file] = Source(self.project, file)
        return self._read[file]

    def is_of_tests(self, file: str) -> bool:
        """Return whether `file` is a test file, a conftest or a helper in a test directory."""
        path = PurePosixPath(file)
        if file in self._test_files or has_test_name(path.name):
            return True
        # An application may have a package named `test`, which holds no tests.
        return any(
            directory.name in ("test", "tests") and directory in self._test_directories
            for directory in path.parents
        )

    def at(self, frames: Iterable[str]) -> Iterator[tuple[Source, list[ast.stmt]]]:
        """For each frame that is in test code, the statements around it."""
        for file, line in map(file_and_line, frames):
            if self.is_of_tests(file) and (statements := self[file].around(line)):
                yield self[file], statements

    def visible_from(self, test: str) -> Iterator[Source]:
        """Where its fixtures are looked for, nearest first."""
        if self.is_of_tests(file_of(test)):
            yield self[test]
        for folder in PurePosixPath(file_of(test)).parents:
            if (self.project / folder / "conftest.py").is_file():
                yield self[str(folder / "conftest.py")]


def names_in(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    inner = (each for node in nodes for each in ast.walk(node))
    return {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def parameters(function: Function) -> list[str]:
    return [each.arg for each in (*function.args.args, *function.args.kwonlyargs)]


def fixture_mark(node: ast.stmt) -> ast.expr | None:
    marks = node.decorator_list if isinstance(node, Function) else []
    return next((m for m in marks if re.match(r"[\w.]*fixture\b", ast.unparse(m))), None)


def _top_level(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _top_level(ast.iter_child_nodes(node))
        else:
            yield node
