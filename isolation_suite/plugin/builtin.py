"""A replacement for a function that is written in C."""

from __future__ import annotations

import os

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Builtin:
    """Like the original, it does not become a method in a class, and is pickled by its name."""

    def __init__(self, function: Callable[..., Any], original: Any, module: str) -> None:
        self._function = function
        self.__wrapped__ = original
        self.__name__ = self.__qualname__ = original.__name__
        self.__doc__, self.__module__ = original.__doc__, module

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        return self._function(*arguments, **options)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """pyfakefs replaces a name from `from os import remove` only if it passes for a builtin."""
        return self.__wrapped__.__class__

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def replace_os_function(name: str, function: Callable[..., Any]) -> None:
    """Put `function` in the place of `os.<name>`, and in the `os.supports_*` sets that have it."""
    original = getattr(os, name)
    replacement = Builtin(function, original, "os")
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in supported:
            supported.add(replacement)
    setattr(os, name, replacement)
