"""MySQL and MariaDB: how they are started, and how they get the databases that tests request."""

from __future__ import annotations

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pymysql import MySQLError

from isolation_suite.model.credentials import CredentialKind
from isolation_suite.model.stored import Stored
from isolation_suite.runner.services.host.logins import LoginClient
from isolation_suite.runner.services.host.mysql_login import (
    PacketStream,
    accept_login,
    receive_login,
    refuse_login,
)
from isolation_suite.runner.services.host.mysql_state import BINARY_LOG, State, quoted
from isolation_suite.runner.services.host.sql import SqlServer, Statement

# Each of the two servers passes over the loose options that it does not know.
_SETTINGS = """
    --user=root --loose-innodb-redo-log-capacity=8M --loose-innodb-log-file-size=4M
    --innodb-buffer-pool-size=16M --innodb-doublewrite=OFF --innodb-flush-log-at-trx-commit=0
    --innodb-use-native-aio=OFF --loose-innodb-buffer-pool-load-at-startup=OFF
    --loose-innodb-flush-method=nosync --performance-schema=OFF --loose-auto-generate-certs=OFF
"""
_SERVING = f"""
    --skip-grant-tables --skip-networking --loose-mysqlx=OFF --pid-file=server.pid --server-id=1
    --log-bin={BINARY_LOG} --sync-binlog=0 --log-bin-trust-function-creators --binlog-format=ROW
    --character-set-server=utf8mb4 --local-infile
"""
_LOG_ENTRY = re.compile(r"(?m)^[\d\-T:.Z ]*\t+ *(\d+) (\w[\w ]*)\t")
_LOGIN_DATABASE = re.compile(r" on (\S*)")
_USE = re.compile(r"(?i)\s*use\s+`?([^`;\s]+)")


class MySql(SqlServer):
    def __init__(self, kind: str, program: str, folder: Path) -> None:
        super().__init__(kind, program, folder)
        self.statement_log = folder / "statements"
        self._state = State(self)
        self._admitted: set[str] = set()
        self._current_databases: dict[str, str] = {}
        """By the id of each connection in the statement log."""

    def _options(self) -> list[str]:
        return ["--no-defaults", f"--datadir={Path.cwd()}", *_SETTINGS.split()]

    def initialise(self) -> None:
        program = Path(self.program)
        if "maria" in program.name:
            installer = program.parents[1] / "bin/mariadb-install-db"
            options = [each for each in self._options() if each != "--user=root"]
            self.run(installer, *options, "--skip-test-db")
        else:
            self.run(program, *self._options(), "--initialize-insecure")

    def arguments(self) -> Sequence[str]:
        return self.program, *self._options(), *_SERVING.split(), f"--socket={self.socket_name}"

    def try_out(self) -> None:
        self._state.ask("select 1")

    def greet(self, client: socket.socket, upstream: socket.socket, logins: LoginClient) -> None:
        client_stream, server_stream = PacketStream(client), PacketStream(upstream)
        login = receive_login(client_stream, server_stream)
        if not logins.is_accepted(CredentialKind.PASSWORD, login.user, login.password_hash):
            refuse_login(login, client_stream)
            raise EOFError
        if login.database and login.database not in self._admitted:
            self._provision_database(login.database, logins)
        accept_login(login, client_stream, server_stream)

    def _provision_database(self, database: str, logins: LoginClient) -> None:
        with self.lock:
            exists = (database,) in self._state.ask("show databases")
        if not (exists or logins.is_accepted(CredentialKind.DATABASE, database)):
            return  # The client gets the server's own error.
        with self.unblamed():
            if self.is_first_request(database):
                with suppress(MySQLError):
                    self._state.change(f"create database if not exists {quoted(database)}")
            self._admitted.add(database)

    def begin_watching(self) -> None:
        self._state.ask("set global general_log_file = %s", str(self.statement_log))
        self._state.ask("set global general_log = on")

    def parse_log(self, text: str) -> Iterator[Statement]:
        fields = _LOG_ENTRY.split(text)[1:]
        for connection_id, command, argument in zip(
            fields[::3], fields[1::3], fields[2::3], strict=True
        ):
            if command == "Init DB":
                self._current_databases[connection_id] = argument.strip()
            elif selection := (
                _LOGIN_DATABASE.search(argument) if command == "Connect" else _USE.match(argument)
            ):
                self._current_databases[connection_id] = selection[1]
            if command in ("Query", "Execute"):
                yield Statement(self._current_databases.get(connection_id, ""), argument)

    def read(self) -> dict[str, Stored]:
        return self._state.read(self.new_statements())

    def put(self, old: Stored | None, new: Stored | None) -> None:
        self._state.put(old, new)
