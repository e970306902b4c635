"""Carries breaches from children, forks and the keeper to the process that reports on the test."""

from __future__ import annotations

import os

from isolation_suite.plugin import disk
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.quietly import suppress
from isolation_suite.plugin.run import Owner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from isolation_suite.plugin.control import Breach

_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_REFUSED, _UNSEEN = ".refused", ".unseen"


def append(worker_folder: str, owner: Owner | None, breach: Breach) -> None:
    """One file for each breach, renamed into place so that a reader never sees half of it."""
    import json

    # The write is refused whether or not anyone can be told.
    with suppress(OSError):
        name = disk.paths.join(disk.make_folder(worker_folder + _REFUSED), system.urandom(8).hex())
        descriptor = system.open(name, _FLAGS, 0o600)
        try:
            system.write(descriptor, json.dumps([owner, *breach]).encode())
        finally:
            system.close(descriptor)
        system.rename(name, f"{name}.json")


def take(worker_folder: str) -> list[tuple[Owner | None, Breach]]:
    folder = worker_folder + _REFUSED
    if not system.access(folder, system.F_OK):
        return []
    import json

    from isolation_suite.model.kind import Kind
    from isolation_suite.plugin.control import Breach

    taken = []
    for name in system.listdir(folder):
        if name.endswith(".json"):
            path = disk.paths.join(folder, name)
            owner, kind, *fields = json.loads(disk.read(path))
            system.unlink(path)
            taken.append((owner and Owner(owner), Breach(Kind(kind), *fields)))
    return sorted(taken, key=lambda entry: entry[1].message)


def take_all(root: str) -> list[tuple[Owner | None, Breach]]:
    """Those of every worker, for when none is left to take its own."""
    return [entry for folder in _workers(root, _REFUSED) for entry in take(folder)]


def note_unseen(worker_folder: str, program: str) -> None:
    disk.make_folder(disk.paths.join(worker_folder + _UNSEEN, program.replace("/", " ")))


def unseen(root: str) -> list[str]:
    """The programs whose calls the keeper was not allowed to look into."""
    return sorted({name for w in _workers(root, _UNSEEN) for name in system.listdir(w + _UNSEEN)})


def _workers(root: str, suffix: str) -> list[str]:
    names = system.listdir(root) if disk.mode_of(root) else []
    return [disk.paths.join(root, n.removesuffix(suffix)) for n in names if n.endswith(suffix)]
