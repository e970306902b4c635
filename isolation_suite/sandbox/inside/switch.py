"""Hands the driver each connection that is to be answered by one of its servers.

A seccomp filter pauses `connect` and `bind` in every program of a sandbox. This runs in the process
that stays outside and hears of them.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from isolation_suite.model.exchange import OUTPUT
from isolation_suite.model.routes import NAME_SERVICE, Route, route_to
from isolation_suite.plugin import proc
from isolation_suite.plugin.kernel.paused import Paused
from isolation_suite.plugin.kernel.seccomp import Filter
from isolation_suite.sandbox.inside import wire

_LONGEST_ADDRESS = 128


class Call(NamedTuple):
    """A paused `connect`. The filter's listener comes with it."""

    notification: bytes
    exchange: str
    """That of the caller's job."""
    host: str
    port: int
    """0 if `host` is the path of a Unix socket."""
    is_stream: bool


class Switch:
    def __init__(self, line: int, routes: Iterable[Any], *, everything: bool) -> None:
        """With `everything`, the driver also hears of the connections that have no route."""
        self._line = socket.socket(fileno=line)
        self._routes = [Route(*route) for route in routes]
        self._everything = everything
        self._numbers: dict[str, int] = {}
        self._bound: set[tuple[str, str, bool]] = set()
        """Where each job has had a server of its own. That is left alone."""

    @classmethod
    def of(cls, switching: Any, network: bool) -> Switch | None:
        return cls(*switching, everything=network) if switching else None

    def add_rules(self, rules: Filter) -> None:
        self._numbers = {name: rules.numbers[name] for name in ("connect", "bind")}
        for number in self._numbers.values():
            rules.ask(number)

    def announce(self) -> None:
        """Once the filter is in place."""
        wire.send(self._line, None)

    def close(self) -> None:
        self._line.close()

    def takes(self, paused: Paused) -> bool:
        """Whether the driver is to answer this call."""
        if paused.number not in self._numbers.values():
            return False
        descriptor, start, size = paused.arguments[:3]
        try:
            host, port = _parsed(paused.read(start, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)))
            route = route_to(self._routes, host, port)
            if not (host and (route or self._everything or port == NAME_SERVICE)):
                return False
            protocol = os.getxattr(f"/proc/{paused.pid}/fd/{descriptor}", "system.sockprotoname")
        except (OSError, OverflowError, ValueError):  # The kernel has its own answer.
            return False
        is_stream, exchange = not protocol.startswith(b"UDP"), exchange_of(paused.pid)
        place = exchange, route.server if route else "", not port
        if paused.number == self._numbers["bind"]:
            if route or port == NAME_SERVICE:
                self._bound.add(place)
            return False
        looks_up = port == NAME_SERVICE and not self._everything
        if place in self._bound or is_stream == looks_up:
            return False
        call = Call(paused.notification, exchange, host, port, is_stream)
        wire.send(self._line, tuple(call), [paused.listener])
        return True


def exchange_of(pid: int) -> str:
    """A job's supervisor is the nearest ancestor that has an output file open."""
    while pid := proc.status_of(pid)[1]:
        for file in proc.open_files(pid):
            if file.endswith(f"/{OUTPUT}"):
                return os.path.dirname(file)
    return ""


def _parsed(address: bytes) -> tuple[str, int]:
    """The host is empty for an address that no service can have."""
    family, port = struct.unpack_from("H", address.ljust(2))[0], int.from_bytes(address[2:4])
    if family == socket.AF_UNIX:
        return os.fsdecode(address[2:].partition(b"\0")[0]), 0
    if family not in (socket.AF_INET, socket.AF_INET6) or not port:
        return "", 0
    return socket.inet_ntop(
        family, address[4:8] if family == socket.AF_INET else address[8:24]
    ), port
