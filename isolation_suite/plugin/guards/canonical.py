"""Which paths the file guards keep, and what they say when they refuse."""

from __future__ import annotations

from stat import S_ISDIR

from isolation_suite.plugin import disk
from isolation_suite.plugin.disk import system

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable, Iterator

    from isolation_suite.plugin.control import Breach

_CACHES = frozenset({"__pycache__", ".pytest_cache"})


def covers(protected: tuple[str, ...], path: str) -> bool:
    return (
        (disk.IGNORES_CASE or path.startswith(protected))
        and any(disk.within(path, folder) for folder in protected)
        and _CACHES.isdisjoint(path.split(disk.SEP))
    )


def held_by(protected: tuple[str, ...], folder: str) -> str | None:
    """A protected path that would go with this folder."""
    return next((p for p in protected if disk.within(p, folder) and disk.mode_of(p)), None)


def walk(paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path in paths:
        try:
            status = system.lstat(path)
            names = system.listdir(path) if S_ISDIR(status.st_mode) else []
        except OSError:
            continue
        # Merely reading an SQLite database in WAL mode leaves these.
        if not (path.endswith("-shm") or (path.endswith("-wal") and not status.st_size)):
            yield path, status
        yield from walk(path + disk.SEP + name for name in names if name not in _CACHES)


def file_breach(path: str, action: str, program: str = "") -> Breach:
    from isolation_suite.model.kind import Kind
    from isolation_suite.plugin.control import Breach

    message = (
        f"refused {action} on {path}, which [tool.isolation] protects"
        f"{f', in the program {program!r}' * bool(program)}. Use tmp_path, or declare the variable "
        "that holds this path in [tool.isolation.paths]."
    )
    return Breach(Kind.PROTECTED_WRITE, path, "", action, message)
