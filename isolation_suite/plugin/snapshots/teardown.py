"""Fits snapshots into a test's teardown, whatever the order of its fixtures."""

from __future__ import annotations

from collections.abc import Generator, Hashable

import pytest

from isolation_suite.plugin.snapshots.snapshot import ConfigSnapshot, describe


class SnapshotsOfTest:
    """A pytest plugin that lives for one test."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._taken: list[ConfigSnapshot] = []

    def take(self, config: object, /, *leaves: str | tuple[Hashable, ...]) -> None:
        __tracebackhide__ = True
        snapshot = ConfigSnapshot(config, *leaves)
        if not self._taken:
            self._item.config.pluginmanager.register(self)
        self._taken.append(snapshot)
        # Added now, so that it runs before the undoing of any patch that the snapshot captured.
        self._item.addfinalizer(snapshot.restore)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        # The census waits for the other fixtures: what `monkeypatch` undoes is no leak.
        try:
            yield
        finally:
            self._item.config.pluginmanager.unregister(self)
            problems = [p for snapshot in reversed(self._taken) for p in snapshot.census()]
        if problems:
            pytest.fail(describe(problems), pytrace=False)
