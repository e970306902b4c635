"""The `[tool.isolation]` table: what it holds."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from isolation_suite.errors import UsageError

if TYPE_CHECKING:
    from isolation_suite.model.shape import Fault


# Named tuples, as each dataclass would add a millisecond to the start of every pytest run.
class StoragePath(NamedTuple):
    variable: str
    under: str
    """Its place in the worker's folder."""
    resolved: str | None = None
    """`module:attribute` of the value, or of a callable that gives it."""
    template: str = "{path}"
    """The variable's value."""


class ChromaSettings(NamedTuple):
    production: tuple[str, ...] = ()
    disposable: tuple[str, ...] = ()
    """Each is a real absolute folder, or a URL as written."""
    test_words: tuple[str, ...] = ("test",)
    server: tuple[tuple[str, str], ...] = ()
    """Variables, each with a template of the host, port and url of the worker's server."""


class Service(NamedTuple):
    name: str
    kind: str = ""
    """Empty if it has a `command`."""
    address: str = ""
    """HOST:PORT, or the path of a Unix socket."""
    setup: str = ""
    command: str = ""


def host_and_port(address: str) -> tuple[str, int]:
    """Raises ValueError."""
    host, _, port = address.rpartition(":")
    odd = any(c.isspace() or c in "/@" for c in host) or (":" in host and host[0] != "[")
    if odd or not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError(address)
    return host.strip("[]"), int(port)


class Settings(NamedTuple):
    root: Path
    protect: tuple[str, ...] = ()
    """Real absolute paths."""
    paths: tuple[StoragePath, ...] = ()
    configs: tuple[str, ...] = ()
    chroma: ChromaSettings = ChromaSettings()
    faults: tuple[Fault, ...] = ()
    services: tuple[Service, ...] = ()
    workers: int = 4
    links: tuple[str, ...] = ()
    """The declared paths that are symlinks, which may not be replaced either."""
    kernel_guard: bool = True
    declared: bool = False
    """The project has a table."""

    @property
    def data(self) -> tuple[str, ...]:
        """All that it declares: paths, and the URLs of servers."""
        return self.protect + self.chroma.production

    @property
    def canonical(self) -> tuple[str, ...]:
        return tuple(place for place in self.data if "://" not in place)

    @property
    def guarded(self) -> tuple[str, ...]:
        return self.canonical + self.links


def resolve_attribute(spec: str) -> object:
    """Import `module:attr.path` and return the value. A callable is not called."""
    from importlib import import_module

    module, _, attributes = spec.partition(":")
    try:
        value: object = import_module(module)
    except Exception as error:
        raise UsageError(
            f"cannot import {module!r} for {spec!r} ({type(error).__name__}: {error}). "
            "Name a module that the tests can import."
        ) from error
    for name in filter(None, attributes.split(".")):
        try:
            value = getattr(value, name)
        except AttributeError as error:
            raise UsageError(
                f"{spec!r} has no attribute {name!r}. {suggestion(name, dir(value))}".rstrip()
            ) from error
    return value


def suggestion(wrong: str, known: list[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"Did you mean {match!r}?" for match in get_close_matches(wrong, known, n=1))
