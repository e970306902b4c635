"""Which addresses lead to a private server, or are let through to a real one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

LOCAL = "localhost"
"""Stands for every address of this machine."""
ALLOWED = "allowed"
"""The kind of a route that `--allow` opens."""
MADE_UP = ("198.18.", "198.19.")
"""The sandbox resolves names to addresses that begin so. No real network has them."""
NAME_SERVICE = 53
NOWHERE = (".invalid", ".example", ".arpa")
"""No name server knows these, so a test that expects that is checked in full."""
CHROMA = "Chroma"
CHROMA_SOCKETS = "/isolation-suite/chroma/"
"""Each path in this folder, which does not exist, leads to a private Chroma server."""

_LOOPBACK = re.compile(r"(::ffff:)?(127\.[\d.]+|0\.0\.0\.0)|::1?|(.*\.)?localhost\.?|")


class Route(NamedTuple):
    kind: str
    host: str
    """`LOCAL`, an IP address, or empty for any. With port 0, a pattern for a socket's path."""
    port: int
    server: str = ""
    """Routes with the same one lead to one server. Empty: each host has its own."""


def is_local(host: str) -> bool:
    return bool(_LOOPBACK.fullmatch(host))


def route_to(routes: Iterable[Route], host: str, port: int) -> Route | None:
    """The first that fits, with its `server` filled in. With port 0, `host` is a socket's path."""
    host = LOCAL if port and is_local(host) else host.removeprefix("::ffff:")
    for route in routes:
        if route.port == port and (
            route.host in ("", host) if port else re.fullmatch(route.host, host)
        ):
            return route._replace(server=route.server or f"{host}:{port}")
    return None
