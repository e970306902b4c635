"""The run root, the workers' folders in it, and the variables that are bound to those."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from isolation_suite.plugin import disk
from isolation_suite.plugin.control import control
from isolation_suite.plugin.run import ROOT_PREFIX, Run
from isolation_suite.plugin.settings import Settings, StoragePath
from isolation_suite.plugin.trees import remove_tree

if TYPE_CHECKING:
    from isolation_suite.plugin.chroma.server import ChromaServer

_CLOCK = (time.time_ns,)  # Out of freezegun's sight.
servers: dict[str, ChromaServer] = {}
"""By worker folder: the Chroma server that variables are bound to."""


def new_run(worker: str, project: str) -> Run:
    """With a root that no other run has. Nothing is created."""
    remembered = tempfile.tempdir
    try:
        temp = disk.real(tempfile.gettempdir())
    finally:
        tempfile.tempdir = remembered  # A conftest may yet set TMPDIR.
    root = disk.paths.join(temp, ROOT_PREFIX + disk.system.urandom(8).hex())
    run = Run(root, worker, project, disk.paths.expanduser("~"))
    run.started = str(_CLOCK[0]())
    if control.sandboxed:  # Its temp folder is private, and a second run inherits what is new.
        run.notes = disk.paths.join(temp, ROOT_PREFIX + "notes")
    return run


def bind(run: Run, declared: Iterable[StoragePath]) -> dict[str, str]:
    """The value of each variable, with the folder that holds it created."""
    values = {}
    for path in declared:
        place = disk.paths.normpath(disk.paths.join(disk.make_folder(run.folder), path.under))
        disk.make_folder(place if path.under.endswith("/") else disk.paths.dirname(place))
        values[path.variable] = path.template.replace("{path}", place)
    return values


def remove_root(root: str) -> None:
    """Raises OSError if something stays."""
    if disk.mode_of(root):
        remove_tree(root)


class Storage:
    """One worker's."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._bound: dict[Settings, dict[str, str]] = {}
        self._running = ExitStack()

    def variables(self, table: Settings) -> dict[str, str]:
        if table not in self._bound:
            values = bind(self._run, table.paths)
            for name, template in table.chroma.server:
                if name not in control.unbound:
                    server = self._server()
                    values[name] = template.format(
                        host=server.host, port=server.port, url=server.url
                    )
            self._bound[table] = {n: v for n, v in values.items() if n not in control.unbound}
        return self._bound[table]

    def disputed(self, table: Settings) -> dict[str, str]:
        """Those of its variables that another table binds to something else."""
        own, every = self.variables(table), self._bound.values()
        return {n: v for n, v in own.items() if any(other.get(n, v) != v for other in every)}

    def close(self) -> None:
        servers.pop(self._run.folder, None)
        self._bound.clear()
        self._running.close()

    def _server(self) -> ChromaServer:
        from isolation_suite.plugin.chroma.server import chroma_server

        folder = self._run.folder
        if folder not in servers:
            servers[folder] = self._running.enter_context(chroma_server(disk.make_folder(folder)))
        return servers[folder]
