"""Sets a run up in a pytest process: its tables, its storage, its variables and its guards."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.plugin import arming, disk, lineage, lookup, owners, spawning, storage
from isolation_suite.plugin.control import control
from isolation_suite.plugin.ending import Ending
from isolation_suite.plugin.kernel.guard import KernelGuard
from isolation_suite.plugin.reporting import Reporter
from isolation_suite.plugin.run import (
    PREFIX,
    RUN_VARIABLE,
    Run,
    active_run,
    export,
    parents,
    sessions,
    variables,
)
from isolation_suite.plugin.settings import Settings
from isolation_suite.plugin.tables import Switching, Tables


def start(config: pytest.Config) -> Reporter:
    try:
        return Session(config).reporter
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._outer = active_run()
        self.run, self._tables, self._owns_root = _make_run(config)
        self._base = self.run.settings
        self._storage = storage.Storage(self.run)
        self._kernel = KernelGuard(self.run)
        self._saved: dict[str, str | None] = {}
        self._switching: Switching | None = None
        # An application's exit handlers must not find production again.
        self._lasts = not sessions and (not self._owns_root or _is_pytest_program())
        self._ending = Ending(self.run, owns_root=self._owns_root)
        self.reporter = Reporter(
            config.pluginmanager, self.run, self._tables, self._kernel, owns_root=self._owns_root
        )
        if not sessions:
            self._ending.wait_for_exit(self._storage.close)
        config.add_cleanup(self._finish)
        sessions.append(self.run)
        owners.follow_programs()
        self._apply_tables()
        self._tables.on_new = self._apply_tables
        config.pluginmanager.register(self._tables, "isolation-suite-tables")

    def _apply_tables(self) -> None:
        run, tables, outer = self.run, self._tables.found, self._outer
        run.tables = tuple(str(table.root) for table in tables)
        data = [place for table in tables for place in table.data]
        run.production = _joined(outer.production if outer else (), data, control.protect)
        if control.enforce:
            paths = [path for table in tables for path in table.guarded]
            run.guarded = _joined(outer.guarded if outer else (), paths)
        wanted = getattr(self._config.known_args_namespace, "kernel_guard", True)
        wanted = wanted and all(table.kernel_guard for table in tables)
        needed = run.guarded and not control.sandboxed
        with self._kernel.covering(wanted) if needed else nullcontext():
            self._export(tables)
            arming.arm(run.guarded)
        self.reporter.tables_changed()
        if not self._switching and any(table is not self._base for table in tables):
            self._switching = Switching(self._under)
            self._switching.follow_conftests(self._config.pluginmanager)
            self._config.pluginmanager.register(self._switching, "isolation-suite-switching")

    def _export(self, tables: list[Settings]) -> None:
        # The nearest has the last word.
        for table in (*tables, self._base) if control.bind else ():
            self._set(self._storage.variables(table) if table else {})
        self._set(dict.fromkeys(control.unbound))
        self._set({"PYTHONPATH": spawning.python_path(os.environ.get("PYTHONPATH"))})
        self._set({RUN_VARIABLE: self.run.described()})
        lineage.publish()

    @contextmanager
    def _under(self, folder: Path) -> Iterator[None]:
        run, before, table = self.run, self.run.settings, None
        with suppress(UsageError):  # It is told as an error of collection.
            table = self._tables.above(folder)
        if before is None or table is None or table is before:
            yield
            return
        bound = self._storage.disputed(table) if control.bind else {}
        run.settings, run.project = table, str(table.root)
        saved = _set_variables({**bound, RUN_VARIABLE: run.described()})
        lineage.publish()
        try:
            yield
        finally:
            run.settings, run.project = before, str(before.root)
            _set_variables({**saved, RUN_VARIABLE: run.described()})
            lineage.publish()

    def _set(self, values: Mapping[str, str | None]) -> None:
        self._saved = _set_variables(values) | self._saved

    def _finish(self) -> None:
        self.reporter.close()
        self._ending.begin(failed=self.reporter.failed)
        if self._lasts:
            return
        sessions.remove(self.run)
        self._kernel.release()
        _set_variables(self._saved)
        lineage.publish()
        self._ending.tidy_up(self._storage.close)
        if not sessions:
            self._ending.return_at_exit(self._resume)

    def _resume(self) -> None:
        sessions.append(self.run)
        self._apply_tables()


def _make_run(config: pytest.Config) -> tuple[Run, Tables, bool]:
    options, parent = config.known_args_namespace, parents[0] if parents else None
    xdist_run = os.environ.get("PYTEST_XDIST_TESTRUNUID", "")
    # A pytest that a test starts inherits xdist's variables too, but with an id seen before.
    is_worker = bool(xdist_run) and not sessions and (not parent or parent.xdist_run != xdist_run)
    if is_worker:
        name = "worker-" + os.environ.get("PYTEST_XDIST_WORKER", "0").removeprefix("gw")
    elif getattr(options, "numprocesses", None) and not getattr(options, "usepdb", False):
        name = "controller"
    else:
        name = "worker-0"
    if is_worker and parent and (run := Run.from_description(parent.described())):
        tables = Tables(run.home)
        tables.look_in(run.tables)
        run.worker, start = name, run.project
    else:
        run = storage.new_run(name, "")
        tables = Tables(run.home)
        start = tables.look_around(config)
        run.basetemp = disk.real(options.basetemp) if getattr(options, "basetemp", None) else ""
    settings: Settings = tables.above(Path(start)) or lookup.default_settings(start)
    run.settings, run.project, run.xdist_run = settings, str(settings.root), xdist_run
    return run, tables, not (is_worker and parent)


def _is_pytest_program() -> bool:
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.name == "__main__.py" else program.name
    return name.removesuffix(".exe") in ("pytest", "py.test")


def _joined(*groups: tuple[str, ...] | list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _set_variables(values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Returns the values that they had."""
    before = {name: variables.get(name, os.environ.get(name)) for name in values}
    for name, value in values.items():
        if name.startswith(PREFIX):
            export(name, value)
        elif value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before
