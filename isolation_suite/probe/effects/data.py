"""Journals the data that each test or import writes, and the files that it reads."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any

import pytest

from isolation_suite.model.events import Input, Mutation
from isolation_suite.model.exchange import EXCHANGE
from isolation_suite.model.files import database_of
from isolation_suite.model.sql import find_writes
from isolation_suite.plugin import disk
from isolation_suite.plugin.builtin import Builtin
from isolation_suite.plugin.chroma import USE_EVENT
from isolation_suite.plugin.fileevents import (
    FileEvent,
    database_path,
    subscribe,
    subscribe_to_commands,
)
from isolation_suite.plugin.imports import after_import
from isolation_suite.plugin.run import ROOT_PREFIX
from isolation_suite.probe import servers
from isolation_suite.probe.recorder import Recorder
from isolation_suite.probe.state.plain import MODULES, loaded

_DISPOSABLE_NAMES = (
    "/__pycache__",
    "/.pytest_cache",
    "/pytest-cache-files-",
    "/pytest-of-",
    "/.hypothesis",
    f"/{ROOT_PREFIX}",
)
_TEMPFILE_PROBE, _PROBE_DEPTH = "_get_default_tempdir", 12
"""`tempfile` tries its directory by writing a file with a random name, and raises no event."""
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_REMOVAL_EVENTS = ("os.remove", "os.rmdir", "shutil.rmtree")
_LISTING_EVENTS = ("os.listdir", "os.scandir")
_TOOL_PACKAGES = ("_pytest", "isolation_suite")
_TEMPFILE_EVENTS = ("tempfile.mkstemp", "tempfile.mkdtemp")
_AUDIT_EVENTS = frozenset(
    {"open", USE_EVENT, *_REMOVAL_EVENTS, *_LISTING_EVENTS, *_TEMPFILE_EVENTS}
)


class DataAccessRecorder:
    """A pytest plugin. A test's own temporary directories are left out."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._project = disk.real(".")
        self._home = disk.real(os.path.expanduser("~"))
        self._libraries = {disk.real(sys.prefix), disk.real(sys.base_prefix)}
        exchanges = os.path.dirname(os.environ[EXCHANGE])  # Each fork journals to its own.
        self._disposable_roots = {"/dev", "/proc", disk.real(exchanges)}
        self._journalled: set[Mutation | Input] = set()
        self._fixture_events: dict[str, set[Mutation | Input]] = {}
        """By name, what each class-, module- or session-scoped fixture did in its setup."""
        self._python_files_read: set[str] = set()
        """Whether these were imported or read as data is known only when the test ends."""
        subscribe(self._on_file_event)
        subscribe_to_commands(self._on_command)
        sys.addaudithook(self._on_audit_event)
        after_import("sqlite3", self._trace_sqlite)

    def pytest_configure(self, config: pytest.Config) -> None:
        if basetemp := config.getoption("basetemp", None):
            self._disposable_roots.add(disk.real(basetemp))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._python_files_read.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._query_servers()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        try:
            return (yield)
        finally:
            for mutation in self._query_servers():
                self._fixture_events.setdefault(fixturedef.argname, set()).add(mutation)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield
        self._query_servers()
        self._record_python_files()
        # A shared fixture acts for all of its users, and not only for the first.
        for name in getattr(item, "fixturenames", ()):
            for event in list(self._fixture_events.get(name, ())):
                self._record(replace(event, owner=self._recorder.owner))
        return result

    def pytest_unconfigure(self) -> None:
        self._query_servers()

    def _on_file_event(self, event: FileEvent) -> None:
        functions = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
        if _TEMPFILE_PROBE not in islice(functions, _PROBE_DEPTH):
            self._record_write(event.path)

    def _on_command(self, _arguments: list[str], directory: str) -> None:
        """A child's reads are not visible, so its working directory stands for them."""
        self._record_read(directory)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record what `fileevents` omits: reads, listings, and the removal of a missing path."""
        if event not in _AUDIT_EVENTS or isinstance(arguments[0], int):
            return
        has_directory_descriptor = event in _REMOVAL_EVENTS and arguments[1] not in (None, -1)
        caller = sys._getframe().f_back
        caller_module = str(caller.f_globals.get("__name__")) if caller else ""
        if has_directory_descriptor or "importlib._bootstrap" in caller_module:
            return
        if event in _LISTING_EVENTS and _get_requesting_package(caller) in _TOOL_PACKAGES:
            return  # Collection lists every directory, which would hide that a test no longer does.
        with suppress(OSError, TypeError, ValueError):  # The call rejects the same argument.
            path = disk.real(arguments[0] or ".")
            if event in _TEMPFILE_EVENTS:
                self._disposable_roots.add(path)
            elif event in _LISTING_EVENTS or (event == "open" and not arguments[2] & _WRITE_FLAGS):
                self._record_read(path)
            elif event == USE_EVENT or (event in _REMOVAL_EVENTS and not disk.mode_of(path)):
                self._record_write(path)

    def _trace_sqlite(self, module: Any) -> None:
        """Wrap `sqlite3.connect`. The file cannot show a `DELETE` that matched no row."""
        original = module.connect

        def connect(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            connection = original(*arguments, **options)
            with suppress(OSError, ValueError, AttributeError):
                path = database_path(arguments[0] if arguments else options["database"])
                if path and not self._is_disposable(path):
                    connection.set_trace_callback(partial(self._on_sqlite_statement, path))
            return connection

        replacement = Builtin(connect, original, "_sqlite3")
        for name in ("_sqlite3", "sqlite3.dbapi2", "sqlite3"):
            loaded(name)["connect"] = replacement

    def _on_sqlite_statement(self, path: str, statement: str) -> None:
        for operation in find_writes(statement):
            self._record(Mutation(self._recorder.owner, path, operation))

    def _query_servers(self) -> list[Mutation]:
        """Record and return what the private servers were told to write since the last call."""
        mutations = []
        for server in servers.running():
            for database, operation in servers.ask(server, "mutations"):
                mutations.append(Mutation(self._recorder.owner, database, operation))
                self._record(mutations[-1])
        return mutations

    def _record_write(self, path: str) -> None:
        if not self._is_disposable(path):
            self._record(Mutation(self._recorder.owner, database_of(path)))

    def _record_read(self, path: str) -> None:
        # A virtual environment may lie in the project, and a project in an interpreter's prefix.
        libraries = [each for each in self._libraries if not disk.within(self._project, each)]
        if self._is_disposable(path) or any(disk.within(path, each) for each in libraries):
            return
        if path.endswith(".py"):
            self._python_files_read.add(path)
        else:
            self._record(Input(self._recorder.owner, path))

    def _record_python_files(self) -> None:
        paths, self._python_files_read = self._python_files_read, set()
        if paths:
            module_files = [loaded(name).get("__file__") for name in list(MODULES)]
            imported_names = {disk.paths.basename(f) for f in module_files if type(f) is str}
            for path in paths:
                if disk.paths.basename(path) not in imported_names:
                    self._record(Input(self._recorder.owner, path))

    def _is_disposable(self, path: str) -> bool:
        for root in (self._project, self._home):  # These may have any name.
            if disk.within(path, root):
                relative_path = path[len(root) :]
                break
        else:
            relative_path = path
        if any(name in relative_path for name in _DISPOSABLE_NAMES):
            return True
        while path not in self._disposable_roots:
            path, name = disk.paths.split(path)
            if not name:
                return False
        return True

    def _record(self, event: Mutation | Input) -> None:
        if fixture := self._recorder.fixture:
            self._fixture_events.setdefault(fixture, set()).add(event)
        if event not in self._journalled:
            self._journalled.add(event)
            self._recorder.journal.write(event)


def _get_requesting_package(frame: FrameType | None) -> str:
    """Return the innermost package on the stack that is not in the standard library."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            return package
        frame = frame.f_back
    return ""
