"""Learns which dictionaries were written from CPython itself, through `PyDict_Watch`.

An unchanged dictionary costs nothing. A changed one costs one callback, which unwatches it until
it is watched again. This is the only module that uses that API.
"""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from isolation_suite.probe.state import memory
from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

Subscriber = Callable[[], None]

_CALLBACK = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, *[ctypes.c_void_p] * 3)
"""The event, the dictionary, the key and the new value. Addresses leave reference counts alone."""


class DictWatcher:
    def __init__(self) -> None:
        python_api = ctypes.PyDLL(None)
        self._watch, self._unwatch = python_api.PyDict_Watch, python_api.PyDict_Unwatch
        self._watch.argtypes = self._unwatch.argtypes = ctypes.c_int, ctypes.c_void_p
        self._written_addresses: list[int] = []
        self._entries: dict[int, tuple[dict[Any, Any], dict[Subscriber, None]]] = {}
        """By address: the dictionary, which must stay alive while it is watched, and its users."""
        self._callback = _CALLBACK(self._on_write)
        self._watcher_id = python_api.PyDict_AddWatcher(self._callback)
        # CPython would go on calling it while it finalizes the objects that the callback needs.
        atexit.register(python_api.PyDict_ClearWatcher, self._watcher_id)

    def subscribe(self, mapping: dict[Any, Any], subscriber: Subscriber) -> None:
        """Have `notify_subscribers` call `subscriber` whenever `mapping` has been written."""
        address = id(mapping)
        if address not in self._entries:
            self._entries[address] = mapping, {}
            self._watch(self._watcher_id, address)
        self._entries[address][1][subscriber] = None

    def unsubscribe(self, mapping: dict[Any, Any], subscriber: Subscriber) -> None:
        address = id(mapping)
        subscribers = self._entries[address][1]
        del subscribers[subscriber]
        if not subscribers:
            self._unwatch(self._watcher_id, address)
            del self._entries[address]

    def notify_subscribers(self) -> None:
        """Report the writes since the last call, and watch those dictionaries again."""
        # Another thread may append meanwhile, so the list is drained and never replaced.
        for _ in range(len(self._written_addresses)):
            address = self._written_addresses.pop()
            if entry := self._entries.get(address):
                self._watch(self._watcher_id, address)
                for subscriber in entry[1]:
                    subscriber()

    def _on_write(self, _event: int, address: int, _key: int, _value: int) -> int:
        self._written_addresses.append(address)
        self._unwatch(self._watcher_id, address)
        return 0


class WriteDetector:
    """For one dictionary that lives as long as the process, on any version of Python."""

    def __init__(self, mapping: dict[Any, Any]) -> None:
        self._version = memory.version(mapping)
        self._last_version = b""
        self._was_written = True
        if self._version is None:
            get_dict_watcher().subscribe(mapping, self._note_write)

    def poll_writes(self) -> bool:
        """Return whether the dictionary was written since the last call."""
        if self._version is None:
            get_dict_watcher().notify_subscribers()
            was_written, self._was_written = self._was_written, False
            return was_written
        last_version, self._last_version = self._last_version, self._version.tobytes()
        return last_version != self._last_version

    def _note_write(self) -> None:
        self._was_written = True


@cache
def get_dict_watcher() -> DictWatcher:
    """CPython has room for only a few watchers, so the process shares one."""
    return DictWatcher()
