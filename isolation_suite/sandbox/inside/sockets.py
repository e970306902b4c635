"""Where services listen, as this process's network shows it. Empty without `/proc`."""

from __future__ import annotations

from isolation_suite.plugin.disk import paths
from isolation_suite.plugin.proc import LISTENING, table

Endpoint = tuple[str, int | str]
"""("tcp" or "udp", port), or ("unix", real path or `@name`)."""


def endpoints(kind: str, *, past: bool = False) -> set[Endpoint]:
    """Where something listens. With `past`, also the ports of open and just closed connections."""
    if kind == "unix":
        return {unix_endpoint(" ".join(row[7:])) for row in table(kind) if row[7:]}
    rows = (row for name in (kind, f"{kind}6") for row in table(name))
    wanted = (row for row in rows if past or kind == "udp" or row[3] == LISTENING)
    return {(kind, int(row[1].rpartition(":")[2], 16)) for row in wanted}


def unix_endpoint(address: str) -> Endpoint:
    name = address.replace("\0", "@")
    return "unix", name if name.startswith("@") else paths.realpath(name)


def all_endpoints() -> frozenset[Endpoint]:
    return frozenset(endpoint for kind in ("tcp", "udp", "unix") for endpoint in endpoints(kind))
