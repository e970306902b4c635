"""Redis and Valkey: how they are started, what they hold, and which keys a test reads."""

from __future__ import annotations

import codecs
import os
import re
import socket
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from zlib import crc32

from valkey import ResponseError, UnixDomainSocketConnection

from isolation_suite.model.credentials import NO_PASSWORD, CredentialKind
from isolation_suite.model.secrets import mask_value
from isolation_suite.model.stored import MOST_ROWS, OTHER, Stored
from isolation_suite.runner.services.host.logins import LoginClient
from isolation_suite.runner.services.host.server import Server, TooLarge

_LOGIN = re.compile(
    rb"(?is)^\*[23]\r\n\$4\r\nAUTH\r\n(?P<credentials>(?:\$\d+\r\n[^\r]*\r\n){1,2})|"
    rb"^(?P<hello>\*\d+\r\n\$5\r\nHELLO\r\n\$1\r\n\d\r\n\$4\r\nAUTH\r\n)"
    rb"(?P<hello_credentials>(?:\$\d+\r\n[^\r]*\r\n){2})"
)
_DEFAULT_CREDENTIALS = b"$7\r\ndefault\r\n$1\r\nx\r\n"
"""The default user takes any password."""
_WRONG_PASSWORD = b"-WRONGPASS invalid username-password pair or user is disabled.\r\n"
_MISSING_PASSWORD = b"-NOAUTH Authentication required.\r\n"
_CONFIGURES = re.compile(rb"(?i)\r\nconfig\r\n\$3\r\nset")
_COMMAND = re.compile(rb"\[(\d+) [^\]]*\] (.*)")
_ARGUMENT = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_READS_ANY = re.compile(rb"keys|scan|dbsize|randomkey|sort.*|swapdb|move|copy|\w+\..*")
_NAMES_NO_KEY = (b"select", b"client", b"hello", b"ping", b"multi", b"exec", b"script", b"info")
_SHOWING: dict[bytes, tuple[object, ...]] = {
    b"string": ("GET",),
    b"list": ("LRANGE", 0, 9),
    b"hash": ("HGETALL",),
    b"set": ("SMEMBERS",),
    b"zset": ("ZRANGE", 0, 9),
}
_MOST_WORDS, _SHOWN = 60, 10


class Redis(Server):
    def __init__(self, kind: str, program: str, folder: Path) -> None:
        super().__init__(kind, program, folder)
        self._connection: Any = None
        self._monitor: Any = None
        self._commands: list[tuple[int, list[bytes]]] = []
        self._keys: dict[tuple[int, bytes], tuple[str, Stored]] = {}
        self._expiries: dict[tuple[object, ...], float] = {}
        self._settings: dict[str, Stored] | None = None
        self._has_written = False

    def arguments(self) -> Sequence[str]:
        settings = {"port": 0, "unixsocket": self.socket_name, "save": "", "databases": 128}
        return self.program, *(
            str(w) for name, value in settings.items() for w in (f"--{name}", value)
        )

    def try_out(self) -> None:
        self._connection = self._connected()
        self._ask(("DBSIZE",))

    def stop(self) -> None:
        self._ask(("SAVE",))

    def greet(self, client: socket.socket, upstream: socket.socket, logins: LoginClient) -> None:
        chunk = client.recv(1 << 16)
        if not chunk:
            raise EOFError
        self.hear(chunk)
        user, password = b"default", NO_PASSWORD
        if login := _LOGIN.match(chunk):
            arguments = (login["credentials"] or login["hello_credentials"]).split(b"\r\n")[1::2]
            user, password = [user, *arguments][-2:]
            command = login["hello"] or b"*3\r\n$4\r\nAUTH\r\n"
            chunk = command + _DEFAULT_CREDENTIALS + chunk[login.end() :]
        if not logins.is_accepted(CredentialKind.PASSWORD, user.decode(errors="replace"), password):
            client.sendall(_WRONG_PASSWORD if login else _MISSING_PASSWORD)
            raise EOFError
        upstream.sendall(chunk)

    def overhear(self, chunk: bytes) -> None:
        if _CONFIGURES.search(chunk):
            self._settings = None

    def begin_watching(self) -> None:
        self._monitor = self._connected()
        self._monitor.send_command("MONITOR")
        self._monitor.read_response()

    def read(self) -> dict[str, Stored]:
        self._commands += self._heard()
        keys: dict[tuple[int, bytes], tuple[str, Stored]] = {}
        for database in map(int, re.findall(rb"db(\d+):", self._ask(("INFO", "keyspace"))[0])):
            keys |= dict(self._read_keys(database))
        self._has_written |= keys != self._keys
        self._keys = keys
        if self._settings is None:
            self._settings = dict(self._read_settings())
        self._heard()  # Those were our own.
        return self._settings | dict(keys.values())

    def has_lapsed(self, before: Stored | None, after: Stored | None) -> bool:
        expiry = self._expiries.get(before.place, 0) if before and not after else 0
        return 0 < expiry <= time.monotonic()

    def uses(self) -> dict[str, bool]:
        """What it reads after it has emptied a database cannot be another test's."""
        words, emptied = {self.word(): self._has_written}, set[int | None]()
        commands, self._commands, self._has_written = self._commands, [], False
        read: set[tuple[int, bytes | None]] = set()
        for database, (name, *arguments) in commands:
            name = name.lower()
            empties = name in (b"flushdb", b"flushall")
            word = self.word(f"database {database}, which a test empties (FLUSHDB)")
            words[word] = words.get(word, False) or empties
            if empties:
                emptied.add(database if name == b"flushdb" else None)
            elif emptied.isdisjoint((database, None)) and name not in _NAMES_NO_KEY:
                keys = [_start(arguments)] if _READS_ANY.fullmatch(name) else arguments
                read.update((database, key) for key in keys)
        if len(read) > _MOST_WORDS:
            read = {(database, None) for database, _ in read}
        return words | {self._word_of(*each): False for each in read}

    def take_mutations(self) -> set[tuple[str, str]]:
        commands, self._commands = self._commands + self._heard(), []
        mutations = set()
        for database, (name, *arguments) in commands:
            if name.lower() not in self._write_commands:
                continue
            try:
                (keys,) = self._ask(("COMMAND", "GETKEYS", name, *arguments))
            except ResponseError:  # It names no key, as with FLUSHDB.
                keys = []
            operations = [f"key {key.decode(errors='backslashreplace')!r}" for key in keys]
            for operation in operations or [name.decode().upper()]:
                mutations.add((f"redis database {database}{self.where}", operation))
        self._heard()  # Those were our own.
        return mutations

    @cached_property
    def _write_commands(self) -> frozenset[bytes]:
        return frozenset(self._ask(("ACL", "CAT", "write"))[0])

    def put(self, old: Stored | None, new: Stored | None) -> None:
        some = old or new
        assert some
        self._commands += self._heard()
        if len(some.place) == 1:
            self._settings = None
            self._ask(("CONFIG", "SET", *some.place, new.text if new else ""))
        else:
            database, key = some.place
            left = max(1, self._expiries.get(some.place, 0) - time.monotonic())
            lasting = int(1000 * left) if new and new.dropping else 0
            order = ("RESTORE", key, lasting, new.making, "REPLACE") if new else ("DEL", key)
            self._ask(("SELECT", database), order)
        self._heard()

    def _connected(self) -> Any:
        kind: Any = UnixDomainSocketConnection
        return kind(self.socket_name, lib_name=None, lib_version=None)

    def _ask(self, *commands: tuple[object, ...]) -> list[Any]:
        self._connection.send_packed_command(self._connection.pack_commands(commands))
        return [self._connection.read_response() for _ in commands]

    def _heard(self) -> list[tuple[int, list[bytes]]]:
        """The commands that the server has carried out since the last call."""
        mark, commands = os.urandom(8).hex().encode(), []
        self._ask(("ECHO", mark))
        while mark not in (line := self._monitor.read_response()):
            if command := _COMMAND.search(line):
                arguments = [codecs.escape_decode(a)[0] for a in _ARGUMENT.findall(command[2])]
                commands.append((int(command[1]), arguments))
        return commands

    def _word_of(self, database: int, key: bytes | None) -> str:
        return self.word(f"database {database} key {'*' if key is None else crc32(key)}")

    def _read_keys(self, database: int) -> Iterator[tuple[tuple[int, bytes], tuple[str, Stored]]]:
        keys = self._ask(("SELECT", database), ("KEYS", "*"))[1]
        if len(keys) > MOST_ROWS:
            raise TooLarge(f"database {database} has more than {MOST_ROWS:,} keys")
        answers = self._ask(*((command, key) for key in keys for command in ("DUMP", "PTTL")))
        for key, dump, left in zip(keys, answers[::2], answers[1::2], strict=True):
            place, expires = (database, key), "expires" * (left >= 0)
            self._expiries[place] = time.monotonic() + left / 1000 if expires else 0
            known = self._keys.get(place)
            if known and (known[1].making, known[1].dropping) == (dump, expires):
                yield place, known
            elif dump is not None:
                name, holder = key.decode(errors="backslashreplace"), f"redis database {database}"
                starts = [key[: found.end()] for found in re.finditer(rb"[:._-]", key)]
                words = tuple(self._word_of(database, each) for each in (key, None, *starts))
                text = mask_value(name, self._shown(key)) + ", until it expires" * bool(expires)
                stored = Stored(OTHER, text, holder, words, place, dump, expires)
                yield place, (f"redis key {name!r} in database {database}{self.where}", stored)

    def _shown(self, key: bytes) -> str:
        (sort,) = self._ask(("TYPE", key))
        if sort not in _SHOWING:
            return f"<{sort.decode()}>"
        (value,) = self._ask((_SHOWING[sort][0], key, *_SHOWING[sort][1:]))
        parts = [value or b""] if sort == b"string" else value
        texts = [each.decode(errors="backslashreplace") for each in parts]
        if sort == b"hash":
            return repr(dict(sorted(zip(texts[::2], texts[1::2], strict=True))[:_SHOWN]))
        return repr(
            texts[0] if sort == b"string" else (sorted(texts) if sort == b"set" else texts)[:_SHOWN]
        )

    def _read_settings(self) -> Iterator[tuple[str, Stored]]:
        words = [each.decode(errors="replace") for each in self._ask(("CONFIG", "GET", "*"))[0]]
        for name, value in zip(words[::2], words[1::2], strict=True):
            stored = Stored(OTHER, value, "redis settings", (self.word(),), (name,), "CONFIG SET")
            yield f"redis setting {name}{self.where}", stored


def _start(arguments: Sequence[bytes]) -> bytes | None:
    """What every key begins with that a pattern among these can match. None: any key."""
    starts = (re.fullmatch(rb"([^*?[\\]*[:._-])[^:._-]*\*.*", each) for each in arguments)
    return next((start[1] for start in starts if start), None)
