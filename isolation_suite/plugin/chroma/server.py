"""Starts a real Chroma server on loopback, and proves that the one that answers is that one."""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from isolation_suite.errors import UsageError
from isolation_suite.plugin.chroma import STORE_FOLDER, stores
from isolation_suite.plugin.chroma.listeners import OWN_SERVER

if TYPE_CHECKING:
    from chromadb.api import ClientAPI

HOST = "127.0.0.1"
ATTEMPTS = 5
POLLS, POLL_SECONDS = 6000, 0.01  # Counted and not timed: a test may have frozen the clock.


@dataclass(frozen=True)
class ChromaServer:
    """A running, disposable Chroma server."""

    port: int
    path: Path
    """The folder of its store."""
    host: str = HOST

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def client(self) -> ClientAPI:
        """A new client of this server, whatever Chroma's variables and `.env` say."""
        import chromadb
        from chromadb.config import Settings

        settings = Settings(
            anonymized_telemetry=False,
            chroma_server_host=self.host,
            chroma_server_http_port=self.port,
            chroma_client_auth_provider=None,
        )
        return chromadb.HttpClient(self.host, self.port, settings=settings)

    def reset(self) -> None:
        """Remove every collection, and every database and tenant but the default one."""
        if not ask(self.port, "POST", "/reset"):
            raise RuntimeError(f"The disposable Chroma server at {self.url} could not be reset.")


@contextmanager
def chroma_server(parent: str | os.PathLike[str] | None = None) -> Iterator[ChromaServer]:
    """Run an empty server in a new folder beneath `parent`, by default the temp folder.

    The guard treats it as disposable here and in child processes. Server and folder are gone when
    the block ends or this process dies.
    """
    folder = Path(tempfile.mkdtemp(prefix="chroma-server-", dir=parent)).resolve()
    try:
        launched = launch(folder, keep=False)
        try:
            with stores.ours(launched.port):
                yield ChromaServer(launched.port, folder / STORE_FOLDER)
        finally:
            launched.stop()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Launched:
    port: int
    token: str
    log: Path
    process: subprocess.Popen[bytes] = field(repr=False)
    lifeline: BinaryIO = field(repr=False)

    def stop(self) -> None:
        _running.discard(self)
        self.process.kill()
        self.process.wait()
        self.lifeline.close()


_running: set[Launched] = set()


def launch(folder: Path, *, keep: bool, python: str = sys.executable) -> Launched:
    """Serve `folder` on a free port. Unless `keep`, the folder goes if this process dies."""
    log = folder / "server.log"
    for _ in range(ATTEMPTS):  # Another process can take the port before the server binds it.
        launched = _spawn(python, folder, log, keep)
        try:
            for _ in range(POLLS):
                if proves(launched.port, launched.token):
                    return launched
                if launched.process.poll() is not None:
                    break
                threading.Event().wait(POLL_SECONDS)
        except BaseException:
            launched.stop()
            raise
        hung = launched.process.poll() is None
        launched.stop()
        if hung:
            break
    raise UsageError(
        "A disposable Chroma server would not start. It needs chromadb 1.5 or later, not "
        f"chromadb-client, in {python}. It printed:\n{log.read_text('utf-8', 'replace')[-2000:]}"
    )


def proves(port: int, token: str) -> bool:
    """Whether the server launched with this token answers here. A stranger sees only a read."""
    return ask(port, "GET", f"/tenants/{token}", timeout=2, expect=token)


def ask(
    port: int, method: str, path: str, body: object = None, *, timeout: float = 60, expect: str = ""
) -> bool:
    """Send one request past any proxy, and say whether it succeeded."""
    connection = HTTPConnection(HOST, port, timeout=timeout)
    try:
        payload = None if body is None else json.dumps(body)
        connection.request(method, f"/api/v2{path}", payload, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status == 200 and expect.encode() in response.read()
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _spawn(python: str, folder: Path, log: Path, keep: bool) -> Launched:
    port, token = free_port(), f"isolation-suite-{os.urandom(16).hex()}"
    # Chroma's variables outrank its configuration file, and may name a production folder.
    env = {k: v for k, v in os.environ.items() if not k.upper().startswith("CHROMA_")}
    theirs, ours = os.pipe()
    lifeline = open(ours, "wb", buffering=0)  # noqa: SIM115
    with open(theirs, "rb") as stdin, log.open("wb") as output:
        process = subprocess.Popen(
            [python, "-P", "-m", OWN_SERVER, str(port), token, "keep" if keep else "remove"],
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=output,
            stderr=output,
            start_new_session=True,  # It must survive a signal to our group, to tidy up.
        )
    launched = Launched(port, token, log, process, lifeline)
    _running.add(launched)
    return launched


def _let_go() -> None:
    """A fork that outlives us must not keep our servers alive."""
    for launched in _running:
        launched.lifeline.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
