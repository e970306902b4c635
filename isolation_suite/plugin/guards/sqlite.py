"""Lets tests read canonical SQLite databases, and refuses the statements that would change them."""

from __future__ import annotations

import _sqlite3 as sqlite
import re
import sys
from _thread import _local

from isolation_suite.plugin import disk
from isolation_suite.plugin.builtin import Builtin
from isolation_suite.plugin.fileevents import database_path
from isolation_suite.plugin.guards.canonical import covers, file_breach
from isolation_suite.plugin.run import active_run

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable
    from sqlite3 import Connection
    from typing import Any
else:
    Connection = sqlite.Connection

_WRITES = {
    getattr(sqlite, "SQLITE_" + name.replace(" ", "_")): name
    for name in (
        *("INSERT", "UPDATE", "DELETE", "ALTER TABLE", "REINDEX", "ANALYZE"),
        *(
            f"{verb} {noun}"
            for verb in ("CREATE", "DROP")
            for noun in ("TABLE", "INDEX", "TRIGGER", "VIEW", "VTABLE")
        ),
    )
}
_JUDGED = frozenset({*_WRITES, sqlite.SQLITE_ATTACH, sqlite.SQLITE_PRAGMA})
_STORED_PRAGMAS = ("user_version", "application_id", "schema_version", "auto_vacuum")
_WRITING_PRAGMAS = ("incremental_vacuum", "wal_checkpoint")
_FACTORY_POSITION = 5
_FIRST_WORD = r"(?s)(?:\s|--[^\n]*|/\*.*?\*/)*+(\w*)"
_VIRTUAL_TABLE_BEHIND = (
    "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND rootpage = 0"
    " AND substr(?, 1, length(name) + 1) = name || '_'"
)


class _Thread(_local):
    opening = False


_thread = _Thread()
_subclasses: dict[type, type] = {}
_connect: Callable[..., Connection] = sqlite.connect


def install() -> None:
    replacement = Builtin(_guarded_connect, _connect, "_sqlite3")
    for name in ("_sqlite3", "sqlite3.dbapi2", "sqlite3"):
        if getattr(sys.modules.get(name), "connect", None) is _connect:
            vars(sys.modules[name])["connect"] = replacement


def is_opening() -> bool:
    """Whether the connection that this thread is opening will have its statements judged."""
    return _thread.opening


def _guarded_connect(*arguments: Any, **options: Any) -> Connection:
    """`sqlite3.connect`, with canonical databases guarded."""
    __tracebackhide__ = True
    if len(arguments) > _FACTORY_POSITION:
        factory = _guarded(arguments[_FACTORY_POSITION])
        arguments = (*arguments[:_FACTORY_POSITION], factory, *arguments[_FACTORY_POSITION + 1 :])
    else:
        options["factory"] = _guarded(options.get("factory", Connection))
    return _connect(*arguments, **options)


def _guarded(factory: Any) -> Any:
    if factory is Connection:
        return GuardedConnection
    if not (isinstance(factory, type) and issubclass(factory, Connection)):
        return factory
    if issubclass(factory, GuardedConnection):
        return factory
    if factory not in _subclasses:
        _subclasses[factory] = type(factory.__name__, (factory, GuardedConnection), {})
    return _subclasses[factory]


def _canonical(database: Any) -> str | None:
    try:
        path = database_path(database)
    except (OSError, ValueError):
        return None
    run = active_run()
    return path if path and run and covers(run.guarded, path) else None


def _deny(path: str, action: str) -> int:
    """SQLite drops what a callback raises, so the caller gets its `not authorized` error."""
    from isolation_suite.plugin.context import record

    record(file_breach(path, action))
    return sqlite.SQLITE_DENY


def _refuse(path: str | None, action: str) -> None:
    from isolation_suite.plugin.context import refuse

    if path:
        refuse(file_breach(path, action))


def _ask(path: str, query: str, *parameters: object) -> Any:
    connection = GuardedConnection(path)
    try:
        return connection.execute(query, parameters).fetchone()[0]
    finally:
        connection.close()


def _first_word(statement: str) -> str:
    found = re.match(_FIRST_WORD, statement)
    return found[1].upper() if found else ""


class GuardedConnection(Connection):
    def __init__(self, database: Any, *arguments: Any, **options: Any) -> None:
        __tracebackhide__ = True
        main = _canonical(database)
        if main and len(arguments) < _FACTORY_POSITION + 1:
            options["cached_statements"] = 0  # So that each is prepared through `__call__`.
        _thread.opening = True
        try:
            super().__init__(database, *arguments, **options)
        finally:
            _thread.opening = False
        self._judge = _Judge(self, main)
        super().set_authorizer(self._judge.authorize)

    def __call__(self, statement: str, /) -> Any:
        """How `sqlite3` prepares a statement, and the only place that shows its text by then."""
        judge = self._judge
        outer, judge.preparing = judge.preparing, statement
        try:
            return super().__call__(statement)
        finally:
            judge.preparing = outer
            if not outer:
                judge.latest = statement

    def executescript(self, script: str, /) -> Any:
        judge = self._judge
        judge.latest, judge.in_script = script, True
        try:
            return super().executescript(script)
        finally:
            judge.in_script = False

    def set_authorizer(self, authorizer_callback: Callable[..., int] | None) -> None:
        self._judge.users_authorizer = authorizer_callback
        super().set_authorizer(self._judge.authorize)  # Cached statements are judged again.

    def set_trace_callback(self, trace_callback: Callable[[str], object] | None) -> None:
        self._judge.users_trace = trace_callback
        super().set_trace_callback(self._judge.trace if self._judge.tracing else trace_callback)

    def backup(self, target: Connection, **options: Any) -> None:
        if isinstance(target, GuardedConnection):
            _refuse(target._judge.main, "backup")
        super().backup(target, **options)

    def blobopen(self, *arguments: Any, readonly: bool = False, name: str = "main") -> Any:
        if not readonly:
            _refuse(self._judge.file_of(name), "blobopen")
        return super().blobopen(*arguments, readonly=readonly, name=name)


class _Judge:
    def __init__(self, connection: Connection, main: str | None) -> None:
        self._connection = connection
        self._has_attached = False
        self.main = main
        self.tracing = False
        self.preparing = ""
        self.latest = ""
        """The statement or script that is probably running. A cursor's script goes unseen."""
        self.in_script = False
        self.users_authorizer: Callable[..., int] | None = None
        self.users_trace: Callable[[str], object] | None = None

    def authorize(self, code: int, first: Any, second: Any, schema: Any, source: Any) -> int:
        if code in _JUDGED and (self.main or self._has_attached or code == sqlite.SQLITE_ATTACH):
            if code != sqlite.SQLITE_PRAGMA and _first_word(self.preparing) == "EXPLAIN":
                verdict = 0
            elif code == sqlite.SQLITE_ATTACH:
                verdict = self._attach(first)
            elif code == sqlite.SQLITE_PRAGMA:
                verdict = self._pragma(first.lower(), second, schema or "main")
            elif code == sqlite.SQLITE_ALTER_TABLE:
                verdict = self._write(code, second, first)
            else:
                verdict = self._write(code, first, schema)
            if verdict:
                return verdict
        if self.users_authorizer:
            return self.users_authorizer(code, first, second, schema, source)
        return 0

    def file_of(self, schema: str) -> str | None:
        """The canonical file behind a schema name, if it is one."""
        if schema == "main":
            return self.main
        if not self._has_attached:
            return None
        cursor = sqlite.Cursor(self._connection)
        files = {name: file for _, name, file in cursor.execute("PRAGMA database_list")}
        return _canonical(files.get(schema) or files.get(schema.encode()) or "")

    def _write(self, code: int, name: str, schema: str) -> int:
        # SQLite also asks about its catalogue for statements that turn out to change nothing.
        path = None if name == "sqlite_master" else self.file_of(schema)
        if not path:
            return 0
        if self._is_for_rtree(path, name):
            return 0
        creates = code in (sqlite.SQLITE_CREATE_TABLE, sqlite.SQLITE_CREATE_VIEW)
        exists = "SELECT count(*) FROM sqlite_master WHERE name = ? COLLATE NOCASE"
        return 0 if creates and _ask(path, exists, name) else _deny(path, f"{_WRITES[code]} {name}")

    def _is_for_rtree(self, path: str, table: str) -> bool:
        """R*Tree prepares the writes to its own tables as soon as it is read."""
        text = self.preparing or self.latest
        return bool(
            table.endswith(("_node", "_rowid", "_parent"))
            and (self.preparing or self.in_script or "pragma_" in text.lower())
            and not re.search(rf"(?is)\b(INTO|UPDATE|DELETE)\b[^;]*?\b{re.escape(table)}\b", text)
            and _ask(path, _VIRTUAL_TABLE_BEHIND, table)
        )

    def _pragma(self, name: str, value: str | None, schema: str) -> int:
        sets = value is not None and name in (*_STORED_PRAGMAS, "journal_mode")
        path = self.file_of(schema) if sets or name in (*_WRITING_PRAGMAS, "optimize") else None
        if not path:
            return 0
        if name == "optimize":
            return sqlite.SQLITE_IGNORE
        if name == "journal_mode":
            # Only the choice between WAL and the rest is kept in the file.
            if (str(value).lower() == "wal") == (_ask(path, "PRAGMA journal_mode") == "wal"):
                return 0
        elif sets and str(_ask(path, f"PRAGMA {name}")) == value:
            return sqlite.SQLITE_IGNORE
        return _deny(path, f"PRAGMA {name}")

    def _attach(self, name: str | None) -> int:
        self._has_attached = True
        if name is None:  # A bound parameter, which only the trace reveals.
            self.tracing = True
            Connection.set_trace_callback(self._connection, self.trace)
            return 0
        if name == "" and not self.preparing:  # VACUUM begins so too, but only once it runs.
            vacuum = re.search(r"""(?i)\bVACUUM\b\s*["'`\[]?(\w*)""", self.latest)
            if vacuum or not re.search(r"(?i)\bATTACH\b", self.latest):
                path = self.file_of((vacuum and vacuum[1]) or "main")
                return _deny(path, "VACUUM") if path else 0
        path = _canonical(name)
        return _deny(path, "ATTACH") if path and not disk.mode_of(path) else 0

    def trace(self, statement: str) -> None:
        if statement.lstrip()[:6].upper() == "ATTACH":
            name = statement.partition("'")[2].rpartition("'")[0].replace("''", "'")
            if self._attach(name or ":memory:"):
                self._connection.interrupt()
        if self.users_trace:
            self.users_trace(statement)
