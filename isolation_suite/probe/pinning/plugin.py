"""The pytest plugin that replaces the test loop with the rounds of a pinned job."""

from __future__ import annotations

from collections.abc import Container, Generator, Sequence
from typing import Any

import pytest

from isolation_suite.model.pins import Pin, PinnedJob, Scope
from isolation_suite.model.shape import lies_in
from isolation_suite.model.state import Store
from isolation_suite.probe.fixtures import get_scope_name, prepare_repeat, tear_down_to
from isolation_suite.probe.names import Names
from isolation_suite.probe.pinning.assignment import (
    Assignment,
    assign_change,
    is_additive,
    revert_assignments,
    write_value,
)
from isolation_suite.probe.pinning.rounds import RoundRunner
from isolation_suite.probe.recorder import Recorder
from isolation_suite.probe.state.part import StateChange
from isolation_suite.probe.state.plain import BUILTINS
from isolation_suite.probe.state.tally import FixtureTally
from isolation_suite.probe.state.watch import StateWatch

__builtins__ = BUILTINS


class PinningPlugin:
    """Implements `rounds.PinnedProcess`."""

    def __init__(self, job: PinnedJob, names: Names, watch: StateWatch, recorder: Recorder) -> None:
        self._job, self._names, self._watch, self._recorder = job, names, watch, recorder
        self._items = {names(item): item for item in names.find(job.list_tests())}
        self._records: dict[tuple[str, str, Scope | None], list[StateChange]] = {}
        """By writer, fixture and scope."""
        self._recording: tuple[Pin, list[StateChange]] | None = None
        self._assignments: dict[Pin, list[Assignment]] = {}
        self._pins_by_name: dict[str, Pin] = {}
        self._overwrites: dict[FixtureTally, list[StateChange]] = {}
        """What each fixture that was set up since the assignment wrote to pinned locations."""
        self._kept_names: set[str] = set()
        """The pinned locations that cannot be assigned, whose writers' values have stayed."""
        self._unrestored_names: dict[str, None] = {}
        self._unrestored_by_test: dict[str, None] = {}
        """By the last test. They count from the next execution on."""
        self._remaining_node: pytest.Collector | None = None
        """The running test's teardown ends all fixtures that are narrower than this node."""
        self._item: pytest.Item | None = None
        watch.on_leak = self._on_leak

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        if len(self._items) == len(self._job.list_tests()):
            RoundRunner(self._job, self, self._recorder.journal.add).run_rounds()
        return True

    def record(self, pin: Pin, scope: Scope | None, next_test: str | None) -> int:
        changes: list[StateChange] = []
        self._recording, self._watch.is_recording = (pin, changes), True
        rank = self.execute(pin.writer, scope, next_test)
        self._recording, self._watch.is_recording = None, False
        for tally in self._watch.list_active_fixtures():
            if tally.name == pin.fixture:
                # Its other writes are in place for as long as it is active.
                changes[:] = filter(_can_assign_again, tally.balance())
        self._records[pin.writer, pin.fixture, scope] = changes
        return rank

    def assign(self, pins: Sequence[Pin], scope: Scope | None) -> None:
        wanted = set(pins)
        if removed := [pin for pin in self._assignments if pin not in wanted]:
            self._remove_pins(removed)
        if added := [pin for pin in pins if pin not in self._assignments]:
            self._add_pins(added, scope)

    def _remove_pins(self, pins: Sequence[Pin]) -> None:
        assignments = [each for pin in pins for each in self._assignments.pop(pin)]
        with self._watch.writing_between_tests([each.change for each in assignments]):
            overwritten = {change.name for change in self._list_active_overwrites()}
            revert_assignments(assignments, overwritten)
        self._pins_by_name = {n: p for n, p in self._pins_by_name.items() if p in self._assignments}
        self._forget_overwrites(self._pins_by_name)

    def _add_pins(self, pins: Sequence[Pin], scope: Scope | None) -> None:
        changes_by_pin = {pin: self._list_changes(pin, scope) for pin in pins}
        all_changes = [change for changes in changes_by_pin.values() for change in changes]
        with self._watch.writing_between_tests(all_changes):
            for pin, changes in changes_by_pin.items():
                assignments = self._assignments[pin] = []
                for change in changes:
                    self._pins_by_name[change.name] = pin
                    if assignment := assign_change(change):
                        assignments.append(assignment)

    def _forget_overwrites(self, pinned_names: Container[str]) -> None:
        for tally in list(self._overwrites):
            changes = self._overwrites.pop(tally)
            if tally in self._watch.list_active_fixtures():
                self._overwrites[tally] = [c for c in changes if c.name in pinned_names]

    def execute(self, test: str, scope: Scope | None, next_test: str | None) -> int:
        item = self._item = self._items[test]
        self._unrestored_names |= self._unrestored_by_test
        self._unrestored_by_test, self._remaining_node = {}, None
        if next_test is None:
            self._remaining_node = self._find_node(item, scope)
        prepare_repeat(item)
        # With itself as the next item, pytest leaves the teardown to `pytest_runtest_teardown`.
        next_item = self._items[next_test] if next_test else item
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        return self._recorder.outcome.rank

    def take_unrestored_names(self) -> tuple[str, ...]:
        names, self._unrestored_names = self._unrestored_names, {}
        return tuple(names)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        for tally in self._watch.list_active_fixtures() if self._overwrites else ():
            self._restore_pins_over(tally)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        value = yield
        if fixturedef.scope != "function" and (tally := self._watch.get_fixture(fixturedef)):
            if self._kept_names:
                names = self._kept_names.intersection(map(self._watch.get_name, tally.balance()))
                self._unrestored_names.update(dict.fromkeys(names))
            changes = [c for c in tally.balance() if c.name in self._pins_by_name]
            if changes:
                self._overwrites[tally] = changes
                self._restore_pins_over(tally)
        return value

    def pytest_runtest_teardown(self) -> None:
        if self._remaining_node:
            tear_down_to(self._remaining_node)

    def _find_node(self, item: pytest.Item, scope: Scope | None) -> pytest.Collector:
        for node in reversed(item.listchain()[1:-1]) if scope else ():
            assert scope and isinstance(node, pytest.Collector)
            if get_scope_name(node, self._names) == scope.node:
                return node
        return item.session

    def _list_changes(self, pin: Pin, scope: Scope | None) -> list[StateChange]:
        changes = self._records[pin.writer, pin.fixture, scope]
        return [c for c in changes if self._watch.get_name(c) not in pin.excluded_names]

    def _list_active_overwrites(self) -> list[StateChange]:
        changes: list[StateChange] = []
        for tally in self._watch.list_active_fixtures():
            changes += self._overwrites.get(tally, ())
        return changes

    def _restore_pins_over(self, tally: FixtureTally) -> None:
        """For the running test only, since the tracker takes these for that test's writes.

        In a real order the fixture has the last word only if it is set up after the writer.
        """
        assert self._item
        is_user = tally.name in getattr(self._item, "fixturenames", ())
        for change in self._overwrites.get(tally, ()):
            writer = self._pins_by_name[change.name].writer
            is_writers_too = tally.name in getattr(self._items[writer], "fixturenames", ())
            is_shared = is_writers_too and (not tally.node or lies_in(writer, tally.node))
            is_shared &= not is_additive(change)  # The other items are other writers'.
            is_restorable = change.can_restore()
            if (is_shared or not is_user) and is_restorable and change.part.store != Store.SERVER:
                write_value(change, change.before, change.after)

    def _on_leak(self, change: StateChange, fixture: str) -> bool:
        """Return whether `change` is to stay, because it is pinned and cannot be assigned."""
        if self._recording and self._recording[0].fixture == fixture:
            pin, changes = self._recording
            if change.can_pin():
                changes.append(change)
            elif self._watch.get_name(change) not in pin.excluded_names:
                self._kept_names.add(self._watch.get_name(change))
                return True
        if not change.can_restore():
            self._unrestored_by_test[self._watch.get_name(change)] = None
        return False


def _can_assign_again(change: StateChange) -> bool:
    is_simple = not (is_additive(change) or change.part.on_disk)
    return is_simple and change.can_pin()
