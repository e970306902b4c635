"""A set of edits to test files, which keeps each file's own style."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import fsencode

from isolation_suite.fix import imports
from isolation_suite.fix.indentation import indent_code
from isolation_suite.fix.source import Definition, Function, Source, Unpatchable, parameters

_TOKEN = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|\{([\w.]+)(?::(\w+))?\}""")


@dataclass(frozen=True)
class Edit:
    source: Source
    start: tuple[int, int]
    end: tuple[int, int]
    """Each is a line from 0 and a byte in it."""
    text: str


class Patch:
    """All places are those of the files as they were read, so that patches can be joined."""

    def __init__(self, *others: Patch) -> None:
        self._edits: dict[Edit, None] = {edit: None for each in others for edit in each._edits}
        self._imports: set[tuple[Source, str]] = set().union(*(each._imports for each in others))
        self._copied: set[tuple[Source, str]] = set().union(*(each._copied for each in others))
        """The dump of each copied node, with the file that must hold it once it is patched."""
        self._cached_files: tuple[tuple[int, int, int], dict[Source, bytes]] | None = None
        """With the sizes of the three collections above, which only grow."""

    def copy_code(self, origin: Source, node: ast.stmt | ast.expr, target: Source) -> str:
        """Return the text of `node`. The patched `target` must then have an equal node."""
        self._copied.add((target, ast.dump(node)))
        return origin.text(node)

    def copy_argument(self, source: Source, node: ast.expr) -> str:
        """Return the text of `node` in a form that is exactly one argument of a call."""
        text = self.copy_code(source, node, source)
        for candidate in (text, f"({text})"):
            with suppress(SyntaxError):
                call = ast.parse(f"call({candidate}, 0)", mode="eval").body
                assert isinstance(call, ast.Call)
                if len(call.args) == 2 and not isinstance(call.args[0], ast.Starred):
                    return candidate
        raise Unpatchable  # It is a slice, or is starred.

    def code(self, source: Source, template: str) -> str:
        """In the file's style. `{module}` and `{module:name}` are imported if need be."""

        def written(token: re.Match[str]) -> str:
            if not token[1]:
                inner = token[0][1:-1]
                is_plain = not {*inner} & {*"'\"\\"}
                return f"{source.quote}{inner}{source.quote}" if is_plain else token[0]
            name, statement = imports.spelling(source, token[1], token[2])
            if statement:
                self.add_import(source, statement)
            return name

        styled = re.sub(r"(?m)^(?:    )+", lambda m: source.indent * (len(m[0]) // 4), template)
        return _TOKEN.sub(written, styled)

    def add_import(self, source: Source, statement: str) -> None:
        self._imports.add((source, statement))

    def replace(self, source: Source, node: ast.stmt | ast.expr, text: str) -> None:
        self._edits[_replacement(source, node, text)] = None

    def before(self, source: Source, node: ast.stmt, text: str) -> None:
        if not source.occupies_whole_lines(node):
            raise Unpatchable
        line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
        self._insert(source, line, text, source.margin(node))

    def after(self, source: Source, node: ast.stmt, text: str) -> None:
        if not source.occupies_whole_lines(node):
            raise Unpatchable
        self._insert(source, node.end_lineno or 0, text, source.margin(node))

    def at_start(self, source: Source, function: Function, text: str) -> None:
        place = self.after if ast.get_docstring(function) else self.before
        place(source, function.body[0], text)

    def define(self, source: Source, text: str) -> None:
        """A fixture goes above a file's tests, and at the end of a conftest."""
        first = next((node for node in source.tree.body if isinstance(node, Definition)), None)
        if first is None or source.file.endswith("conftest.py"):
            blank = [not line.strip() for line in source.lines[-2:]]
            gap = 0 if all(blank) else 1 if blank[-1] else 2
            self._insert(source, len(source.lines), "\n" * gap + text, "")
            return
        line = min(each.lineno for each in (first, *first.decorator_list)) - 1
        comment_start = line
        while comment_start and source.lines[comment_start - 1].startswith(b"#"):
            comment_start -= 1
        # Comments at the top of the file, such as its encoding, stay there.
        self._insert(source, comment_start or line, text + "\n\n", "")

    def add_parameters(self, source: Source, function: Function, *names: str) -> None:
        new = ", ".join(name for name in names if name not in parameters(function))
        given = function.args
        if given.posonlyargs or given.defaults or given.vararg or given.kwarg or given.kwonlyargs:
            raise Unpatchable
        if given.args:
            place = (given.args[-1].end_lineno or 0) - 1, given.args[-1].end_col_offset or 0
        else:
            place = function.lineno - 1, source.lines[function.lineno - 1].index(b"(") + 1
        if new:
            self._edits[Edit(source, place, place, ", " * bool(given.args) + new)] = None

    def files(self) -> dict[Source, bytes]:
        """The new contents. Raises `Unpatchable` if edits clash."""
        sizes = len(self._edits), len(self._imports), len(self._copied)
        if self._cached_files is None or self._cached_files[0] != sizes:
            sources = {edit.source for edit in self._edits} | {each for each, _ in self._imports}
            ordered = sorted(sources, key=lambda source: source.file)
            self._cached_files = sizes, {source: self._applied(source) for source in ordered}
        return self._cached_files[1]

    def diff(self) -> bytes:
        """With no header of git's, `git apply` takes paths from the working folder."""
        return b"".join(line for pair in self.files().items() for line in _diff(*pair))

    def size(self) -> int:
        lines = (line for pair in self.files().items() for line in list(_diff(*pair))[2:])
        return sum(line.startswith((b"+", b"-")) for line in lines)

    def map_lines(self, source: Source) -> dict[int, int]:
        """Return the new number of each line of `source` that the patch leaves unchanged."""
        edits = self._list_edits(source)
        new_numbers = {}
        for index in range(len(source.lines)):
            added_count, is_changed = 0, False
            for edit in edits:
                is_insertion = edit.start == edit.end == (index, 0)
                if is_insertion or edit.end[0] < index:
                    added_count += edit.text.count("\n") - (edit.end[0] - edit.start[0])
                elif edit.start[0] <= index:
                    is_changed = True
            if not is_changed:
                new_numbers[index + 1] = index + 1 + added_count
        return new_numbers

    def _insert(self, source: Source, line: int, text: str, margin: str) -> None:
        self._edits[_insertion(source, line, indent_code(text, margin).split("\n"))] = None

    def _list_edits(self, source: Source) -> list[Edit]:
        wanted = (statement for each, statement in self._imports if each is source)
        widened, new = imports.merged(source, wanted)
        edits = [_insertion(source, *each) for each in imports.placed(source, new)]
        edits += (_replacement(source, *each) for each in widened.items())
        edits += (edit for edit in self._edits if edit.source is source)
        return sorted(edits, key=lambda edit: (edit.start, edit.end))

    def _applied(self, source: Source) -> bytes:
        data, pieces, done = b"".join(source.lines), [], 0
        for edit in self._list_edits(source):
            start, end = (sum(map(len, source.lines[:n])) + at for n, at in (edit.start, edit.end))
            if start < done:
                raise Unpatchable
            is_unended = start == len(data) > done and not data.endswith(b"\n")
            text = ("\n" * is_unended + edit.text).replace("\n", source.newline)
            pieces += [data[done:start], text.encode()]
            done = end
        contents = source.encode(b"".join([*pieces, data[done:]]).decode())
        self._check_copied_code(source, contents)
        return contents

    def _check_copied_code(self, source: Source, contents: bytes) -> None:
        """Raise `Unpatchable` unless `contents` parses, and each copied node means what it did."""
        try:
            tree = ast.parse(contents)
        except SyntaxError as error:
            raise Unpatchable from error
        expected = {dump for target, dump in self._copied if target is source}
        if not expected:
            return
        unchanged_lines = set(self.map_lines(source).values())
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt | ast.expr) and node.lineno not in unchanged_lines:
                expected.discard(ast.dump(node))
        if expected:
            raise Unpatchable


def _replacement(source: Source, node: ast.stmt | ast.expr, text: str) -> Edit:
    end = (node.end_lineno or 0) - 1, node.end_col_offset or 0
    return Edit(source, (node.lineno - 1, node.col_offset), end, text)


def _insertion(source: Source, line: int, texts: list[str]) -> Edit:
    text = "".join(f"{each}\n" for each in texts)
    return Edit(source, (line, 0), (line, 0), text)


def _diff(source: Source, new: bytes) -> Iterator[bytes]:
    path = fsencode(source.file) + b"\t" * (" " in source.file)
    names = b"/dev/null" if source.data is None else b"a/" + path, b"b/" + path
    pair = [(data or b"").splitlines(keepends=True) for data in (source.data, new)]
    for line in difflib.diff_bytes(difflib.unified_diff, pair[0], pair[1], *names):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
