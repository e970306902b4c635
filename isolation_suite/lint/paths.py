"""The standard library's calls that build a path, or that read or write a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from isolation_suite.lint.values import Text, Value

_BUILDERS: dict[str, Callable[..., str | PurePath]] = {
    "builtins.str": str,
    "os.fspath": str,
    "os.path.join": os.path.join,
    "os.path.dirname": os.path.dirname,
    "os.path.normpath": os.path.normpath,
    "os.path.abspath": os.path.normpath,
    "os.path.realpath": os.path.normpath,
    "os.path.expanduser": os.path.expanduser,
    "os.getcwd": PurePath,
    "pathlib.Path": PurePath,
    "pathlib.Path.cwd": PurePath,
    "pathlib.Path.home": Path.home,
}
_METHODS: dict[str, Callable[..., str | PurePath]] = {
    "resolve": os.path.normpath,
    "absolute": str,
    "as_posix": str,
    "expanduser": os.path.expanduser,
    "joinpath": PurePath,
    "with_name": lambda path, name: PurePath(path).with_name(name),
    "with_suffix": lambda path, suffix: PurePath(path).with_suffix(suffix),
}
_TRANSFERS = {
    *(f"shutil.{name}" for name in ("copy", "copy2", "copyfile", "copytree", "move")),
    *("os.rename", "os.replace", "rename", "replace"),
}
_OPENERS = {"builtins.open", "io.open", "open"}


def built(call: str, arguments: list[Value]) -> Text | None:
    """`call` is a function's full name, or a method's bare name with its object first."""
    builder = _BUILDERS.get(call) or _METHODS.get(call)
    texts = [argument.value for argument in arguments if isinstance(argument, Text)]
    if builder is None or len(texts) != len(arguments):
        return None
    try:
        return Text(str(builder(*texts)))
    except (TypeError, ValueError):
        return None


def is_builder(call: str) -> bool:
    return call in _BUILDERS or call in _METHODS


def file_uses(
    call: str, arguments: list[Value], keywords: dict[str, Value]
) -> Iterator[tuple[Value, bool]]:
    """Each path that the call uses, and whether it is written."""
    first, second = [*arguments, None, None][:2]
    if call in ("read_text", "read_bytes", "write_text", "write_bytes"):
        yield first, call.startswith("write")
    elif call in _OPENERS:
        mode = second or keywords.get("mode")
        letters = mode.value if isinstance(mode, Text) else "r"
        if "r" in letters:
            yield first or keywords.get("file"), False
        if not set(letters).isdisjoint("wx+"):
            yield first or keywords.get("file"), True
    elif call in _TRANSFERS and (call != "replace" or len(arguments) == 2):
        yield first or keywords.get("src"), False
        yield second or keywords.get("dst"), True
