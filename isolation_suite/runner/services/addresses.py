"""The addresses at which a suite may look for its servers."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from isolation_suite.model.routes import ALLOWED, CHROMA, CHROMA_SOCKETS, LOCAL, Route, is_local
from isolation_suite.plugin.settings import Service, host_and_port
from isolation_suite.runner.services.names import made_up_address
from isolation_suite.runner.services.programs import KINDS, Kind

_SETTINGS = (
    ".env*",
    "*.env",
    "pyproject.toml",
    "pytest.ini",
    "pytest.toml",
    "tox.ini",
    "setup.cfg",
)
_URL_PORT = r"(?i)\b(?:%s)(?:\+\w+)?://(?:[^\s/]*@)?(?:\[[\w:]*\]|[\w.-]*):(\d{2,5})\b"
_NAMED_PORT = r"""(?im)(?:^|[_\s"':])(?:%s)_?(?:\w*_)?port["']?[ \t]*[=:][ \t]*["']?(\d{2,5})\b"""
_ANY_PORT = r"""(?i)port["']?[ \t]*[=:][ \t]*["']?(%d\d)\b"""
_URL_SOCKET = r"""(?i)\b(?:%s)(?:\+\w+)?://[^\s"']*?(?:(?<=://)|@|socket=)(/[^\s?&"']+\.sock)\b"""


def routes_of(project: Path, services: Sequence[Service], allowed: Sequence[str]) -> list[Route]:
    """Of every kind, whether or not its programs are installed."""
    routes = [route for address in allowed for route in _allowed(address)]
    routes += (route for service in services for route in _declared(service))
    routes.append(Route(CHROMA, rf"{CHROMA_SOCKETS}\w+", 0))
    text = "\n".join(_settings(project))
    return [*routes, *(route for kind in KINDS.values() for route in _usual(kind, text))]


def _allowed(address: str) -> Iterator[Route]:
    host, port = host_and_port(address)
    hosts = [_as_resolved(host)]
    with suppress(OSError):  # /etc/hosts may know it.
        hosts += (str(found[4][0]) for found in socket.getaddrinfo(host, port))
    for each in dict.fromkeys(hosts):
        yield Route(ALLOWED, LOCAL if is_local(each) else each, port, address)


def _declared(service: Service) -> Iterator[Route]:
    kind, address = service.kind or service.name, service.address
    if address.startswith("/"):
        yield Route(kind, re.escape(address), 0, address)
    elif address:
        host, port = host_and_port(address)
        server = f"{LOCAL if is_local(host) else host}:{port}"
        yield from (Route(kind, each, port, server) for each in (_as_resolved(host), LOCAL))


def _usual(kind: Kind, text: str) -> Iterator[Route]:
    # A port beside the usual one, such as 5433, tells the kind of `DB_PORT`.
    patterns = _URL_PORT % kind.words, _NAMED_PORT % kind.words, _ANY_PORT % (kind.port // 10)
    named = (int(port) for pattern in patterns for port in re.findall(pattern, text))
    others = {each.port for each in KINDS.values()} | {80, 443}
    for port in dict.fromkeys([kind.port, *(port for port in named if port not in others)]):
        yield Route(kind.name, "", port)
        if port == kind.port or str(kind.port) in kind.socket:
            yield Route(
                kind.name, kind.socket.replace(str(kind.port), str(port)), 0, f"{LOCAL}:{port}"
            )
    for path in re.findall(_URL_SOCKET % kind.words, text):
        yield Route(kind.name, re.escape(path), 0, path)


def _settings(project: Path) -> Iterable[str]:
    yield from (f"{name}={value}" for name, value in os.environ.items())
    for path in (path for pattern in _SETTINGS for path in project.glob(pattern)):
        with suppress(OSError):
            yield path.read_text(errors="replace") if path.is_file() else ""


def _as_resolved(host: str) -> str:
    """The address that a client in the sandbox gets for this host."""
    if is_local(host):
        return LOCAL
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    return made_up_address(host)
