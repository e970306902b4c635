"""Arms the guards in a Python process: pytest, a child of it, or one with a stray test signal.

`isolation_suite.pth` and `startup/sitecustomize.py` call in here. A guard is imported only once
there is something for it to guard.
"""

from __future__ import annotations

import os
import sys

from isolation_suite.plugin import imports, run
from isolation_suite.plugin.run import LENT_VARIABLE, STARTUP

TYPE_CHECKING = False  # Every Python child of a test loads this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any


def arm(guarded: tuple[str, ...]) -> None:
    """Safe to call again."""
    imports.after_import("chromadb", _guard_chroma)
    imports.after_import("subprocess", _follow_children)
    imports.after_import("tempfile", _note_temporary_folders)
    if guarded:
        from isolation_suite.plugin.guards import files

        files.guard(guarded)
        if sys.platform == "linux":
            from isolation_suite.plugin.kernel.restart import restart_interrupted_calls

            restart_interrupted_calls()


def arm_child() -> None:
    """As the interpreter starts."""
    if run.parents:
        _hide_lent_variables()
        arm(run.parents[0].guarded)


def find_chroma(path: Sequence[str] | None) -> ModuleSpec | None:
    """As any program imports chromadb, though it may have been given none of our variables."""
    if imports.is_awaited("chromadb"):
        return None
    from isolation_suite.plugin import lineage

    # pytest itself, with the plugin off, shows a signal too and is to be left alone.
    if not lineage.find_run() and not (run.has_signal() and "_pytest.config" not in sys.modules):
        return None
    arm(run.parents[0].guarded if run.parents else ())
    return imports.Finder.find_spec("chromadb", path)


def _hide_lent_variables() -> None:
    """`os.environ` shows what the test gave. Programs started from here still get the rest."""
    for name in os.environ.get(LENT_VARIABLE, "").split():
        if (value := os.environ.pop(name, None)) is not None and name != LENT_VARIABLE:
            if name == "PYTHONPATH" and (given := value.partition(STARTUP + os.pathsep)[2]):
                os.environ[name] = given
            os.putenv(name, value)
    run.variables.pop(LENT_VARIABLE, None)


def _guard_chroma(_: Any) -> None:
    from isolation_suite.plugin import owners
    from isolation_suite.plugin.chroma import internals

    internals.arm()
    owners.follow()


def _follow_children(subprocess: Any) -> None:
    from isolation_suite.plugin import spawning

    spawning.wrap_subprocess(subprocess)


def _note_temporary_folders(tempfile: Any) -> None:
    from isolation_suite.plugin import notes

    notes.wrap_mkdtemp(tempfile)
