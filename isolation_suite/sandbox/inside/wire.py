"""Messages between the driver and confined processes, which may run another Python version."""

from __future__ import annotations

import marshal
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from isolation_suite.model.exchange import MARSHAL_VERSION
from isolation_suite.plugin.disk import system

OPEN_FOLDER = "/proc/self/fd/"
_HEADER = 4


class Interpreter(NamedTuple):
    """What a zygote tells the driver before it is confined."""

    paths: list[str]
    """Every place that it may import from or run."""
    venv: str | None
    privileged: bool
    """It may make namespaces without a user namespace."""


class Spawn(NamedTuple):
    """One job, as the process that forks it needs to know it."""

    exchange: str
    output: str
    env: dict[str, str]
    argv: list[str] | None
    pid: int
    """Where the job's process ids should start."""
    view: Any
    """The files to give it, in the terms of the sandbox's confinement."""


@contextmanager
def short_path(path: str) -> Iterator[str]:
    """Another name for this one, as the path of a socket may have only a hundred bytes."""
    folder, _, name = path.rpartition("/")
    descriptor = system.open(folder, os.O_RDONLY)
    try:
        yield f"{OPEN_FOLDER}{descriptor}/{name}"
    finally:
        system.close(descriptor)


def send(channel: socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    """Send plain data: no instance of a class of our own, named tuples included."""
    body = marshal.dumps(message, MARSHAL_VERSION)  # type: ignore[arg-type]
    data = len(body).to_bytes(_HEADER) + body
    sent = socket.send_fds(channel, [data], fds) if fds else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """The next message and its descriptors. Raises EOFError once the other side has gone."""
    try:
        header, fds, _, _ = socket.recv_fds(channel, _HEADER, 2)
        body, size = bytearray(), int.from_bytes(header)
        while len(body) < size and (part := channel.recv(size - len(body))):
            body += part
    except ConnectionError:
        raise EOFError from None
    for fd in fds:
        os.set_inheritable(fd, False)
    return marshal.loads(body), fds
