"""Answers clients of servers that a sandbox cannot reach, so that their writes come to light.

The client still believes in the address that it asked for, and the guard judges that address.
Only the requests go elsewhere: to the run's private server for that address.
"""

from __future__ import annotations

import hashlib
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from isolation_suite.model.exchange import EXCHANGE
from isolation_suite.model.routes import CHROMA_SOCKETS
from isolation_suite.plugin import context
from isolation_suite.plugin.chroma import SERVER_MODULE, hollow, listeners
from isolation_suite.plugin.chroma.stores import LOOPBACK, Address, Server, Standing
from isolation_suite.plugin.run import PREFIX, export, variables

VARIABLE = PREFIX + "STAND_IN"
LOOKUP = r"(/tenants(?:/[^/]+/databases(?:/([^/]+)/collections)?)?)/([^/]+)"
_SERVED, _HOLLOW = "served", "hollow"
_API = "http://localhost/api/v2"


def enable(*, routed: bool, lent: bool) -> None:
    """Stand in for servers in this process, its forks and its Python children. Starts nothing.

    `routed`: there are private servers. `lent`: the tool has a Chroma of its own for them.
    """
    export(VARIABLE, _SERVED if routed and (lent or find_spec(SERVER_MODULE)) else _HOLLOW)


def enabled() -> bool:
    return VARIABLE in variables


def answers_for(address: Address) -> bool:
    """Whether a new client of this address needs the stand-in.

    Not every sandbox has a private network, so a listener on loopback may be the user's real one.
    """
    if Server(address).verdict()[0] is Standing.DISPOSABLE:
        return False
    listener = listeners.soon_at(address.port or 0) if address.host == LOOPBACK else None
    return not (listener and listener.is_suites)


def session(address: Address, *, asynchronous: bool) -> Any:
    """An httpx client that sends every request to the stand-in, with no credentials."""
    import httpx

    kind: Any = httpx.AsyncClient if asynchronous else httpx.Client
    if variables[VARIABLE] == _HOLLOW:
        transport = httpx.MockTransport(lambda r: hollow.answer(r, _path(r), _is_furnished))
        return kind(transport=transport, trust_env=False)
    key = hashlib.sha256(str(address).encode()).hexdigest()[:16]

    def reroute(request: httpx.Request) -> None:
        path = _path(request)
        if request.method == "GET":
            _furnish(key, path)
        request.headers.pop("authorization", None)
        request.url = httpx.URL(_API, path=f"/api/v2{path}", params=request.url.params)

    async def reroute_async(request: httpx.Request) -> None:
        reroute(request)

    return kind(
        event_hooks={"request": [reroute_async if asynchronous else reroute]},
        headers={"Content-Type": "application/json"},
        transport=_transport(
            httpx.AsyncHTTPTransport if asynchronous else httpx.HTTPTransport, key
        ),
        timeout=None,
        trust_env=False,
    )


def _transport(kind: Any, key: str) -> Any:
    import httpx

    return kind(
        uds=CHROMA_SOCKETS + key,
        limits=httpx.Limits(max_keepalive_connections=0),  # Forks must not share a connection.
        verify=False,  # It speaks plain HTTP only, and loading certificates is slow.
    )


def _path(request: Any) -> str:
    return re.sub(r".*?/api/v[12]", "", request.url.path, count=1)


def _is_furnished(database: str, collection: str) -> bool:
    return not (context.is_test_name(database) or context.is_test_name(collection))


def _furnish(key: str, path: str) -> None:
    """Create the tenant, database or production collection that a client is looking up.

    The real server would have it, and a test that stopped at "not found" would never show its
    write. Each is created once, so that what a test deletes stays deleted.
    """
    import httpx

    if not (lookup := re.fullmatch(LOOKUP, path)):
        return
    parent, database, name = lookup.groups()
    if database and not _is_furnished(database, name):
        return
    with Path(variables[EXCHANGE], f"furnished-{key}").open("a+", encoding="utf-8") as done:
        done.seek(0)
        if path not in done.read().splitlines():
            transport = _transport(httpx.HTTPTransport, key)
            with httpx.Client(transport=transport, timeout=None, trust_env=False) as client:
                client.post(httpx.URL(_API, path=f"/api/v2{parent}"), json={"name": name})
            print(path, file=done)
