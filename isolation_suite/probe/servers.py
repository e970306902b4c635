"""Asks the run's private servers. Real drivers read them, outside this interpreter."""

from __future__ import annotations

from _socket import AF_UNIX, socket
from typing import Any

from isolation_suite.model.exchange import EXCHANGE, SERVER_PREFIX
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.run import variables
from isolation_suite.sandbox.inside import wire


class Unreadable(Exception):
    """A server's state cannot be watched."""


def running() -> list[str]:
    """The path of each that the run has connected to."""
    folder = variables.get(EXCHANGE)
    names = system.listdir(folder) if folder else ()
    return [f"{folder}/{name}" for name in sorted(names) if name.startswith(SERVER_PREFIX)]


def ask(server: str, *request: object) -> Any:
    channel: Any = socket(AF_UNIX)
    try:
        channel.setblocking(True)
        with wire.short_path(server) as path:
            channel.connect(path)
        wire.send(channel, request)
        (error, result), _ = wire.receive(channel)
    except (OSError, EOFError):  # It has died, which ends the search.
        return ()
    finally:
        channel.close()
    if error:
        raise Unreadable(error)
    return result
