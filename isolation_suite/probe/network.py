"""Notices the addresses and names that the sandbox keeps from tests."""

from __future__ import annotations

import re
import socket
import sys
from _socket import gaierror, getaddrinfo, gethostname
from collections.abc import Callable
from functools import wraps
from typing import Any

from isolation_suite.model.request import Outside
from isolation_suite.model.routes import LOCAL, MADE_UP, NOWHERE, is_local, route_to
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.fileevents import subscribe_to_audit
from isolation_suite.probe.blocks import Blocks, Refusal, causes, said
from isolation_suite.sandbox.inside.sockets import Endpoint, endpoints, unix_endpoint
from isolation_suite.sandbox.inside.wire import OPEN_FOLDER

_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_ADVICE = (
    "declare the server under [tool.isolation.services] to get a private one, or let tests change "
    "the real one with --allow HOST:PORT"
)
_OURS = b"0"
"""The port of our own lookups."""
_OWN_CHROMA = "isolation_suite.plugin.chroma.server"
_UNREACHABLE = re.compile(
    r"Connection refused|Network is unreachable|could not translate host name"
    r"|Temporary failure in name resolution|Could not resolve host|connection to server on socket"
    r"|(?:Can't|Couldn't|Could not|Failed to) connect to",
    re.IGNORECASE,
)
_PORT = re.compile(r"(?:port |[a-z\]]:|\.\d+[:/])(\d{2,5})\b")
_ADDRESS = re.compile(r"""(?:socket|host name|host:) ["']?([^\s"']+)""")


class Network:
    def __init__(self, blocks: Blocks, outside: Outside) -> None:
        self._blocks, self._outside = blocks, outside
        self._own: set[Endpoint] = set()
        """Where the run has had a server. If a test stops one, the next fails for real."""
        self._resolved = {"", gethostname()}
        self._names: dict[str, str] = {}
        """By the address that the sandbox has made up for each."""
        blocks.symptoms.append(self._symptom)
        for event in (*_SENDS, *_LOOKUPS):
            subscribe_to_audit(event, self._on_send if event in _SENDS else self._on_lookup)
        for name in ("connect", "connect_ex"):
            setattr(socket.socket, name, self._telling_of_lookups(getattr(socket.socket, name)))

    def _telling_of_lookups(self, connect: Callable[..., Any]) -> Callable[..., Any]:
        """`connect` looks a name up before its audit event, and raises none if that fails."""

        @wraps(connect)
        def call(sock: socket.socket, address: Any, /) -> Any:
            __tracebackhide__ = True
            try:
                return connect(sock, address)
            except gaierror:
                sys.audit(_LOOKUPS[0], *address)
                raise

        return call

    def _on_lookup(self, host: str | bytes | None, port: object = None, *_: object) -> None:
        name = system.fsdecode(host or "")
        if name in self._resolved or is_local(name) or name.endswith(NOWHERE):
            return
        if port is _OURS or name in self._names:
            return
        address = _resolved(name)
        number = int(str(port)) if str(port).isdecimal() else 0
        if address.startswith(MADE_UP):
            self._names[address] = name
            # A bare name is probably compose's, and its port comes later.
            if route_to(self._outside.routes, address, number) if number else "." not in name:
                return
        elif address:
            self._resolved.add(name)
            return
        self._blocks.block(self._reason(f"{name}:{port}" if port else name, address, number))

    def _on_send(self, sock: socket.socket, address: Any) -> None:
        if address is None:
            return
        if sock.family == socket.AF_UNIX:
            path = system.fsdecode(bytes(address) if type(address) is bytearray else address)
            if not (path.startswith(OPEN_FOLDER) or route_to(self._outside.routes, path, 0)):
                endpoint = unix_endpoint(path)
                self._on_local(endpoint, self._reason(str(endpoint[1]), path, 0))
        elif sock.family in (socket.AF_INET, socket.AF_INET6):
            host, port = system.fsdecode(address[0]), address[1]
            name = self._names.get(host, host)
            host = _resolved(host) or host
            if route_to(self._outside.routes, host, port):
                return
            reason = self._reason(
                f"[{name}]:{port}" if ":" in name else f"{name}:{port}", host, port
            )
            if is_local(host) or host == gethostname():
                self._on_local(("udp" if sock.type == socket.SOCK_DGRAM else "tcp", port), reason)
            else:
                self._blocks.block(reason)

    def _on_local(self, endpoint: Endpoint, reason: str) -> None:
        if self._is_refused(endpoint) and not _is_for_own_chroma():
            served = endpoint in self._outside.endpoints
            self._blocks.note(Refusal(reason, served, lambda: self._is_refused(endpoint)))

    def _is_refused(self, endpoint: Endpoint) -> bool:
        outside = self._outside
        if endpoint not in self._own:
            found = endpoints(endpoint[0], past=not outside.shared)
            self._own |= found - outside.endpoints if outside.shared else found
        return endpoint not in self._own and outside.refuses_loopback

    def _symptom(self, error: BaseException | None, stderr: str) -> str | None:
        """Native clients and other programs raise no audit event, but say what went wrong."""
        errors = causes(error)
        if any(isinstance(cause, ConnectionError | gaierror) for cause in errors):
            return None  # Python's own sockets, which are accounted for, or a mock.
        lines = (line for line in said(errors, stderr).splitlines() if _UNREACHABLE.search(line))
        for line in lines:
            port, address = _PORT.search(line), _ADDRESS.search(line)
            if self._is_refused(("tcp", int(port[1]))) if port else address:
                place = (LOCAL, int(port[1])) if port else (address[1] if address else "", 0)
                return self._reason(f"a service ({line.strip()[:200]})", *place)
        return None

    def _reason(self, shown: str, host: str, port: int) -> str:
        unserved = (why for route, why in self._outside.unserved if route_to([route], host, port))
        return f"the sandbox keeps it from reaching {shown}; {next(unserved, _ADVICE)}"


def _resolved(name: str) -> str:
    """Empty if it does not resolve."""
    if is_local(name) or ":" in name or name.replace(".", "").isdecimal():
        return name
    try:
        return str(getaddrinfo(name, _OURS)[0][4][0])
    except OSError:
        return ""


def _is_for_own_chroma() -> bool:
    """One of our fixtures looks whether its server is up yet."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != _OWN_CHROMA:
        frame = frame.f_back
    return frame is not None
