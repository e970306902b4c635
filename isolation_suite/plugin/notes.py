"""What one process of a run has learned and all must know, such as that a folder is temporary."""

from __future__ import annotations

from functools import wraps

from isolation_suite.plugin import disk
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.quietly import suppress
from isolation_suite.plugin.run import Run, active_run

TYPE_CHECKING = False  # Most Python children of a test load this module, and `typing` is slow.
if TYPE_CHECKING:
    from typing import Any

_TEMPORARY = "temporary"
_own: set[str] = set()
"""Those of a program outside any run."""


def add(kind: str, subject: str) -> None:
    if (run := active_run()) is None:
        _own.add(_name(kind, subject))
        return
    with suppress(OSError):  # Without the note, the guards refuse more and not less.
        disk.make_folder(_path(run, kind, subject))


def has(kind: str, subject: str) -> bool:
    run = active_run()
    return bool(disk.mode_of(_path(run, kind, subject))) if run else _name(kind, subject) in _own


def is_temporary(path: str) -> bool:
    """Whether this real path lies in a folder that `tempfile` made for the run."""
    while (parent := disk.paths.dirname(path)) != path:
        if has(_TEMPORARY, path):
            return True
        path = parent
    return False


def wrap_mkdtemp(tempfile: Any) -> None:
    original = tempfile.mkdtemp

    @wraps(original)
    def mkdtemp(suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
        made, run = original(suffix, prefix, dir), active_run()
        if dir is not None or tempfile.tempdir != (run and disk.paths.dirname(run.root)):
            add(_TEMPORARY, disk.real(made))
        return made

    tempfile.mkdtemp = mkdtemp


def _name(kind: str, subject: str) -> str:
    from _blake2 import blake2s

    return f"{kind}-{blake2s(system.fsencode(subject), digest_size=16).hexdigest()}"


def _path(run: Run, kind: str, subject: str) -> str:
    return disk.paths.join(run.notes, _name(kind, subject))
