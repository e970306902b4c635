"""Journals attempted writes and the plugin's breaches, each with its owner."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from isolation_suite.model.events import Caught, Write
from isolation_suite.model.exchange import EXCHANGE, ORIGINALS
from isolation_suite.plugin import owners
from isolation_suite.plugin.chroma import HOLLOW_EVENT
from isolation_suite.plugin.control import Breach, control
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.fileevents import CONNECT, FileEvent, subscribe, subscribe_to_audit
from isolation_suite.plugin.run import NOBODY, Owner
from isolation_suite.probe.blocks import Blocks
from isolation_suite.probe.frames import OwnCode
from isolation_suite.probe.recorder import Recorder
from isolation_suite.probe.refusals import Refusals, read_only
from isolation_suite.sandbox.inside.temp import temp_folders

_CACHES = ("/__pycache__", "/.pytest_cache", "/pytest-cache-files-")
_NO_SERVER = (
    "it needs a Chroma server, and a private one needs Linux, a sandbox and more than "
    "chromadb-client, such as this tool's chroma extra"
)


class WriteLog:
    def __init__(self, recorder: Recorder, blocks: Blocks, protect: Iterable[str]) -> None:
        self._recorder, self._blocks = recorder, blocks
        folders = [os.getcwd(), os.path.expanduser("~")]
        self._kept = _prefixes([*folders, *protect])
        exchanges = os.path.dirname(os.environ[EXCHANGE])
        self._scratch = _prefixes(
            ["/dev", "/proc", exchanges, *filter(_is_writable, map(str, temp_folders()))]
        )
        self._originals = _prefixes([os.path.join(os.path.dirname(exchanges), ORIGINALS)])
        self._code = OwnCode(folders[0])
        self._databases: dict[str, Any] = {}
        self._seen: set[Write] = set()
        Refusals(blocks, (*self._scratch, *_prefixes(folders)))
        self._refused: set[str] = set()
        self._answered_hollow: set[str] = set()
        blocks.symptoms.insert(0, self._lacked_a_server)
        subscribe(self._on_file_event)
        subscribe_to_audit(HOLLOW_EVENT, self._on_hollow_answer)
        control.on_breach = self._on_breach

    def _on_file_event(self, event: FileEvent) -> None:
        path, recorder = event.path + "/", self._recorder
        kept = path.startswith(self._kept)
        is_scratch = path.startswith(self._scratch) and not path.startswith(self._originals)
        if (is_scratch and not kept) or any(c in path for c in _CACHES):
            return
        test, fixture, during = self._blame(owners.current() or NOBODY)
        write = Write(test, fixture, event.path, event.action, event.certain, during)
        if write not in self._seen:
            self._seen.add(write)
            recorder.journal.write(replace(write, frames=self._code.now()))
            if event.action == CONNECT:
                self._stand_in_for_producer(event.path)
            if not kept and event.certain:
                self._blocks.block(read_only(event.path))

    def _stand_in_for_producer(self, database: str) -> None:
        """In the sandbox a mere reader of a live WAL database would be the last to close it, and
        so would write the log into it. Outside, the producer's connection prevents that."""
        if database in self._databases:
            return
        sqlite, self._databases[database] = sys.modules["_sqlite3"], None
        with suppress(OSError, sqlite.Error):
            if system.stat(database + "-wal").st_size:  # Before this run has opened it.
                address = f"file:{quote(database)}?mode=ro"
                self._databases[database] = sqlite.Connection(address, uri=True, timeout=0)
                self._databases[database].execute("pragma schema_version").fetchall()

    def _on_breach(self, breach: Breach, owner: Owner) -> None:
        test, fixture, during = self._blame(owner)
        what = breach.kind, breach.target, breach.before, breach.after
        self._recorder.journal.write(
            Caught(test, fixture, *what, control.enforce, during, self._code.now())
        )
        self._refused.add(self._recorder.owner)

    def _blame(self, owner: Owner) -> tuple[str, str | None, str]:
        running = self._recorder.owner
        late = owner.test != running and not owner.teardown
        return owner.test, owner.fixture or None, running * late

    def _on_hollow_answer(self) -> None:
        self._answered_hollow.add(self._recorder.owner)

    def _lacked_a_server(self, *_: object) -> str | None:
        owner = self._recorder.owner
        return _NO_SERVER if owner in self._answered_hollow and owner not in self._refused else None


def _prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.realpath(folder) + "/" for folder in folders)


def _is_writable(folder: str) -> bool:
    """The copy sandbox has a temp folder of its own, and refuses the usual ones."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
