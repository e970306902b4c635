"""The probe's end of the exchange folder: the request comes in, events go out.

Tests close descriptors, patch `open` and crash, so each event is appended by path, with
functions taken before any test ran.
"""

from __future__ import annotations

import marshal
import os
import pickle
from typing import Any

from isolation_suite.model.events import ENUM_FIELDS
from isolation_suite.model.exchange import (
    EXCHANGE,
    JOURNAL_PREFIX,
    MARSHAL_VERSION,
    PAYLOAD,
    RECORD_HEADER_SIZE,
)
from isolation_suite.model.request import Request

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT


def read_request() -> Request:
    with open(os.path.join(os.environ[EXCHANGE], PAYLOAD), "rb") as file:
        request: Request = pickle.load(file)
    return request


class Journal:
    def __init__(self, process: str) -> None:
        self._path = os.path.join(os.environ[EXCHANGE], JOURNAL_PREFIX + process)
        # A tuple, because pyfakefs and freezegun replace such functions among module globals.
        self._real = (os.open, os.write, os.close, marshal.dumps)
        self._waiting: list[bytes] = []

    def add(self, event: Any) -> None:
        """For an event that may wait for the next `write`, as no test runs in between."""
        record = self._encode(event)
        self._waiting.append(record)  # Another thread may have taken the list meanwhile.

    def write(self, *events: Any) -> None:
        open_, write, close, _ = self._real
        records, self._waiting = self._waiting, []
        records += map(self._encode, events)
        descriptor = open_(self._path, _APPEND, 0o600)
        try:
            write(descriptor, b"".join(records))
        finally:
            close(descriptor)

    def _encode(self, event: Any) -> bytes:
        data = self._real[3](_flatten(event), MARSHAL_VERSION)
        return data.__len__().to_bytes(RECORD_HEADER_SIZE) + data  # A test may have patched `len`.


def _flatten(event: Any) -> tuple[str, dict[str, object]]:
    fields = {name: getattr(event, name) for name in event.__dataclass_fields__}
    for name in ENUM_FIELDS.keys() & fields:
        fields[name] = fields[name].value
    return type(event).__name__, fields
