"""Runs the rounds of a job, and finds the pins that change a test's outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, zip_longest
from typing import NamedTuple, Protocol, TypeVar

from isolation_suite.model.events import PinnedResult, Unrecorded
from isolation_suite.model.pins import Pin, PinnedJob, Round, Scope
from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

_MAX_CAUSES_PER_TEST = 4
"""Past this, the search follows the test up in new processes."""

Element = TypeVar("Element")


class _Cause(NamedTuple):
    pin_indexes: tuple[int, ...]
    names: tuple[str, ...]
    """The locations among those of the pins that matter."""


class PinnedProcess(Protocol):
    """Each method that executes a test restores what that test leaks.

    Without `next_test`, it also tears down the fixtures that are narrower than `scope`.
    """

    def record(self, pin: Pin, scope: Scope | None, next_test: str | None) -> int:
        """Execute `pin.writer` as `execute` does, and keep what it leaks for `assign`."""

    def assign(self, pins: Sequence[Pin], scope: Scope | None) -> None:
        """Put the values of exactly these pins in place."""

    def execute(self, test: str, scope: Scope | None, next_test: str | None) -> int:
        """Return the `Outcome.rank` of `test`."""

    def take_unrestored_names(self) -> tuple[str, ...]:
        """Return the locations newly lost before the body of the last test began."""


class RoundRunner:
    def __init__(
        self, job: PinnedJob, process: PinnedProcess, emit: Callable[[object], None]
    ) -> None:
        self._job, self._process, self._emit = job, process, emit
        self._baseline_ranks = dict(job.baseline_ranks)
        self._execution_counts: Counter[str] = Counter()
        self._recorded: dict[tuple[str, str, Scope | None], bool] = {}
        """By writer, fixture and scope: whether the writer had its baseline outcome."""
        self._known_causes: list[_Cause] = []
        """Of the current round, the most recent first. One cause often explains many tests."""

    def run_rounds(self) -> None:
        # Writers come first, since state that is not tracked could keep them from leaking later.
        unscoped = [pin for each in self._job.rounds if not each.scope for pin in each.pins]
        self._record_writers(unscoped, None)
        for scope, group in groupby(enumerate(self._job.rounds), lambda each: each[1].scope):
            for round_index, round_ in group:
                self._run_round(round_index, round_)
            if scope is not None:
                self._end_scope(scope, round_.tests[-1])

    def _run_round(self, round_index: int, round_: Round) -> None:
        self._record_writers(round_.pins, round_.scope)
        for pin_index, pin in enumerate(round_.pins):
            if not self._recorded[pin.writer, pin.fixture, round_.scope]:
                self._emit(Unrecorded(round_index, pin_index))
        self._known_causes = [
            _Cause((index,), pin.names) for index, pin in enumerate(round_.pins) if pin.is_suspected
        ]
        self._process.assign(round_.pins, round_.scope)
        for test, next_test in zip_longest(round_.tests, round_.tests[1:]):
            is_first_execution = not self._execution_counts[test]
            differs = self._differs(test, round_, next_test)
            unrestored_names = self._process.take_unrestored_names()
            causes: list[_Cause] = []
            is_explained = True
            if differs:
                is_explained = self._find_causes(test, round_, causes)
                self._process.assign(round_.pins, round_.scope)
            self._emit(
                PinnedResult(
                    round_index,
                    test,
                    tuple((cause.pin_indexes, cause.names) for cause in causes),
                    is_explained,
                    is_first_execution,
                    unrestored_names,
                )
            )

    def _record_writers(self, pins: Sequence[Pin], scope: Scope | None) -> None:
        pins_by_key = {(pin.writer, pin.fixture, scope): pin for pin in pins}
        missing = [pin for key, pin in pins_by_key.items() if key not in self._recorded]
        if missing:
            self._process.assign((), scope)
        for pin, next_pin in zip_longest(missing, missing[1:]):
            # A fixture shows its writes only if it is set up and torn down for this writer alone.
            is_isolated = next_pin is None or pin.fixture or next_pin.fixture
            rank = self._process.record(pin, scope, None if is_isolated else next_pin.writer)
            self._execution_counts[pin.writer] += 1
            is_baseline = rank == self._baseline_ranks.get(pin.writer, 0)
            self._recorded[pin.writer, pin.fixture, scope] = is_baseline

    def _end_scope(self, scope: Scope, test: str) -> None:
        """pytest tears fixtures down only as part of a test, so `test` is executed once more."""
        self._process.assign((), scope)
        self._process.execute(test, None, None)
        self._recorded = {key: value for key, value in self._recorded.items() if key[2] != scope}

    def _differs(self, test: str, round_: Round, next_test: str | None = None) -> bool:
        self._execution_counts[test] += 1
        rank = self._process.execute(test, round_.scope, next_test)
        return rank != self._baseline_ranks.get(test, 0)

    def _find_causes(self, test: str, round_: Round, causes: list[_Cause]) -> bool:
        """Add to `causes`, and return whether `test` has its baseline outcome without them."""
        remaining = list(range(len(round_.pins)))
        # Taking a few pins out costs far less than bisecting, and the search screens each lead.
        known_causes = self._known_causes[:_MAX_CAUSES_PER_TEST]
        known_indexes = {index for cause in known_causes for index in cause.pin_indexes}
        others = [index for index in remaining if index not in known_indexes]
        if known_causes and others and not self._differs_with(test, round_, others):
            causes += [c for c in known_causes if self._holds_in_full(test, round_, c, others)]
            if causes:
                return True
            for known_cause in known_causes:  # Otherwise it takes several of them together.
                if self._differs_with(test, round_, [*others, *known_cause.pin_indexes]):
                    return True
        # The repeat also tears down the fixtures that have read the pinned values.
        if not self._differs_with(test, round_, remaining) or self._differs_with(test, round_, []):
            return False
        for _ in range(_MAX_CAUSES_PER_TEST):
            cause = self._find_cause(test, round_, remaining)
            if cause is None:
                return False
            if self._holds_in_full(test, round_, cause, []):
                causes.append(cause)
            remaining = [index for index in remaining if index not in cause.pin_indexes]
            if not remaining or not self._differs_with(test, round_, remaining):
                return True
        return False

    def _holds_in_full(
        self, test: str, round_: Round, cause: _Cause, other_indexes: Sequence[int]
    ) -> bool:
        """Return False if it takes a part of one writer's leaks, which no real order leaves."""
        if len(cause.pin_indexes) > 1:
            return True
        full_pin = replace(round_.pins[cause.pin_indexes[0]], excluded_names=frozenset())
        self._process.assign([*(round_.pins[i] for i in other_indexes), full_pin], round_.scope)
        return self._differs(test, round_)

    def _find_cause(self, test: str, round_: Round, indexes: Sequence[int]) -> _Cause | None:
        differs_with = partial(self._differs_with, test, round_)
        own_indexes = [index for index in indexes if round_.pins[index].writer == test]
        is_own = bool(own_indexes) and differs_with(own_indexes)
        pin_indexes = minimize(own_indexes if is_own else indexes, differs_with)
        if pin_indexes is None:
            return None
        names = list(dict.fromkeys(n for index in pin_indexes for n in round_.pins[index].names))
        needed_names = minimize(names, partial(differs_with, pin_indexes))
        cause = _Cause(pin_indexes, needed_names or tuple(names))
        if not is_own:
            self._known_causes.insert(0, cause)
        return cause

    def _differs_with(
        self, test: str, round_: Round, indexes: Sequence[int], names: Sequence[str] | None = None
    ) -> bool:
        """Execute `test` under these pins. With `names`, only those locations are pinned."""
        pins = [round_.pins[index] for index in indexes]
        if names is not None:
            for position, pin in enumerate(pins):
                excluded_names = pin.excluded_names | set(pin.names).difference(names)
                pins[position] = replace(pin, excluded_names=excluded_names)
        self._process.assign(pins, round_.scope)
        return self._differs(test, round_)


def minimize(
    elements: Sequence[Element], holds: Callable[[Sequence[Element]], bool]
) -> tuple[Element, ...] | None:
    """Return few of `elements` for which `holds` is true, given that it is true for all of them.

    Each step bisects for the last element that is needed. None means that the answers disagreed, or
    that too many are needed.
    """
    if len(elements) == 1:
        return tuple(elements)
    needed: list[Element] = []
    candidates = list(elements)
    while candidates and len(needed) < _MAX_CAUSES_PER_TEST:
        too_short, long_enough = 0, len(candidates)
        while long_enough - too_short > 1:
            middle = (too_short + long_enough) // 2
            if holds([*candidates[:middle], *needed]):
                long_enough = middle
            else:
                too_short = middle
        needed.insert(0, candidates[long_enough - 1])
        candidates = candidates[: long_enough - 1]
        if holds(needed):
            return tuple(needed)
    return None
