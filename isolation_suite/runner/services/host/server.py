"""What every kind of server has to offer. The working folder is its data."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from isolation_suite.model.state import SERVER
from isolation_suite.model.stored import Stored
from isolation_suite.runner.services.host.logins import LoginClient

HERE = "/proc/self/cwd"
"""A short path to the data, which also leads there for another user."""

_LOOK_EVERY = 0.002
_SECONDS_TO_START, _SECONDS_TO_STOP = 120.0, 30.0
_LOG_SHOWN = 3000


class TooLarge(Exception):
    """Some of the state cannot be watched."""


class Server:
    stop_signal = signal.SIGTERM
    socket_name = "server.sock"

    def __init__(self, kind: str, program: str, folder: Path) -> None:
        self.kind, self.program, self.log = kind, program, folder / "log"
        self.where = ""
        """What the names of its state end with."""
        self.watched = False
        self.lock = threading.RLock()
        """Guards our own connections to the server."""
        self.unblamed: Callable[[], AbstractContextManager[object]] = nullcontext
        """What is changed within this is no test's doing."""
        self.hear: Callable[[bytes], None] = lambda chunk: None
        """To be told of all that clients send."""
        self._process: subprocess.Popen[bytes]

    # To be filled in for each kind.

    def arguments(self) -> Sequence[str]:
        raise NotImplementedError

    def initialise(self) -> None:
        """Fill an empty folder, before the server's first start."""

    def furnish(self) -> None:
        """After its first start."""

    def before_program(self) -> None:
        """In each process that is about to become one of its programs."""

    def try_out(self) -> None:
        """Raises until it is ready."""
        self.connect().close()

    def connect(self) -> socket.socket:
        upstream = socket.socket(socket.AF_UNIX)
        upstream.connect(self.socket_name)
        return upstream

    def greet(self, client: socket.socket, upstream: socket.socket, logins: LoginClient) -> None:
        """Forward the client's login, and provision the user and database that `logins` admits.

        Raises `EOFError` after it has refused the client.
        """

    def overhear(self, chunk: bytes) -> None:
        """Before each further piece of what a watched run sends is passed on."""

    def begin_watching(self) -> None:
        """Have it tell what it is asked."""

    def read(self) -> dict[str, Stored]:
        """All that it holds, by name."""
        return {}

    def uses(self) -> dict[str, bool]:
        """The words for what was used up to the last reading, and whether each was changed."""
        return {self.word(): False}

    def take_mutations(self) -> set[tuple[str, str]]:
        """Return `(database, operation)` for each write requested since the last call.

        A request counts even if it matched no data here. The default is for a protocol that is
        not parsed, where any request may write.
        """
        return {(f"the {self.kind} server{self.where}", "any request")}

    def has_lapsed(self, before: Stored | None, after: Stored | None) -> bool:
        """It has gone by itself."""
        return False

    def put(self, old: Stored | None, new: Stored | None) -> None:
        raise NotImplementedError

    # The same for all.

    def word(self, detail: str = "") -> str:
        return f"{SERVER}{self.kind}{self.where} {detail}".strip().replace("/", "|")

    def run(self, *arguments: str | Path) -> None:
        if self._spawn(arguments).wait():
            self._fail()

    def start(self, *, is_new: bool) -> None:
        if is_new:
            self.initialise()
        self._process, deadline = (
            self._spawn(self.arguments()),
            time.monotonic() + _SECONDS_TO_START,
        )
        while True:
            try:
                self.try_out()
                break
            except Exception as error:
                self.check()
                if time.monotonic() > deadline:
                    self._fail(f"It does not answer: {error}")
                time.sleep(_LOOK_EVERY)
        if is_new:
            self.furnish()

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            self._fail(f"It exited with {status}.")

    def stop(self) -> None:
        """A shell may have started it, and may end before it does."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        os.killpg(self._process.pid, self.stop_signal)
        with suppress(ProcessLookupError):
            while time.monotonic() < deadline:
                self._process.poll()
                os.killpg(self._process.pid, 0)
                time.sleep(_LOOK_EVERY)

    def folder(self) -> str | None:
        """Where its programs work."""
        return None

    def _spawn(self, arguments: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                arguments,
                stdout=log,
                stderr=log,
                cwd=self.folder(),
                process_group=0,
                preexec_fn=self.before_program,
            )

    def _fail(self, last_words: str = "") -> NoReturn:
        sys.exit(f"{self.log.read_text(errors='replace')[-_LOG_SHOWN:]}{last_words}")


def on_loopback(port: int) -> socket.socket:
    upstream = socket.create_connection(("127.0.0.1", port))
    upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return upstream


def exactly(source: socket.socket, size: int) -> bytes:
    data = source.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise EOFError
    return data
