"""Lists a store's collections without chromadb, whose clients write to a folder as they open it."""

from __future__ import annotations

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from isolation_suite.errors import UsageError
from isolation_suite.plugin.chroma.internals import COLLECTIONS_QUERY
from isolation_suite.plugin.chroma.stores import Address

DATABASE_FILE = "chroma.sqlite3"
PAGE = 100
_WAL_VERSIONS = b"\x02\x02"


@dataclass(frozen=True, order=True)
class Collection:
    tenant: str
    database: str
    name: str


@dataclass(frozen=True)
class Inventory:
    collections: tuple[Collection, ...]
    databases: int
    limits: str = ""
    """What could not be looked at, for the user."""


def read_folder(path: Path) -> Inventory:
    file = (path if path.name == DATABASE_FILE else path / DATABASE_FILE).resolve()
    try:
        with ExitStack() as stack:
            store = stack.enter_context(closing(sqlite3.connect(_harmless(file, stack), uri=True)))
            rows = store.execute(COLLECTIONS_QUERY).fetchall()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(
            f"There is no {DATABASE_FILE} in {str(path)!r}. Give the store's folder, or a server's "
            "address as http://HOST:PORT."
        ) from error
    except (OSError, sqlite3.Error) as error:
        raise UsageError(
            f"Cannot read {str(file)!r} as a Chroma store: {error}. If a server has it open, give "
            "the server's address."
        ) from error
    collections = tuple(Collection(*row) for row in rows if row[2] is not None)
    return Inventory(collections, len({row[:2] for row in rows}))


def _harmless(file: Path, stack: ExitStack) -> str:
    """A URI for reading it. In WAL mode even a read-only connection writes files beside it."""
    with file.open("rb") as header:
        if header.read(20)[18:] != _WAL_VERSIONS:
            return f"{file.as_uri()}?mode=ro"
    log = file.with_name(f"{file.name}-wal")
    if not log.exists():
        return f"{file.as_uri()}?immutable=1"
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for part in (file, log):
        shutil.copyfile(part, scratch / part.name)
    return (scratch / file.name).as_uri()


def read_server(
    url: str, tenants: Sequence[str], databases: Sequence[str], token: str | None
) -> Inventory:
    server = _Server(url, token)
    try:
        identity = server.get("/auth/identity")
        offered = "default_tenant" if identity["tenant"] in (None, "", "*") else identity["tenant"]
        tenants = list(dict.fromkeys(tenants)) or [offered]
        limits = f"A server does not list its tenants: checked {', '.join(tenants)} (see --tenant)."
        collections: list[Collection] = []
        checked = 0
        for tenant in tenants:
            route = f"/tenants/{quote(tenant, safe='')}"
            for database in dict.fromkeys(databases or server.names(f"{route}/databases")):
                place = f"{route}/databases/{quote(database, safe='')}"
                server.get(place)  # A database that does not exist is listed as an empty one.
                names = server.names(f"{place}/collections")
                collections += (Collection(tenant, database, name) for name in names)
                checked += 1
            if not databases:
                server.get(route)  # And so is a tenant.
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{server.address} does not answer as Chroma 1 does.") from error
    return Inventory(tuple(collections), checked, limits)


class _Server:
    def __init__(self, url: str, token: str | None) -> None:
        from base64 import b64encode

        self.address = Address.parse(url)
        if self.address.scheme not in ("http", "https") or not self.address.host:
            raise UsageError("Write the server's address as http://HOST:PORT or https://HOST.")
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self._base = f"{parts.scheme}://{host}{self.address.prefix}/api/v2"
        self._secrets = {}
        if token:
            self._secrets = {"X-Chroma-Token": token, "Authorization": f"Bearer {token}"}
        if login:
            self._secrets["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"

    def get(self, path: str) -> Any:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        request = Request(self._base + path)
        for header, value in self._secrets.items():
            request.add_unredirected_header(header, value)
        try:
            with urlopen(request, timeout=30) as response:
                return json.load(response)
        except HTTPError as error:
            error.close()
            remedy = "Check the address, --tenant and --database."
            if error.code in (401, 403):
                remedy = "Give --token-variable, and --database if the token may not list them."
            raise UsageError(f"{self.address} answered {error.code} to {path}. {remedy}") from error
        except (OSError, HTTPException) as error:
            raise UsageError(
                f"Cannot reach {self.address}: {getattr(error, 'reason', error)!r}. Start the "
                "server, or give its folder."
            ) from error

    def names(self, path: str) -> Iterator[str]:
        """Every page, up to one that brings nothing new: a server may shorten pages as it likes."""
        seen: set[str] = set()
        while True:
            page = self.get(f"{path}?limit={PAGE}&offset={len(seen)}")
            if not (new := {str(entry["name"]) for entry in page} - seen):
                return
            seen |= new
            yield from sorted(new)
