"""Invariants, their violations, and the cases that stay open until each has a verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path

from isolation_suite.model.finding import Finding, State
from isolation_suite.model.observation import Observation
from isolation_suite.model.wording import Wording
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import Runs
from isolation_suite.search.news import Stream


@dataclass(frozen=True)
class Violation:
    subject: str
    """The test whose outcome turned, or the data that changed."""
    run: Observation
    state: State | None = None
    owner: str = ""
    """The test or file that changed the state. Empty if nobody was seen to."""
    fixture: str | None = None
    during: str = ""
    """The test that was running, if the owner had only started the thread or child that wrote."""

    @property
    def key(self) -> Hashable:
        """Violations with one key get one verdict."""
        return (self.subject, self.owner, self.run.shape.fault) if self.state else None


class Status(Enum):
    HAPPENS = "still happens"
    GONE = "not checked"
    FIXED = "fixed"


@dataclass(frozen=True)
class Rechecked:
    status: Status
    detail: str = ""


Check = Callable[[Observation, Knowledge], Iterable[Violation]]
Recheck = Callable[[Runs, Knowledge, Path, Finding], Awaitable[Rechecked]]


@dataclass(frozen=True, eq=False)
class Invariant:
    name: str
    check: Check
    investigate: Callable[[Bench, Sequence[Violation]], Stream]
    """Ends when each violation has a verdict."""
    wording: Mapping[str, Wording]
    """For each kind of finding that it gives."""
    recheck: Recheck | None = None


@dataclass(frozen=True, eq=False)
class Case:
    invariant: Invariant
    source: str
    violations: Sequence[Violation]

    @cached_property
    def sleeps(self) -> bool:
        return effort.is_sleepy(violation.run for violation in self.violations)


def list_confirmed_subjects(
    bench: Bench, invariant: Invariant, run: Observation, findings: Iterable[Finding]
) -> list[str]:
    """Return what `run` violates that is among `findings`, so that a flaky test fails nothing."""
    if not invariant.wording:
        return []
    confirmed = {name for f in findings for name in f.affected or bench.ledger.about[f.id]}
    suffix = f" under {run.shape.fault.name}" if run.shape.fault else ""
    subjects = dict.fromkeys(each.subject for each in invariant.check(run, bench.known))
    return [name for name in subjects if name in confirmed or name + suffix in confirmed]


class Cases:
    """A subject is in one open case at a time, as its verdict often answers the next violation."""

    def __init__(self, invariants: Sequence[Invariant], only: str | None = None) -> None:
        self.invariants = invariants
        self._only = only
        self._open: dict[tuple[Invariant, str], Case] = {}
        self._waiting: list[Case] = []
        self._keys: set[Hashable] = set()

    def add(self, runs: Sequence[Observation], known: Knowledge, source: str) -> int:
        """Judge the runs, and return the number of new violations."""
        count = 0
        for invariant in self.invariants:
            found = (v for run in runs for v in invariant.check(run, known))
            if new := [v for v in found if self._is_new(invariant, v)]:
                self._waiting.append(Case(invariant, source, new))
                count += len(new)
        return count

    def ready(self) -> Iterator[Case]:
        """Opens the cases that can begin."""
        merged: dict[tuple[Invariant, str], list[Violation]] = defaultdict(list)
        for case in self._waiting:
            merged[case.invariant, case.source] += case.violations
        self._waiting = []
        for (invariant, source), violations in merged.items():
            case = Case(invariant, source, violations)
            rivals = {each for each in self._open.values() if each.invariant is invariant}
            if sum(not each.sleeps for each in rivals) >= effort.OPEN_CASES:
                self._waiting.append(case)
                continue
            busy = [v for v in case.violations if (invariant, v.subject) in self._open]
            free = [v for v in case.violations if (invariant, v.subject) not in self._open]
            if busy:
                self._waiting.append(Case(invariant, case.source, busy))
            if free:
                opened = Case(invariant, case.source, free)
                self._open |= {(invariant, violation.subject): opened for violation in free}
                yield opened

    def close(self, case: Case) -> None:
        self._open = {key: each for key, each in self._open.items() if each is not case}

    def dismiss(self, subject: str) -> None:
        for invariant in self.invariants:
            self._open.pop((invariant, subject), None)

    def subjects(self) -> set[str]:
        return {v.subject for case in self.unsettled() for v in case.violations}

    def unsettled(self) -> list[Case]:
        return [*dict.fromkeys(self._open.values()), *self._waiting]

    def _is_new(self, invariant: Invariant, violation: Violation) -> bool:
        key = violation.key and (invariant, violation.key)
        if key in self._keys or self._only not in (None, violation.subject):
            return False
        if key:
            self._keys.add(key)
        return True
