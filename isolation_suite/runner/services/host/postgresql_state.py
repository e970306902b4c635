"""Reads what a PostgreSQL server holds, and puts it back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pg8000.native import Connection, DatabaseError, InterfaceError, identifier, literal

from isolation_suite.model.stored import COUNTER, MOST_ROWS, OTHER, TABLE, Stored
from isolation_suite.runner.services.host.server import HERE
from isolation_suite.runner.services.host.sql import SqlServer

ADMIN = "postgres"

_SESSION = {
    "search_path": "pg_catalog",
    "session_replication_role": "replica",  # No trigger or foreign key objects to putting back.
    "lock_timeout": "100",
    "statement_timeout": "0",
    "default_transaction_read_only": "off",
    "default_transaction_isolation": "read committed",
    "standard_conforming_strings": "on",
    "log_statement": "none",
    "timezone": "UTC",
    "datestyle": "ISO",
}
_LOCKED = "55P03"
_QUERIES = {
    part.partition("\n")[0]: part.partition("\n")[2]
    for part in Path(__file__).with_name("postgresql.sql").read_text().split("-- name: ")
}


class Database:
    def __init__(self, server: SqlServer, name: str) -> None:
        self._server, self.name = server, name
        self._connection: Any = None
        self._schema: object = None
        self._objects: dict[str, Stored] = {}
        self._tables: dict[str, Stored] = {}
        self._marks: dict[str, object] = {}
        self._counters: dict[str, Stored] = {}
        self._positions: dict[str, str] = {}

    def ask(self, query: str) -> list[Any]:
        if self._connection:
            try:
                return self._connection.run(query) or []
            except InterfaceError:  # A test has ended every session.
                self.hang_up()
        path = f"{HERE}/{self._server.socket_name}"
        self._connection = Connection(
            ADMIN, database=self.name, unix_sock=path, ssl_context=False, startup_params=_SESSION
        )
        return self._connection.run(query) or []

    def hang_up(self) -> None:
        connection, self._connection = self._connection, None
        with suppress(InterfaceError):
            connection and connection.close()

    def read(self, *, committed: bool) -> dict[str, Stored]:
        if committed:
            if (schema := self.ask(_QUERIES["schema"])) != self._schema:
                self._read_schema()
                self._schema = schema
            self._read_rows()
        self._read_counters()
        return self._objects | self._tables | self._counters

    def objects(self, query: str, parent: str = "") -> Iterator[tuple[str, Stored]]:
        for what, table, text, dropping, making in self.ask(_QUERIES[query]):
            stored = self._stored(OTHER, text, table, parent)
            yield self._named(what), stored._replace(making=making, dropping=dropping)

    def _named(self, what: str) -> str:
        inside = f" in {self.name}" * (self.name != ADMIN)
        return f"postgresql {what}{inside}{self._server.where}"

    def _stored(self, sort: str, text: str, table: str, parent: str) -> Stored:
        parent = self._named(f"table {table}") if table else parent
        holder, words = self._named("database"), (self._server.word(),)
        return Stored(sort, text, holder, words, place=(self.name,), parent=parent)

    def _read_schema(self) -> None:
        whole = f"postgresql database {identifier(self.name)}{self._server.where}"
        self._objects = dict(self.objects("objects", whole))
        tables, counters = {}, {}
        for table, definition, columns, key, given in self.ask(_QUERIES["tables"]):
            tables[self._named(f"table {table}")] = self._stored(
                TABLE, definition, "", whole
            )._replace(
                place=(self.name, table, tuple(given)),
                dropping=f"drop table if exists {table} cascade",
                columns=tuple(columns),
                key=tuple(key),
            )
        for sequence, table in self.ask(_QUERIES["sequences"]):
            counters[self._named(f"sequence {sequence}")] = self._stored(
                COUNTER, "", table, whole
            )._replace(
                place=(self.name, sequence), dropping=f"drop sequence if exists {sequence} cascade"
            )
        self._tables, self._counters, self._marks, self._positions = tables, counters, {}, {}

    def _read_rows(self) -> None:
        names = {str(stored.place[1]): name for name, stored in self._tables.items()}
        listed = f"unnest({_array(names)}) as name"
        used = self.ask(f"select name from {listed} where pg_relation_size(name::regclass) > 0")
        counting = "select {}, count(*), sum(xmin::text::bigint) from only {}"
        counted = self.ask(" union all ".join(counting.format(literal(t), t) for (t,) in used))
        marks = {table: mark for table, *mark in counted if mark[0]}
        for table, name in names.items():
            if self._marks.get(table, ()) != marks.get(table):
                stored, rows = self._tables[name], []
                if table in marks and stored.columns:
                    values = ", ".join(f"t.{identifier(c)}::text" for c in stored.columns)
                    order = ", ".join(f"t.{identifier(c)}" for c in stored.key) or "t::text"
                    query = f"select {values} from only {table} t order by {order}"
                    rows = list(map(tuple, self.ask(f"{query} limit {MOST_ROWS + 1}")))
                self._tables[name] = self._server.table(stored, table, rows)
                self._marks[table] = marks.get(table)

    def _read_counters(self) -> None:
        """They move even in a transaction that is rolled back."""
        names = {str(stored.place[1]): name for name, stored in self._counters.items()}
        query = _QUERIES["positions"].replace("$1", _array(names))
        positions = dict(zip(names, self.ask(query)[0][0].split(), strict=True)) if names else {}
        moved = [each for each, now in positions.items() if self._positions.get(each) != now]
        reading = "select {}, last_value, is_called from {}"
        for sequence, last, called in (
            self.ask(" union all ".join(reading.format(literal(s), s) for s in moved))
            if moved
            else ()
        ):
            making = f"begin; select setval({literal(sequence)}, {last}, {called}); rollback"
            stored = self._counters[names[sequence]]
            self._counters[names[sequence]] = stored._replace(
                text=str(last - (not called)), making=making
            )
        self._positions = positions


class Cluster:
    def __init__(self, server: SqlServer) -> None:
        self._server = server
        self.admin = Database(server, ADMIN)
        self.databases: dict[str, Database] = {}
        """Those that clients have asked for."""
        self.is_stale = True
        self._open: list[str] = []
        self._next = 0
        """The transactions that were open at the last reading, and the first that had not begun."""
        self._shared: dict[str, Stored] = {}
        self._there: set[str] = set()
        self._state: dict[str, Stored] = {}

    def hang_up(self) -> None:
        for database in self.databases.values():
            database.hang_up()

    def read(self) -> dict[str, Stored]:
        query = _QUERIES["commits"].replace("$1", _array(self._open))
        ((self._next, committed, self._open),) = self.admin.ask(
            query.replace("$2", str(self._next or "null"))
        )
        self._server.has_written |= committed and not self.is_stale
        self.is_stale |= committed
        try:
            if self.is_stale:
                self._shared = dict(self.admin.objects("cluster"))
                self._there = {
                    name for (name,) in self.admin.ask("select datname from pg_database")
                }
            state = dict(self._shared)
            for name in self.databases.keys() & self._there:
                state |= self.databases[name].read(committed=self.is_stale)
        except DatabaseError as error:
            if error.args[0].get("C") != _LOCKED:
                raise
            return self._state  # An open transaction is in the way. A later reading catches up.
        self.is_stale, self._state = False, state
        return state

    def put(self, old: Stored | None, new: Stored | None) -> None:
        some = old or new
        assert some
        database = self.databases.get(str(some.place[0]), self.admin)
        if database.name not in self._there:
            return
        if some.dropping.startswith("drop database"):
            self.hang_up()
        self.is_stale |= some.sort != COUNTER
        for statement in _putting(old, new):
            database.ask(statement)


def _putting(old: Stored | None, new: Stored | None) -> Iterator[str]:
    if new is None or new.sort != TABLE:
        yield from old.dropping.split(";\n") if old and (new is None or old.sort == OTHER) else ()
        yield from str(new.making).split(";\n") if new else ()
        return
    _, table, given = new.place
    assert old and isinstance(given, tuple)
    statements = [
        f"alter table {table} drop {identifier(c)} cascade"
        for c in old.columns
        if c not in new.columns
    ]
    statements.append(f"delete from only {table}")
    if new.rows:
        wanted = [new.columns.index(column) for column in given]
        rows = ", ".join(f"({', '.join(literal(row[i]) for i in wanted)})" for row in new.rows)
        columns = ", ".join(map(identifier, given))
        statements.append(f"insert into {table} ({columns}) overriding system value values {rows}")
    yield "; ".join(statements)


def _array(texts: Any) -> str:
    return f"array[{', '.join(map(literal, texts))}]::text[]"
