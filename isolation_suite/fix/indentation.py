"""Changes the indentation of code, but not the contents of its multi-line strings."""

from __future__ import annotations

import io
import tokenize
from contextlib import suppress


def indent_code(code: str, margin: str, old_margin: str = "") -> str:
    """Return `code` with `margin` in place of `old_margin` at the start of each line."""
    string_lines = _find_string_lines(code)
    lines = code.split("\n")
    for index, line in enumerate(lines):
        if line and index + 1 not in string_lines:
            lines[index] = margin + line.removeprefix(old_margin)
    return "\n".join(lines)


def _find_string_lines(code: str) -> set[int]:
    """Return the numbers of the lines that begin inside a string literal."""
    numbers: set[int] = set()
    open_strings: list[int] = []
    with suppress(tokenize.TokenError, SyntaxError):  # `Patch` rejects code that does not parse.
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            token_name = tokenize.tok_name[token.type]
            if token_name == "STRING":
                numbers.update(range(token.start[0] + 1, token.end[0] + 1))
            elif token_name.endswith("STRING_START"):
                open_strings.append(token.start[0])
            elif token_name.endswith("STRING_END"):
                numbers.update(range(open_strings.pop() + 1, token.end[0] + 1))
    return numbers
