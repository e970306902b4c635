"""The run shape: everything that decides how one pytest run goes.

A test id is pytest's node id with its path relative to the project folder, so it is also a valid
argument there. A file's id is that path alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

OUTPUT_FOLDERS = ("build", "dist")
"""By default pytest enters folders of these names only when it is given them."""


def file_of(name: str) -> str:
    return name.partition("::")[0]


def is_test(name: str) -> bool:
    return "::" in name


def function_of(test: str) -> str:
    """The id without its parameters."""
    file, separator, rest = test.partition("::")
    return file + separator + rest.partition("[")[0]


def parent_of(test: str) -> str:
    """Its class, or else its file."""
    return function_of(test).rpartition("::")[0]


def folder_of(name: str) -> str:
    return file_of(name).rpartition("/")[0] or "."


def lies_in(name: str, path: str) -> bool:
    """Whether a test, file or folder is `path` or lies beneath it."""
    return path == "." or name == path or name.startswith((f"{path}/", f"{path}::", f"{path}["))


def files_of(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(file_of, names)))


@dataclass(frozen=True)
class Fault:
    """A way in which the project's test configuration goes wrong."""

    name: str
    env: tuple[tuple[str, str], ...] = ()
    files: tuple[tuple[str, str], ...] = ()
    """(target, source) in the project: the source is copied over the target before the run."""
    args: tuple[str, ...] = ()
    unbound: tuple[str, ...] = ()
    """Declared storage variables that are left unset."""


@dataclass(frozen=True)
class Overlap:
    """Forces the tests of two workers to run at the same time, in a repeatable way."""

    resource: str
    pause_at: int | None = None
    """The first test waits at this step while the second runs whole. None: they take turns."""
    patience: int = 1
    """Seconds to wait for the other test, which may be blocked on a lock."""


@dataclass(frozen=True)
class RunShape:
    paths: tuple[str, ...] = ()
    """The folders and files to collect, in this order. Empty: what plain pytest collects."""
    order: tuple[str, ...] | None = None
    """The tests of a serial run. None: all that were collected, in pytest's own order."""
    workers: tuple[tuple[str, ...], ...] = ()
    """The tests of each xdist worker. Empty: a serial run."""
    hash_seed: int | None = None
    """None: the search's own."""
    fault: Fault | None = None
    overlap: Overlap | None = None
    before: tuple[RunShape, ...] = ()
    """The runs that come first on the same files."""

    @classmethod
    def of(cls, *steps: str) -> RunShape:
        """Import each step's file and run the steps that are tests, in this order."""
        return cls(files_of(steps), tuple(filter(is_test, steps)))

    @property
    def under_fault(self) -> bool:
        return any(run.fault for run in (*self.before, self))


@dataclass(frozen=True)
class Command:
    """A run of plain pytest, as a user would type it in the project folder."""

    args: tuple[str, ...]
    env: tuple[tuple[str, str], ...] = ()
    before: tuple[tuple[str, ...], ...] = ()
    """The arguments of runs that come first on the same files."""
    order: tuple[str, ...] | None = None
    """Set only where arguments cannot express the order; the user then needs `replay`."""
    endangers: tuple[str, ...] = ()
    """The existing data that it would change. The user then gets `replay` instead."""
    servers: tuple[str, ...] = ()
    """The kinds of server that it uses. Typed by the user, it uses their own."""
    unreliable: bool = False
    """It showed nothing when we ran it, as it depends on timing. The user gets `replay` instead."""


def file_and_line(frame: str) -> tuple[str, int]:
    file, _, line = frame.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (frame, 1)
