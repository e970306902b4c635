"""The writes to the user's real files that the copy sandbox refuses. The gate logs them.

A refusal leaves no file to compare, and a test may swallow the error.
"""

from __future__ import annotations

import marshal
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

from isolation_suite.model.exchange import MARSHAL_VERSION
from isolation_suite.sandbox.inside.switch import exchange_of

_SQLITE_SIDE_FILES = ("-wal", "-shm")
"""Readers of a database try to set these up too."""


class AttemptLog:
    """The gatekeeper's end. Opened before the filter, whose keeper could not answer itself."""

    def __init__(self, path: str, real_folders: Sequence[str]) -> None:
        self.descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._real_folders = tuple(f"{folder}/" for folder in real_folders)

    def add(self, pid: int, path: str, certain: bool) -> None:
        if f"{path}/".startswith(self._real_folders) and "/__pycache__" not in path:
            record = exchange_of(pid), path, certain and not path.endswith(_SQLITE_SIDE_FILES)
            with suppress(OSError):  # The driver notices a full disk for itself.
                os.write(self.descriptor, marshal.dumps(record, MARSHAL_VERSION))


class Attempts:
    """The driver's end."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._read = 0
        self._by_exchange: dict[str, dict[str, bool]] = {}
        self._lock = threading.Lock()

    def of(self, exchanges: Iterable[str]) -> dict[str, bool]:
        """For each path that these jobs tried, whether they would certainly have changed it."""
        with self._lock, open(self.path, "rb") as log:
            log.seek(self._read)
            with suppress(EOFError):
                while True:
                    exchange, path, certain = marshal.load(log)
                    own = self._by_exchange.setdefault(exchange, {})
                    own[path] = own.get(path) or certain
                    self._read = log.tell()
            tried = [item for e in exchanges for item in self._by_exchange.get(e, {}).items()]
        return dict(sorted(tried))
