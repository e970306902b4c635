"""Where a client's data really goes, and whether that place is disposable."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from urllib.parse import urlsplit

from isolation_suite.errors import UsageError
from isolation_suite.plugin import context, disk
from isolation_suite.plugin.chroma import USE_EVENT, age, listeners
from isolation_suite.plugin.run import SERVERS_VARIABLE, export, variables

LOOPBACK = "127.0.0.1"

_LOOPBACK_NAMES = ("localhost", "::1", "0.0.0.0", "::")


class Standing(Enum):
    DISPOSABLE = "disposable"
    UNDECLARED = "not known to be disposable"
    PRODUCTION = "declared production"


class Memory:
    def verdict(self) -> tuple[Standing, str]:
        return Standing.DISPOSABLE, "memory"


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path or disk.SEP  # Chroma appends "/chroma.sqlite3" to it as it is.
        self._opened = disk.real(self._path)
        self._relative = not disk.paths.isabs(self._path)
        self._known: tuple[object, tuple[Standing, str]] | None = None

    def verdict(self) -> tuple[Standing, str]:
        """Its standing and its real path. Remembered, because every `add` asks."""
        sys.audit(USE_EVENT, self._opened)
        run = context.current_run()
        key = (run, self._relative and _working_folder(), run.production, run.project)
        if self._known is None or self._known[0] != key:
            # After a chdir, Chroma keeps the database where it was and moves the indexes.
            places = (self._opened, disk.real(self._path)) if key[1] else (self._opened,)
            verdicts = [(_folder_standing(place), place) for place in places]
            self._known = key, max(verdicts, key=lambda v: list(Standing).index(v[0]))
        return self._known[1]


def _working_folder() -> str:
    try:
        return disk.system.getcwd()
    except FileNotFoundError:
        return ""


def _folder_standing(folder: str) -> Standing:
    # The database file can be protected by itself, or be a link to another store's.
    database = disk.paths.join(folder, "chroma.sqlite3")
    if context.is_production(folder) or context.is_production(database):
        return Standing.PRODUCTION
    if context.is_disposable(folder) and context.is_disposable(
        disk.paths.dirname(disk.real(database))
    ):
        return Standing.DISPOSABLE
    return Standing.UNDECLARED


@dataclass(frozen=True)
class Address:
    """A server. It holds no credentials."""

    scheme: str
    host: str
    port: int | None
    """None stands for every port, in a declaration."""
    prefix: str = ""
    """The path before `/api/v2`, which a gateway may use to choose among servers."""

    @staticmethod
    @lru_cache
    def parse(url: str, *, any_port_unless_given: bool = False) -> Address:
        exact = re.sub(r":\*(?=/|$)", "", url)
        try:
            parts = urlsplit(exact)
            port = parts.port
        except ValueError as error:
            shown = url.rpartition("@")[2]
            raise UsageError(
                f"{shown!r} is not the address of a server. Write it as http://HOST:PORT."
            ) from error
        if port is None and exact == url and not any_port_unless_given:
            port = {"https": 443, "http": 80}.get(parts.scheme)
        host = (parts.hostname or "").rstrip(".")
        prefix = re.sub(r"/api/v[12]$", "", parts.path.rstrip("/"))
        return Address(parts.scheme, LOOPBACK if host in _LOOPBACK_NAMES else host, port, prefix)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port or '*'}{self.prefix}"

    def is_among(self, declared: tuple[str, ...], *, any_port_unless_given: bool = False) -> bool:
        urls = (place for place in declared if "://" in place)
        return any(
            entry.host == self.host
            and entry.port in (None, self.port)
            and f"{self.prefix}/".startswith(f"{entry.prefix}/")
            for entry in (
                Address.parse(u, any_port_unless_given=any_port_unless_given) for u in urls
            )
        )


class Server:
    """One client's view of an address: who listened there at its first write."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._listener: listeners.Listener | None = None
        self._looked = address.host != LOOPBACK

    def verdict(self) -> tuple[Standing, str]:
        address, shown = self._address, str(self._address)
        if address.is_among(context.current_run().production, any_port_unless_given=True):
            return Standing.PRODUCTION, shown
        if address.host == LOOPBACK and str(address.port) in _our_ports():
            return Standing.DISPOSABLE, shown
        if not self._looked:
            self._looked, self._listener = True, listeners.at(address.port or 0)
        stores = self._listener.stores if self._listener else ()
        standings = {folder: _folder_standing(folder) for folder in stores}
        for folder, standing in standings.items():
            if standing is Standing.PRODUCTION:
                return standing, folder
        if address.is_among(context.settings().chroma.disposable) or self._is_scratch(standings):
            return Standing.DISPOSABLE, shown
        return Standing.UNDECLARED, shown

    def _is_scratch(self, standings: dict[str, Standing]) -> bool:
        """The suite started it, on no data from before. With no store, it may be a tunnel."""
        return bool(self._listener and self._listener.is_suites and standings) and all(
            standing is Standing.DISPOSABLE or age.is_new_store(folder)
            for folder, standing in standings.items()
        )


Store = Memory | Folder | Server


@contextmanager
def ours(port: int) -> Iterator[None]:
    """Make a server that we started disposable, here and in children started meanwhile."""
    export(SERVERS_VARIABLE, " ".join([*_our_ports(), str(port)]))
    try:
        yield
    finally:
        export(SERVERS_VARIABLE, " ".join(p for p in _our_ports() if p != str(port)) or None)


def _our_ports() -> list[str]:
    return variables.get(SERVERS_VARIABLE, "").split()
