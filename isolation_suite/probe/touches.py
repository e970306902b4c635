"""Journals the files, databases, Chroma folders, ports and variables that each test uses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest

from isolation_suite.model.events import MOST_TOUCHES, PORT, VARIABLE, Touch
from isolation_suite.model.exchange import EXCHANGE
from isolation_suite.plugin.chroma import USE_EVENT
from isolation_suite.plugin.context import current_run
from isolation_suite.plugin.fileevents import FileEvent, subscribe, subscribe_to_audit
from isolation_suite.probe import servers
from isolation_suite.probe.recorder import Recorder

_OF_ONE_WORKER = ("/pytest-of-", "/__pycache__", "/.pytest_cache")
_NEVER_WRITTEN = (".py", ".pyc", ".so")
_ENVIRON = type(os.environ)


class Touches:
    def __init__(self, recorder: Recorder, is_restoring: Callable[[], bool]) -> None:
        """`is_restoring` is true while we undo a leak, which is not the next test's doing."""
        self._recorder, self._is_restoring = recorder, is_restoring
        self._project = os.path.realpath(".")
        self._listening = False
        self._own_files: tuple[str, ...] = ()
        self._hears_variables = self.asks_servers = False
        self._owner = ""
        self._seen: set[Touch] = set()
        self._of_fixture: dict[str, set[tuple[str, bool]]] = {}
        self.on_touch: Callable[[str], None] = lambda resource: None

    def listen(self) -> None:
        if not self._listening:
            self._listening = True
            self._own_files = os.path.realpath(os.environ[EXCHANGE]), current_run().root
            subscribe(self._on_file_event, reads=True)
            subscribe_to_audit("socket.bind", self._on_bind)
            subscribe_to_audit(USE_EVENT, self._on_store)

    def listen_to_variables(self) -> None:
        if self._hears_variables:
            return
        self._hears_variables, original, caller = True, _ENVIRON.__getitem__, sys._getframe

        def read(environ: Any, name: Any) -> Any:
            value_of = caller(1).f_code.co_name
            by_name = type(name) is str and value_of not in ("__iter__", "copy")
            self._touch(VARIABLE + (name if by_name else ""), False)
            return original(environ, name)

        _ENVIRON.__getitem__ = read  # type: ignore[method-assign]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """A test uses whatever its wider fixtures opened, though they opened it for another."""
        for name in getattr(item, "fixturenames", ()) if self._of_fixture else ():
            for resource, changes in self._of_fixture.get(name, ()):
                self._journal(resource, changes)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            self._ask_servers(None)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        self._ask_servers(None)
        try:
            return (yield)
        finally:  # What a session fixture does comes before the leaks of its users.
            self._ask_servers("" if fixturedef.scope == "session" else fixturedef.argname)

    def _ask_servers(self, fixture: str | None) -> None:
        for server in servers.running() if self.asks_servers else ():
            with suppress(servers.Unreadable):  # The watch says so.
                uses = servers.ask(server, "uses")
                recorder = self._recorder
                for word, changes in uses:
                    recorder.journal.add(
                        Touch(recorder.owner, 0, word, changes and fixture is None)
                    )
                if fixture:
                    self._of_fixture.setdefault(fixture, set()).update(uses)

    def _on_file_event(self, event: FileEvent) -> None:
        path, reads = event.path, event.action == "read"
        if path.startswith(self._own_files):
            return
        is_code = reads and (path.endswith(_NEVER_WRITTEN) or "-packages/" in path)
        relative_path = path.removeprefix(self._project)  # The project may have any name.
        if not is_code and not any(part in relative_path for part in _OF_ONE_WORKER):
            self._touch(path, not reads)

    def _on_bind(self, _socket: object, address: object) -> None:
        if isinstance(address, tuple) and address[1:2] != (0,):
            self._touch(f"{PORT}{address[1]}", True)
        elif isinstance(address, str):
            self._on_file_event(FileEvent(address, "bind", True))

    def _on_store(self, folder: str) -> None:
        self._on_file_event(FileEvent(folder, "write", False))

    def _touch(self, resource: str, changes: bool) -> None:
        if self._is_restoring():
            return
        if fixture := self._recorder.fixture:
            self._of_fixture.setdefault(fixture, set()).add((resource, changes))
        self._journal(resource, changes)
        self.on_touch(resource)

    def _journal(self, resource: str, changes: bool) -> None:
        touch = Touch(self._recorder.owner, self._recorder.worker, resource, changes)
        if touch.owner != self._owner:
            self._owner, self._seen = touch.owner, set()
        if touch not in self._seen and len(self._seen) < MOST_TOUCHES:
            self._seen.add(touch)
            if changes:
                self._recorder.journal.write(touch)
            else:  # Tests read many variables, and a crash that loses those loses no verdict.
                self._recorder.journal.add(touch)
