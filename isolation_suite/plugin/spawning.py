"""Hands the run on to the programs that it starts, whatever variables a test gives them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import wraps

from isolation_suite.plugin import owners, run
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.run import LENT_VARIABLE, OWNER_VARIABLE, RUN_VARIABLE, STARTUP

TYPE_CHECKING = False  # Most Python children of a test load this module, and `typing` is slow.
if TYPE_CHECKING:
    from typing import Any

_EXECUTABLE, _CWD, _ENV = 2, 9, 10
"""Positions among the arguments of `Popen`."""
_PYTHON = r"\b(python|pytest|pypy)[\d.]*(?![\w/.-])"


def wrap_subprocess(module: Any) -> None:
    popen = module.Popen
    original = popen.__init__

    @wraps(original)
    def init(self: Any, *arguments: Any, **options: Any) -> None:
        __tracebackhide__ = True
        if not run.active_run():
            return original(self, *arguments, **options)  # type: ignore[no-any-return]

        def given(position: int, name: str) -> Any:
            return arguments[position] if len(arguments) > position else options.get(name)

        env, lent = given(_ENV, "env"), None
        with suppress(TypeError, ValueError, AttributeError):  # `Popen` has its own complaint.
            command = given(_EXECUTABLE, "executable"), given(0, "args")
            lent = _with_run(env, command, given(_CWD, "cwd"))
        if lent is not None and len(arguments) > _ENV:
            arguments = (*arguments[:_ENV], lent, *arguments[_ENV + 1 :])
        elif lent is not None:
            options["env"] = lent
        owners.before_child()
        original(self, *arguments, **options)
        if type(getattr(self, "pid", None)) is int:
            owners.after_child(self.pid)
        return None

    popen.__init__ = init


def python_path(given: str | None) -> str:
    entries = given.split(os.pathsep) if given else []
    return os.pathsep.join([STARTUP, *(entry for entry in entries if entry != STARTUP)])


def _with_run(env: Mapping[Any, Any] | None, command: Any, cwd: Any) -> dict[str, str] | None:
    """The variables to give instead. Other programs than Python would only show the difference."""
    given = {
        system.fsdecode(name): system.fsdecode(value)
        for name, value in (os.environ if env is None else env).items()
    }
    if given.get(RUN_VARIABLE) == "":
        return None
    lent = {name: value for name, value in run.variables.items() if name not in given}
    lent.pop(OWNER_VARIABLE, None)
    if STARTUP not in given.get("PYTHONPATH", "").split(os.pathsep):
        lent["PYTHONPATH"] = python_path(given.get("PYTHONPATH"))
    if (env is None and not lent) or not _starts_python(command, given, cwd):
        return None
    if owner := owners.current():
        lent[OWNER_VARIABLE] = owner
    return given | lent | {LENT_VARIABLE: " ".join([*lent, LENT_VARIABLE])}


def _starts_python(command: tuple[Any, Any], env: Mapping[str, str], cwd: Any) -> bool:
    executable, arguments = command
    listed = arguments if isinstance(arguments, list | tuple) else [arguments]
    words = [system.fsdecode(word) for word in (executable, *listed) if word]
    if any(re.search(_PYTHON, word) for word in words):
        return True
    folders = [""] if "/" in "".join(words[:1]) else os.get_exec_path(env)
    for folder in folders if words else ():
        with suppress(OSError):
            path = os.path.join(system.fsdecode(cwd or ""), folder, words[0])
            script = system.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
            try:
                start = system.read(script, 256)
            finally:
                system.close(script)
            return start.startswith(b"#!") and b"python" in start
    return False
