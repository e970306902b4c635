"""What every sandbox offers to the runner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Protocol

from isolation_suite.errors import UsageError
from isolation_suite.model.files import FileChange
from isolation_suite.model.routes import Route

if TYPE_CHECKING:
    from isolation_suite.sandbox.scratch import Scratch


@dataclass(frozen=True)
class Switching:
    """See `inside.switch`."""

    line: int
    """A socket whose other end the driver holds."""
    routes: tuple[Route, ...]

    def plain(self) -> tuple[object, ...]:
        return self.line, [tuple(route) for route in self.routes]


@dataclass(frozen=True)
class Site:
    """What is to be run, and what must stay untouched. Paths are absolute."""

    project: Path
    python: Path
    entry: str
    """`module:function`. The module is imported once in `python`; each job forks and calls it."""
    protect: tuple[Path, ...] = ()
    network: bool = False
    hash_seed: int = 0
    """The seed of the first jobs, whose interpreter starts with the sandbox."""
    switching: Switching | None = None
    shown: tuple[Path, ...] = ()
    """Further folders that jobs must see, even in a temp folder."""
    is_ours: bool = False
    """The entry is none of the project's business, whose folder stays off the import path."""


@dataclass(frozen=True)
class Job:
    payload: bytes
    """Saved as `payload` in the process's exchange folder."""
    hash_seed: int
    env: Mapping[str, str] = field(default_factory=dict)
    argv: tuple[str, ...] | None = None
    """Start a new interpreter with these arguments, instead of calling the entry in a fork."""


class Unavailable(UsageError):
    """This kind of sandbox does not work on this system."""


class Busy(Exception):
    """This held process cannot serve another fork just now."""


class Process(Protocol):
    folder: Path
    """The exchange folder: writable from inside, where `$ISOLATION_SUITE_EXCHANGE` names it."""
    aliases: Sequence[tuple[str, str]]
    """(path inside, real path) for each folder that the process sees at another place."""

    @property
    def held(self) -> bool:
        """It called `hold()` and now waits to be forked."""

    def wait(self, timeout: float) -> int | None:
        """Block until it ends or is held. The exit status, minus a signal's number, or None."""

    def kill(self) -> None:
        """End it and all that it started."""

    def output(self) -> str:
        """The end of what it printed."""

    def changes(self) -> Sequence[FileChange]:
        """Once ended: how files differ from what it, or its first held ancestor, started on."""

    def on_gone(self, callback: Callable[[], None]) -> None:
        """Call this once it is closed, and its last fork too."""

    def close(self) -> None:
        """Kill it and discard its files. Forks that still run are not disturbed."""


class Sandbox(Protocol):
    """Safe to call from several threads."""

    name: str
    site: Site
    scratch: Scratch
    closing: Event
    """Set when `close` is called, so that long copies stop."""
    confines: bool
    shares_ports: bool
    """Jobs use the host's network, so two at once can collide on a fixed port."""

    def start(
        self, job: Job, *, parent: Process | None = None, after: Process | None = None
    ) -> Process:
        """Start a job in the project folder, on fresh files.

        With `parent`, fork that held process, on a private copy of its files as they stand.
        With `after`, start on the files that this ended process left, temp folders included; the
        new process takes them over, so closing it closes `after` too.
        """

    def close(self) -> None:
        """End every process and remove every scratch file."""
