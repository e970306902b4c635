"""Reads what a MySQL or MariaDB server holds, and puts it back."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pymysql import Connection, OperationalError, converters

from isolation_suite.model.stored import MOST_ROWS, OTHER, SLOW_COUNTER, TABLE, Stored
from isolation_suite.runner.services.host.sql import SqlServer

BINARY_LOG = "commits"
"""It grows with each commit that has changed anything."""

_SESSION = (
    "set sql_log_off = 1, sql_log_bin = 0, foreign_key_checks = 0, lock_wait_timeout = 1, "
    "innodb_lock_wait_timeout = 1, time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO' "
    "/*!80003 , information_schema_stats_expiry = 0 */"
)
_OURS = "not in ('mysql', 'sys', 'information_schema', 'performance_schema')"
_COLUMNS = f"""
    select table_schema, table_name, column_name, column_key, extra,
           concat_ws(' ', column_name, column_type, if(is_nullable = 'NO', 'not null', null),
                     concat('default ', column_default))
    from information_schema.columns join information_schema.tables using (table_schema, table_name)
    where table_schema {_OURS} and table_type = 'BASE TABLE' order by 1, 2, ordinal_position
"""
_OBJECTS = {
    "database": f"select schema_name, '', '', 'exists' from information_schema.schemata "
    f"where schema_name {_OURS}",
    "view": f"select table_schema, table_name, '', view_definition from information_schema.views "
    f"where table_schema {_OURS}",
    "trigger": f"select trigger_schema, trigger_name, event_object_table, action_statement "
    f"from information_schema.triggers where trigger_schema {_OURS}",
    "index": f"select table_schema, index_name, table_name, group_concat(column_name order by "
    f"seq_in_index) from information_schema.statistics where table_schema {_OURS} group by 1, 2, 3",
    **{
        sort: f"select routine_schema, routine_name, '', routine_definition from "
        f"information_schema.routines where routine_schema {_OURS} "
        f"and routine_type = '{sort.upper()}'"
        for sort in ("function", "procedure")
    },
}
"""For each sort: its database, its name, its table and its value."""
_DEFINES = re.compile(r"(?i)\b(?:create|alter|drop|rename|truncate|call)\s")
_INSERTS = re.compile(r"(?i)\b(?:insert|replace)\s+(?:ignore\s+)?(?:into\s+)?(?:[`\w]+\.)?`?(\w+)")
_SETS_GLOBALLY = re.compile(r"(?i)\bset\b[^\n]*\b(?:global|persist)\b")
_RESTLESS = re.compile(r"gtid|timestamp|general_log")
_LOCKED = 1205
_AS_TEXT: Any = converters.encoders
"""With no decoders, values stay as the server writes them."""


def quoted(*names: object) -> str:
    return ".".join("`" + str(name).replace("`", "``") + "`" for name in names if name)


class State:
    def __init__(self, server: SqlServer) -> None:
        self._server = server
        self._connection: Any = None
        self._committed = -1
        self._unread = "create set global"
        """The statements since the last reading."""
        self._objects: dict[str, Stored] = {}
        self._settings: dict[str, Stored] = {}
        self._tables: dict[str, Stored] = {}
        self._counters: dict[str, Stored] = {}
        self._marks: dict[str, object] = {}

    def ask(self, query: str, *values: object) -> list[Any]:
        if not (self._connection and self._connection.open):
            self._connection = Connection(
                unix_socket=self._server.socket_name,
                user="root",
                autocommit=True,
                conv=_AS_TEXT,
                init_command=_SESSION,
                ssl_disabled=True,
            )
        with self._connection.cursor() as cursor:
            cursor.execute(query, values or None)
            return list(cursor.fetchall())

    def change(self, query: str, *values: object) -> None:
        self._committed, self._unread = -1, self._unread + query[:100]
        self.ask(query, *values)

    def read(self, statements: str) -> dict[str, Stored]:
        self._unread += statements
        committed = sum(path.stat().st_size for path in Path().glob(f"{BINARY_LOG}.0*"))
        self._server.has_written |= -1 != self._committed != committed
        try:
            if _SETS_GLOBALLY.search(self._unread):
                self._settings = dict(self._read_settings())
            if committed != self._committed:
                if _DEFINES.search(self._unread):
                    self._read_schema()
                self._read_rows()
            self._read_counters(
                None if committed != self._committed else set(_INSERTS.findall(self._unread))
            )
            self._committed, self._unread = committed, ""
        except OperationalError as error:  # A later reading catches up.
            if error.args[0] != _LOCKED:
                raise
        return self._objects | self._settings | self._tables | self._counters

    def _named(self, sort: str, *names: object) -> str:
        return f"mysql {sort} {'.'.join(str(name) for name in names if name)}{self._server.where}"

    def _stored(self, sort: str, text: str, database: str = "", table: str = "") -> Stored:
        parent = self._named("table", database, table) if table else ""
        return Stored(
            sort, text, self._named("database", database), (self._server.word(),), parent=parent
        )

    def _read_settings(self) -> Iterator[tuple[str, Stored]]:
        for name, value in self.ask("show global variables"):
            if not _RESTLESS.search(name):
                text = (
                    value
                    if re.fullmatch(r"[\d.]+", str(value))
                    else converters.escape_item(value, "utf8")
                )
                stored = self._stored(OTHER, str(value))._replace(
                    making=f"set global {name} = {text}"
                )
                yield self._named("setting", name), stored

    def _read_schema(self) -> None:
        objects, tables = {}, {}
        for sort, query in _OBJECTS.items():
            for database, name, table, text in self.ask(query):
                dropping = f"drop {sort} if exists {quoted(database, name)}"
                if sort == "index":
                    dropping = f"drop index {quoted(name)} on {quoted(database, table)}"
                stored = self._stored(OTHER, str(text), database, table)._replace(dropping=dropping)
                objects[self._named(sort, database, table, name)] = stored
        columns = defaultdict(list)
        for database, table, *column in self.ask(_COLUMNS):
            columns[database, table].append(column)
        for (database, table), own in columns.items():
            given = tuple(c[0] for c in own if not re.search("(VIRTUAL|STORED) GENERATED", c[2]))
            counts = any("auto_increment" in column[2] for column in own)
            stored = self._stored(TABLE, "\n".join(column[3] for column in own), database)
            tables[self._named("table", database, table)] = stored._replace(
                place=(database, table, given, counts),
                dropping=f"drop table if exists {quoted(database, table)}",
                columns=tuple(column[0] for column in own),
                key=tuple(column[0] for column in own if column[1] == "PRI"),
            )
        self._objects, self._tables, self._marks, self._counters = objects, tables, {}, {}

    def _read_rows(self) -> None:
        tables = {name: quoted(*stored.place[:2]) for name, stored in self._tables.items()}
        marks = self.ask(f"checksum table {', '.join(tables.values())}") if tables else []
        for (name, table), (_, mark) in zip(tables.items(), marks, strict=True):
            if self._marks.get(name, ()) != mark:
                stored = self._tables[name]
                columns = ", ".join(map(quoted, stored.columns))
                order = ", ".join(map(quoted, stored.key)) or columns
                query = f"select {columns} from {table} order by {order} limit {MOST_ROWS + 1}"
                rows = self.ask(query) if mark != "0" else []
                self._tables[name], self._marks[name] = (
                    self._server.table(stored, table, rows),
                    mark,
                )

    def _read_counters(self, tables: set[str] | None) -> None:
        """They move even in a transaction that is rolled back."""
        places = [stored.place[:2] for stored in self._tables.values() if stored.place[3]]
        query = (
            "select table_schema, table_name, auto_increment from information_schema.tables where "
        )
        if tables is None:
            found = self.ask(f"{query} table_schema {_OURS}") if places else []
        else:
            one = f"{query} table_schema = %s and table_name = %s"
            found = [row for place in places if place[1] in tables for row in self.ask(one, *place)]
        for database, table, following in found:
            if (database, table) in places:
                making = f"alter table {quoted(database, table)} auto_increment = {following or 1}"
                stored = self._stored(SLOW_COUNTER, str(int(following or 1) - 1), database, table)
                self._counters[self._named("auto_increment of", database, table)] = stored._replace(
                    making=making
                )

    def put(self, old: Stored | None, new: Stored | None) -> None:
        if new is None or new.sort != TABLE:
            self.change(str(new.making) if new else old.dropping if old else "")
            return
        database, name, given, _ = new.place
        assert old and isinstance(given, tuple)
        table, wanted = quoted(database, name), [new.columns.index(column) for column in given]
        for column in set(old.columns) - set(new.columns):
            self.change(f"alter table {table} drop column {quoted(column)}")
        self.change(f"delete from {table}")
        if new.rows:
            rows = [tuple(row[index] for index in wanted) for row in new.rows]
            into = f"{table} ({', '.join(map(quoted, given))})".replace("%", "%%")
            self.change(f"insert into {into} values {', '.join(['%s'] * len(rows))}", *rows)
