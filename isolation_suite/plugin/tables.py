"""Puts each collected test under the table above it. A repository may have several."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, suppress
from glob import glob
from pathlib import Path
from typing import Any

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.plugin import disk, lookup
from isolation_suite.plugin.settings import Settings


class Tables:
    def __init__(self, home: str) -> None:
        self._home = home
        self._in: dict[str, Settings | None] = {}
        self._above: dict[Path, Settings | None] = {}
        self.on_new: Callable[[], None] = lambda: None

    @property
    def found(self) -> list[Settings]:
        """Outermost first, and in an order that no command line changes."""
        return sorted(filter(None, self._in.values()), key=lambda table: table.root.parts)

    def look_around(self, config: pytest.Config) -> str:
        """Find those that the command will meet. Returns the folder that holds all its tests."""
        here, starts = str(config.invocation_params.dir), _starts(config)
        for start in (*starts, here, str(config.rootpath)):
            self.above(Path(start))
        folders = filter(disk.paths.isdir, starts)
        self.look_in(lookup.configured_folders(folders, config.getini("norecursedirs")))
        common = disk.paths.commonpath(starts)
        return common if disk.within(common, disk.real(config.rootpath)) else starts[0]

    def look_in(self, folders: Iterable[str]) -> None:
        """A mistake there stops nothing yet: the folder may hold samples, and no test."""
        for folder in folders:
            with suppress(UsageError):
                self._table_in(folder)

    def above(self, path: Path) -> Settings | None:
        """The nearest. Those further out protect their data too."""
        if path not in self._above:
            tables = [self._table_in(folder) for folder in lookup.folders_above(disk.real(path))]
            self._above[path] = next(filter(None, tables), None)
        return self._above[path]

    def _table_in(self, folder: str) -> Settings | None:
        if folder not in self._in:
            table = self._in[folder] = lookup.table_in(folder, self._home)
            if table:
                self.on_new()
        return self._in[folder]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """Before a folder's conftest or a test file is imported."""
        try:
            if isinstance(collector, pytest.File):
                self.above(collector.path.parent)
            elif isinstance(collector, pytest.Directory) and _has_conftest(collector.path):
                self.above(collector.path)
        except UsageError as error:
            return pytest.CollectReport(collector.nodeid, "failed", str(error), [])
        return None


class Switching:
    """Registered only where tests have different tables. `under` applies the one above a folder."""

    def __init__(self, under: Callable[[Path], AbstractContextManager[None]]) -> None:
        self._under = under

    def follow_conftests(self, manager: pytest.PytestPluginManager) -> None:
        """pytest has no hook around the import of a conftest."""
        original = manager._importconftest

        def import_conftest(conftestpath: Path, *arguments: Any, **options: Any) -> Any:
            with self._under(conftestpath.parent):
                return original(conftestpath, *arguments, **options)

        manager._importconftest = import_conftest  # type: ignore[method-assign]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        if not isinstance(collector, pytest.File):
            return (yield)
        with self._under(collector.path.parent):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._under(item.path.parent):
            return (yield)


def _has_conftest(folder: Path) -> bool:
    return disk.system.access(f"{folder}{disk.SEP}conftest.py", os.F_OK)


def _starts(config: pytest.Config) -> list[str]:
    here = config.invocation_params.dir
    given = [arg.partition("::")[0] for arg in config.known_args_namespace.file_or_dir]
    if not given and here == config.rootpath:
        patterns = config.getini("testpaths")
        given = [p for pattern in patterns for p in glob(pattern, root_dir=here, recursive=True)]
    starts = [disk.real(here / path) for path in given if os.path.exists(here / path)]
    return sorted(starts) or [disk.real(here)]
