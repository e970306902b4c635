"""Refuses Python's changes to canonical files before they happen."""

from __future__ import annotations

from isolation_suite.plugin import disk, fileevents, owners
from isolation_suite.plugin.guards.canonical import covers, file_breach, held_by
from isolation_suite.plugin.imports import after_import
from isolation_suite.plugin.run import active_run

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_TAKES_CONTENTS = ("rename", "rmtree", "remove")
_wanted: set[str] = set()
_is_judged_connection: list[Callable[[], bool]] = []


def guard(protected: tuple[str, ...]) -> None:
    """Listen for these paths too. They are refused while the active run guards them."""
    _wanted.update(("",) if disk.IGNORES_CASE else protected)
    fileevents.unsubscribe(_judge)
    fileevents.subscribe(_judge, prefixes=tuple(_wanted))
    after_import("_sqlite3", _guard_databases)
    owners.follow()


def _guard_databases(_: Any) -> None:
    from isolation_suite.plugin.guards import sqlite

    sqlite.install()
    _is_judged_connection[:] = [sqlite.is_opening]


def _judge(event: fileevents.FileEvent) -> None:
    __tracebackhide__ = True
    if (run := active_run()) is None:
        return
    path, action = event.path, event.action
    if covers(run.guarded, path):
        if action == fileevents.CONNECT and disk.mode_of(path):
            if any(is_judged() for is_judged in _is_judged_connection):
                return
            action = "a writable connection not made by sqlite3.connect"
    elif action in _TAKES_CONTENTS and (held := held_by(run.guarded, path)):
        path = held
    else:
        return
    from isolation_suite.plugin.context import refuse

    refuse(file_breach(path, action))
