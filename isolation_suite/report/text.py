"""Text that is safe to show: users' ids and values stay inert, and commands paste unchanged."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from isolation_suite.model.shape import Command


class Code(str):
    """An id, name or value from the user's project. It is never broken across lines."""


class Shell(Code):
    """A command, already quoted."""


Line = tuple[str, ...]
"""Prose and `Code`, to be joined as they are. Each format escapes both."""


def inert(text: str) -> str:
    """Spell out whatever does not print: controls, direction marks and lone surrogates."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def inert_block(text: str) -> str:
    return "\n".join(inert(line.removesuffix("\r").expandtabs(4)) for line in text.split("\n"))


def plain(line: Line) -> str:
    return inert("".join(line))


def quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_ansi_c, word)) + "'"


def _ansi_c(character: str) -> str:
    if character.isprintable() and character not in "\\'!":
        return character
    from_file_name = "\udc80" <= character <= "\udcff"
    data = character.encode(errors="surrogateescape" if from_file_name else "surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in data)


def shell(words: Iterable[str]) -> Shell:
    return Shell(" ".join(map(quote, words)))


def pytest_command(command: Command) -> Shell:
    """One line. Earlier runs are joined by `;`, since they need not pass."""
    variables = "".join(f"{quote(name)}={quote(value)} " for name, value in command.env)
    runs = (*command.before, command.args)
    return Shell("; ".join(variables + shell(("python", "-m", "pytest", *args)) for args in runs))
