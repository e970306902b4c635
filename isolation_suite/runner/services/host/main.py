"""Keeps one server, takes the driver's orders, and passes the run's connections on."""

from __future__ import annotations

import marshal
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from isolation_suite.model.credentials import Credential
from isolation_suite.model.exchange import CONTROL, DATA, EXCHANGE, PAYLOAD
from isolation_suite.model.routes import CHROMA
from isolation_suite.runner.services.host.chroma import Chroma
from isolation_suite.runner.services.host.command import Command
from isolation_suite.runner.services.host.logins import LoginClient
from isolation_suite.runner.services.host.mysql import MySql
from isolation_suite.runner.services.host.postgresql import PostgreSql
from isolation_suite.runner.services.host.redis import Redis
from isolation_suite.runner.services.host.server import Server
from isolation_suite.runner.services.host.watch import Watch
from isolation_suite.sandbox.inside import wire

_KINDS: dict[str, type[Server]] = {
    "postgresql": PostgreSql,
    "mysql": MySql,
    "redis": Redis,
    CHROMA: Chroma,
}
_CHUNK = 1 << 16


def main() -> int:
    folder = Path(os.environ[EXCHANGE])
    kind, program, is_new = marshal.loads((folder / PAYLOAD).read_bytes())
    server = _KINDS.get(kind, Command)(kind, program, folder)
    watch = Watch(server)
    admitted: set[Credential] = set()
    with socket.socket(socket.AF_UNIX) as listener, wire.short_path(str(folder / CONTROL)) as path:
        listener.bind(path)
        listener.listen()
        driver = listener.accept()[0]
    while True:
        (order, *details), descriptors = wire.receive(driver)
        sockets = [socket.socket(fileno=each) for each in descriptors]
        if order == "serve":
            _beside(_serve, server, admitted, *sockets)
            continue
        if order == "start":
            os.chdir(folder / DATA)
            server.start(is_new=is_new)
        elif order == "attach":
            watch.attach(*details)
            _beside(watch.answer, *sockets)
        server.check()
        if order == "stop":
            server.stop()
        wire.send(driver, None)


def _beside(work: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _serve(
    server: Server, admitted: set[Credential], client: socket.socket, login_channel: socket.socket
) -> None:
    with client, login_channel, suppress(OSError, EOFError), server.connect() as upstream:
        server.greet(client, upstream, LoginClient(login_channel, client, admitted))
        login_channel.close()
        requests = threading.Thread(target=_pass_on, args=(client, upstream, server.hear))
        requests.start()
        _pass_on(upstream, client, len)
        requests.join()


def _pass_on(source: socket.socket, target: socket.socket, hear: Callable[[bytes], object]) -> None:
    with suppress(OSError):
        while chunk := source.recv(_CHUNK):
            hear(chunk)
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
