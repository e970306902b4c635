"""Restarts the functions of `os` that fail with EINTR only because a seccomp filter pauses them.

A signal can interrupt a paused system call until the filter's listener has received it, and Linux
has no option against that. The call has then not begun, so it is safe to repeat. Python itself
repeats only the calls that can block without a filter, such as `open` and `write`.
"""

from __future__ import annotations

import os
from functools import partial

from isolation_suite.plugin.builtin import replace_os_function

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PAUSED_FUNCTIONS = (
    *("mkdir", "rmdir", "remove", "unlink", "rename", "replace", "link", "symlink", "truncate"),
    *("chmod", "fchmod", "chown", "lchown", "utime", "setxattr", "removexattr"),
)
_wrapped_names: set[str] = set()


def restart_interrupted_calls() -> None:
    """Wrap the functions in this process. Safe to call again."""
    for name in _PAUSED_FUNCTIONS:
        if name not in _wrapped_names and hasattr(os, name):
            _wrapped_names.add(name)
            replace_os_function(name, partial(call_with_restart, getattr(os, name)))


def call_with_restart(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """A signal handler that raises, as a timeout's does, still ends the call."""
    __tracebackhide__ = True
    while True:
        try:
            return function(*arguments, **options)
        except InterruptedError:
            continue
