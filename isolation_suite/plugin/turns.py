"""Knows whose turn it is: a test's, a file's that is imported, or a wider fixture's.

Until something could be refused, that is all that the plugin does for each test.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import pytest

from isolation_suite.plugin import lineage, owners
from isolation_suite.plugin.control import control
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.run import NOBODY, Owner, Run


class Turns:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.item: pytest.Item | None = None
        self.before_fixture_turn: Callable[[bool], None] = lambda around_teardown: None
        self.begin(NOBODY)

    def begin(self, owner: Owner) -> None:
        run = self._run
        run.owner = owner
        owners.forget_child()
        if run.reporter != (pid := system.getpid()):  # At first, or a fork goes on as pytest.
            run.reporter = pid
            owners.become(None)
            lineage.publish()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.item = item
        self.begin(Owner.of(control.name_of(item)))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        outer = self._run.owner or NOBODY
        interrupted: list[Owner] = []
        # Finalizers run last in, first out, so this one and the next enclose the fixture's own.
        fixturedef.addfinalizer(lambda: self._hand_over(interrupted.pop(), around_teardown=True))
        self._hand_over(Owner.of(outer.test, fixturedef.argname))
        try:
            return (yield)
        finally:
            self._hand_over(outer)
            teardown = Owner.of(outer.test, fixturedef.argname, teardown=True)
            fixturedef.addfinalizer(partial(self._interrupt, teardown, interrupted))

    def _interrupt(self, owner: Owner, interrupted: list[Owner]) -> None:
        interrupted.append(self._run.owner or NOBODY)
        self._hand_over(owner, around_teardown=True)

    def _hand_over(self, owner: Owner, *, around_teardown: bool = False) -> None:
        self.before_fixture_turn(around_teardown)
        self.begin(owner)
