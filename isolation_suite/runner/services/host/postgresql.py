"""PostgreSQL: how it is started, and how it gets the users and databases that tests request."""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pg8000.native import DatabaseError, identifier, literal

from isolation_suite.model.credentials import NO_PASSWORD, CredentialKind
from isolation_suite.model.stored import Stored
from isolation_suite.plugin.kernel import libc
from isolation_suite.runner.services.host.logins import LoginClient
from isolation_suite.runner.services.host.postgresql_state import ADMIN, Cluster, Database
from isolation_suite.runner.services.host.server import HERE, exactly
from isolation_suite.runner.services.host.sql import SqlServer, Statement
from isolation_suite.sandbox.inside import linux

_SETTINGS = """
    listen_addresses= unix_socket_directories=/proc/self/cwd fsync=off synchronous_commit=off
    full_page_writes=off shared_buffers=16MB autovacuum=off jit=off restart_after_crash=off
    dynamic_shared_memory_type=mmap max_prepared_transactions=10 log_line_prefix=[%d]
    log_checkpoints=off log_parameter_max_length=0 port=5432
"""
_ENCRYPTION = (80877103, 80877104)
_SPARE = "isolation_suite_spare"
"""Renaming a database is far quicker than creating one."""
_NEEDS_NO_SESSION = re.compile(rb"(?i)(create|drop|alter)\s+database")
_NOBODY = 65534
_LOG_ENTRY = re.compile(r"(?m)^\[(.*?)\]([A-Z]+):  ")
_STATEMENT = re.compile(r"(?s)(?:statement|execute [^:\n]*): (.*)")
_CLEARTEXT_PASSWORD_REQUEST = b"R\0\0\0\x08\0\0\0\x03"


class PostgreSql(SqlServer):
    stop_signal = signal.SIGINT
    socket_name = ".s.PGSQL.5432"

    def __init__(self, kind: str, program: str, folder: Path) -> None:
        super().__init__(kind, program, folder)
        self._cluster = Cluster(self)
        self._admitted: set[tuple[str, str]] = set()
        for name in [name for name in os.environ if name.startswith("PG")]:
            del os.environ[name]

    def before_program(self) -> None:
        """It refuses to run as root."""
        if os.geteuid() == 0:
            try:
                libc.call("unshare", linux.NEWUSER)  # With no map, root shows as nobody.
            except OSError:  # As under Docker.
                for path in (Path(), *Path().rglob("*")):
                    os.lchown(path, _NOBODY, _NOBODY)
                os.setgid(_NOBODY)
                os.setuid(_NOBODY)

    def initialise(self) -> None:
        initdb = Path(self.program).with_name("initdb")
        options = ["-A", "trust", "-U", ADMIN, "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        if b"--icu-locale" in subprocess.check_output([initdb, "--help"]):
            options += ["--locale-provider=icu", "--icu-locale=en-US"]  # It sorts as most servers.
        self.run(initdb, *options, "--wal-segsize=1", HERE)

    def arguments(self) -> Sequence[str]:
        return self.program, "-D", HERE, *(f"--{setting}" for setting in _SETTINGS.split())

    def try_out(self) -> None:
        self._cluster.admin.ask("select")
        # Or each server that is killed would leave a segment of shared memory behind.
        segment = Path("postmaster.pid").read_text().splitlines()[6].split()[1]
        with suppress(OSError):
            libc.call("shmctl", int(segment), 0, 0)

    def furnish(self) -> None:
        self._cluster.admin.ask(f"create database {_SPARE}")

    def greet(self, client: socket.socket, upstream: socket.socket, logins: LoginClient) -> None:
        while True:
            message = exactly(client, int.from_bytes(exactly(client, 4)) - 4)
            if int.from_bytes(message[:4]) not in _ENCRYPTION:
                break
            client.sendall(b"N")
        words = message[4:].decode(errors="replace").split("\0")
        given = dict(zip(words[::2], words[1::2], strict=False))
        if message.startswith(b"\0\3") and "user" in given:  # The other kind cancels a query.
            _check_password(client, given["user"], logins)
            self._provision(given["user"], given.get("database") or given["user"], logins)
            message = message[:-1] + b"log_statement\0all\0" * self.watched + b"\0"
        upstream.sendall((len(message) + 4).to_bytes(4) + message)

    def _provision(self, user: str, database: str, logins: LoginClient) -> None:
        """If `logins` refuses the user or the database, the client gets the server's own error."""
        is_watched = database in self._cluster.databases or not self.watched
        if (user, database) in self._admitted and is_watched:
            return
        with self.lock:
            has_user, has_database = self._has_user(user), database in self._list_databases()
        if not (has_user or logins.is_accepted(CredentialKind.USER, user)):
            return
        admits_database = has_database or logins.is_accepted(CredentialKind.DATABASE, database)
        with self.unblamed():
            ask = self._cluster.admin.ask
            if not self._has_user(user):
                ask(f"create role {identifier(user)} superuser createdb createrole login")
            if not admits_database:
                return
            there = self._list_databases()
            if self.is_first_request(database) and database not in there:
                making = (
                    f"alter database {_SPARE} rename to" if _SPARE in there else "create database"
                )
                with suppress(DatabaseError):  # The client gets the server's own answer.
                    ask(f"{making} {identifier(database)}")
            self._cluster.databases.setdefault(database, Database(self, database))
            self._cluster.is_stale = True
            self._admitted.add((user, database))

    def _has_user(self, user: str) -> bool:
        query = f"select from pg_roles where rolname = {literal(user)}"
        return bool(self._cluster.admin.ask(query))

    def _list_databases(self) -> set[str]:
        return {name for (name,) in self._cluster.admin.ask("select datname from pg_database")}

    def overhear(self, chunk: bytes) -> None:
        if _NEEDS_NO_SESSION.search(chunk):
            self._cluster.hang_up()

    def parse_log(self, text: str) -> Iterator[Statement]:
        fields = _LOG_ENTRY.split(text)[1:]
        for database, level, message in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            if level == "LOG" and (statement := _STATEMENT.match(message)):
                yield Statement(database, statement[1])

    def read(self) -> dict[str, Stored]:
        self._cluster.is_stale |= "alter system" in self.new_statements().lower()
        return self._cluster.read()

    def put(self, old: Stored | None, new: Stored | None) -> None:
        self._cluster.put(old, new)


def _check_password(client: socket.socket, user: str, logins: LoginClient) -> None:
    """Authenticate the client here, as the server itself trusts every user."""
    if not logins.is_password_required(user):
        return
    client.sendall(_CLEARTEXT_PASSWORD_REQUEST)
    try:
        message_type, length = exactly(client, 1), int.from_bytes(exactly(client, 4))
        password = exactly(client, length - 4).rstrip(b"\0") if message_type == b"p" else None
    except (EOFError, ConnectionError):
        password = None
    is_admitted = logins.is_accepted(CredentialKind.PASSWORD, user, password or NO_PASSWORD)
    if password is None:  # The client has none, and has disconnected.
        if is_admitted:
            logins.report_interruption()
        raise EOFError
    if not is_admitted:
        message = f'password authentication failed for user "{user}"'
        fields = f"SFATAL\0VFATAL\0C28P01\0M{message}\0\0".encode()
        client.sendall(b"E" + (len(fields) + 4).to_bytes(4) + fields)
        raise EOFError
