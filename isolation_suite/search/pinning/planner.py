"""Assigns leaked values to rounds, location by location.

A round holds one value of each location, so the number of rounds follows the location that has the
most values, and not the number of tests that leak. Every value is pinned for all tests that may
read it, except those that `Plan.left_out` counts.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import inf
from typing import NamedTuple

from isolation_suite.model.pins import Scope
from isolation_suite.model.state import ABSENT, Harm, Store
from isolation_suite.search.audience import Audience, TestMask
from isolation_suite.search.pinning.slots import Slots, Write, list_writes
from isolation_suite.search.pinning.writes import Effect, Value

GUARANTEED_VALUES = 3
"""Of a location whose values are sampled."""
_SAMPLED_VALUE_EXECUTIONS, _SINGLE_WRITER_EXECUTIONS = 0.25, 0.5
"""What each kind of sampled work may cost, for each test."""
_MIN_ALLOWANCE = 500


class Phase(StrEnum):
    FIRST_VALUES = "the first leaked value of each location"
    FURTHER_VALUES = "further leaked values"
    SINGLE_WRITERS = "the leaks of one test at a time"


class RoundKind(NamedTuple):
    """Only writes of one kind can share a round."""

    scope: Scope | None = None
    is_pinnable: bool = True
    later_fixture: str = ""
    """The session fixture that must be set up while the values are in place."""

    @property
    def needs_own_process(self) -> bool:
        return not self.is_pinnable or bool(self.later_fixture)


@dataclass(eq=False)
class PlannedRound:
    phase: Phase
    kind: RoundKind
    tests: TestMask = 0
    writes: dict[Effect, list[Write]] = field(default_factory=dict)
    slots: Slots = field(default_factory=Slots)

    def add_write(self, write: Write, tests: TestMask) -> None:
        self.slots.take(write)
        self.writes.setdefault(write.effect, []).append(write)
        self.tests |= tests


@dataclass(frozen=True)
class Selection:
    """The pairs of a writer and a test that are this search's to check."""

    tests: TestMask
    """Those of this shard."""
    changed_tests: TestMask
    """Of `tests`, those that no earlier result covers."""
    changed_writers: Container[str]
    """The tests that leak something else than in an earlier search."""


@dataclass(frozen=True)
class Plan:
    rounds: list[PlannedRound]
    left_out: Counter[Phase]
    """The number of values, and of single writers, that sampling has left out."""


@dataclass(frozen=True)
class _Demand:
    """These tests have yet to run with this write in place."""

    write: Write
    kind: RoundKind
    tests: TestMask


def plan_rounds(
    effects: Sequence[Effect], audience: Audience, selection: Selection, *, sample: bool = True
) -> Plan:
    """Without `sample`, plan only what a plan with it leaves out."""
    return _Planner(effects, audience, selection, sample).build_plan()


class _Planner:
    def __init__(
        self, effects: Sequence[Effect], audience: Audience, selection: Selection, sample: bool
    ) -> None:
        self._audience, self._selection, self._sample = audience, selection, sample
        self._writes_by_effect = {effect: list_writes(effect) for effect in effects}
        self._writer_counts: Counter[Value] = Counter()
        self._changed_values: set[Value] = set()
        self._effects_by_writer: dict[str, list[Effect]] = defaultdict(list)
        for effect, writes in self._writes_by_effect.items():
            self._effects_by_writer[effect.writer].append(effect)
            for write in writes:
                self._writer_counts.update(write.values)
                if effect.writer in selection.changed_writers:
                    self._changed_values.update(write.values)
        self._covered: dict[tuple[Value, Scope | None, str], TestMask] = defaultdict(int)
        """By value, scope and later fixture: the tests that some demand has taken care of."""
        self._digests: dict[tuple[str, Scope | None, str], set[str]] = defaultdict(set)
        """By location, scope and later fixture: its values so far."""
        self._rounds: dict[RoundKind, list[PlannedRound]] = defaultdict(list)
        self._sampled_demands: list[_Demand] = []

    def build_plan(self) -> Plan:
        first_round = PlannedRound(Phase.FIRST_VALUES, RoundKind())
        for write in self._list_first_round_rejects(first_round):
            kind = RoundKind(write.effect.scope, write.is_pinnable)
            self._add_demand(write, kind, self._audience.find_direct_readers(write.leaks))
        self._add_demands_of_session_fixtures()
        values_left_out = self._schedule_sampled_demands()
        single_rounds, singles_left_out = self._plan_single_writers()
        if self._sample:
            rounds = [first_round, *self._list_further_rounds(), *single_rounds]
            left_out = {
                Phase.FURTHER_VALUES: len(values_left_out),
                Phase.SINGLE_WRITERS: len(singles_left_out),
            }
        else:
            self._rounds.clear()
            for demand in values_left_out:
                self._schedule(demand)
            rounds, left_out = [*self._list_further_rounds(), *singles_left_out], {}
        rounds = [round_ for round_ in rounds if round_.tests]
        for round_ in rounds:
            self._add_other_writes(round_)
        return Plan(rounds, +Counter(left_out))

    def _list_first_round_rejects(self, first_round: PlannedRound) -> list[Write]:
        """Fill the round that every test runs in, and return the writes that it cannot take."""
        writes = [write for own in self._writes_by_effect.values() for write in own]
        appends, rejects = self._split_appends(writes)
        others = [write for write in writes if not _appends(write)]
        for write in (*appends, *others):
            if write.effect.scope or not write.is_pinnable:
                rejects.append(write)
            elif tests := self._list_uncovered(write, RoundKind(), self._audience.everyone):
                if first_round.slots.can_take(write):
                    self._cover(write, RoundKind(), tests)
                    if selected_tests := self._select(write, tests):
                        first_round.add_write(write, selected_tests)
                else:
                    rejects.append(write)
        return rejects

    def _split_appends(self, writes: Iterable[Write]) -> tuple[list[Write], list[Write]]:
        """Return writes that give each list all items at once, and those that give it a few."""
        appends_by_name: dict[str, list[Write]] = defaultdict(list)
        for write in filter(_appends, writes):
            appends_by_name[write.leaks[0].name].append(write)
        together: list[Write] = []
        apart: list[Write] = []
        for appends in appends_by_name.values():
            if len({write.values for write in appends}) == 1:
                together += appends
                continue
            apart += appends
            for write in appends:
                member = Value(f"{write.leaks[0].name} + {write.values}", "")
                self._writer_counts[member] += 1
                if not self._changed_values.isdisjoint(write.values):
                    self._changed_values.add(member)
                together.append(replace(write, values=(member,), is_additive=True))
        return together, apart

    def _add_demands_of_session_fixtures(self) -> None:
        """A session fixture reads only what is in place when its first user begins."""
        audience = self._audience
        for effect, writes in self._writes_by_effect.items():
            for write in () if effect.scope or not audience.session_fixtures else writes:
                fixtures: dict[str, None] = {}
                for leak in write.leaks:
                    if leak.harm > Harm.LOW:
                        fixtures.update(dict.fromkeys(audience.capturing(leak)))
                for fixture in fixtures:
                    if not audience.users[fixture] & audience.mask([effect.writer]):
                        kind = RoundKind(None, write.is_pinnable, fixture)
                        self._add_demand(write, kind, audience.users[fixture])

    def _add_demand(self, write: Write, kind: RoundKind, readers: TestMask) -> None:
        tests = self._list_uncovered(write, kind, readers)
        if not tests:
            return
        self._cover(write, kind, tests)
        if selected_tests := self._select(write, tests):
            demand = _Demand(write, kind, selected_tests)
            if self._is_guaranteed(write, kind):
                self._schedule(demand)
            else:
                self._sampled_demands.append(demand)

    def _list_uncovered(self, write: Write, kind: RoundKind, readers: TestMask) -> TestMask:
        candidates, tests = readers & write.effect.followers, 0
        for value in write.values:
            uncovered = candidates & ~self._covered[value, kind.scope, kind.later_fixture]
            if self._writer_counts[value] == 1:  # No real order runs a test after itself.
                uncovered &= ~self._audience.mask([write.effect.writer])
            tests |= uncovered
        return tests

    def _cover(self, write: Write, kind: RoundKind, tests: TestMask) -> None:
        for value in write.values:
            self._covered[value, kind.scope, kind.later_fixture] |= tests
            self._digests[value.location, kind.scope, kind.later_fixture].add(value.digest)

    def _select(self, write: Write, tests: TestMask) -> TestMask:
        if self._changed_values.isdisjoint(write.values):
            return tests & self._selection.changed_tests
        return tests & self._selection.tests

    def _is_guaranteed(self, write: Write, kind: RoundKind) -> bool:
        if any(k.own and k.is_scalar and self._audience.is_meant(k) for k in write.leaks):
            return True
        if not any(leak.own or leak.is_pinnable or leak.harm > Harm.LOW for leak in write.leaks):
            return False
        for value in write.values:
            if (
                len(self._digests[value.location, kind.scope, kind.later_fixture])
                <= GUARANTEED_VALUES
            ):
                return True
        return False

    def _schedule(self, demand: _Demand, max_executions: float = inf) -> int | None:
        """Return the executions that it adds, or None if those would exceed `max_executions`."""

        def count_added_executions(round_: PlannedRound) -> int:
            is_new_writer = demand.write.effect not in round_.writes
            return (demand.tests & ~round_.tests).bit_count() + is_new_writer

        rounds = self._rounds[demand.kind]
        new_round = PlannedRound(Phase.FURTHER_VALUES, demand.kind)
        fitting = [round_ for round_ in rounds if round_.slots.can_take(demand.write)]
        cheapest = min(fitting, key=count_added_executions, default=new_round)
        execution_count = count_added_executions(cheapest)
        if execution_count > max_executions:
            return None
        if cheapest is new_round:
            rounds.append(new_round)
        cheapest.add_write(demand.write, demand.tests)
        return execution_count

    def _schedule_sampled_demands(self) -> list[_Demand]:
        """Schedule those with the fewest readers first, and return the rest."""
        allowance, left_out = self._compute_allowance(_SAMPLED_VALUE_EXECUTIONS), []
        for demand in sorted(self._sampled_demands, key=lambda demand: demand.tests.bit_count()):
            execution_count = self._schedule(demand, allowance) if allowance else None
            if execution_count is None:
                left_out.append(demand)
            else:
                allowance -= execution_count
        return left_out

    def _compute_allowance(self, executions_per_test: float) -> float:
        return max(_MIN_ALLOWANCE, executions_per_test * self._selection.tests.bit_count())

    def _list_further_rounds(self) -> Iterator[PlannedRound]:
        for rounds in self._rounds.values():
            yield from rounds

    def _plan_single_writers(self) -> tuple[list[PlannedRound], list[PlannedRound]]:
        """One leak can cancel another, so a test that names several also runs with each alone.

        Return the rounds that fit the allowance, and the others.
        """
        rounds = []
        covered: dict[tuple[frozenset[Value], Scope | None], TestMask] = defaultdict(int)
        audience, ambiguous_tests = self._audience, self._list_tests_naming_several()
        for effect, all_writes in self._writes_by_effect.items():
            harmful = [write for write in all_writes if any(k.harm > Harm.LOW for k in write.leaks)]
            leaks = [k for write in harmful for k in write.leaks if audience.is_meant(k)]
            if not leaks:
                continue
            key = frozenset(value for write in harmful for value in write.values), effect.scope
            tests = (audience.naming(leaks) | audience.unnaming) & ambiguous_tests
            tests &= effect.followers & ~covered[key] & ~audience.mask([effect.writer])
            covered[key] |= tests
            writes = [write for write in all_writes if write.is_pinnable or write in harmful]
            kind = RoundKind(effect.scope, all(write.is_pinnable for write in writes))
            round_ = PlannedRound(Phase.SINGLE_WRITERS, kind)
            for write in writes if tests else ():
                round_.add_write(write, self._select(write, tests))
            if round_.tests:
                rounds.append(round_)
        rounds.sort(key=lambda round_: round_.tests.bit_count())
        allowance = self._compute_allowance(_SINGLE_WRITER_EXECUTIONS)
        for index, round_ in enumerate(rounds):
            allowance -= round_.tests.bit_count() + 1
            if allowance < 0:
                return rounds[:index], rounds[index:]
        return rounds, []

    def _list_tests_naming_several(self) -> TestMask:
        """Entries of one container that code names by the same word count as one location."""
        tests_by_location: dict[tuple[str, str], TestMask] = defaultdict(int)
        for effect in self._writes_by_effect:
            for leak in effect.leaks:
                if leak.harm > Harm.LOW:
                    tests = self._audience.naming([leak]) | self._audience.unnaming
                    tests_by_location[leak.holder, leak.key or leak.name] |= (
                        tests & effect.followers
                    )
        naming_one = naming_several = 0
        for tests in tests_by_location.values():
            naming_several |= naming_one & tests
            naming_one |= tests
        return naming_several

    def _add_other_writes(self, round_: PlannedRound) -> None:
        """A value may depend on the rest of what its writer leaves, so that comes too if it can."""
        for pinned_effect in list(round_.writes):
            for effect in self._effects_by_writer[pinned_effect.writer]:
                outlasts = pinned_effect.scope and not (effect.scope or effect.fixture)
                if effect is pinned_effect or outlasts:
                    self._add_missing_writes(round_, effect)

    def _add_missing_writes(self, round_: PlannedRound, effect: Effect) -> None:
        names = {leak.name for write in round_.writes.get(effect, ()) for leak in write.leaks}
        for write in self._writes_by_effect[effect]:
            is_missing = write.is_pinnable and write.leaks[0].name not in names
            if is_missing and round_.slots.can_take(write):
                round_.add_write(write, 0)


def _appends(write: Write) -> bool:
    """Return whether `write` makes a list longer, where the order of its items may matter."""
    leak = write.leaks[0]
    if any(inner.store is Store.ATTRIBUTE and inner.after == ABSENT for inner in write.leaks):
        return False
    is_sequence = leak.store in (Store.LIST, Store.DEQUE) and write.is_pinnable
    return is_sequence and leak.harm is Harm.MEDIUM and not (leak.grows or write.effect.scope)
