"""What one run showed."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from isolation_suite.model.events import (
    Blocked,
    Caught,
    Code,
    ExecutedLines,
    ExitBlocker,
    Input,
    Item,
    Located,
    Mutation,
    Opaque,
    Outcome,
    PinnedResult,
    Ran,
    Result,
    Setup,
    Stray,
    Stretch,
    Survivor,
    TornDown,
    Touch,
    UnclosedResource,
    Unrecorded,
    VariableRead,
    Write,
)
from isolation_suite.model.files import FileChange
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape, lies_in
from isolation_suite.model.state import Leak

_RACE = re.compile(
    r"(?i)(relation|table|database|schema|type|sequence|index) \S+ (already exists|does ?n.t exist)"
    r'|unique constraint "pg_|being accessed by other users|tuple concurrently'
    r"|database exists|unknown (table|database)"
)


@dataclass(frozen=True, eq=False)
class Observation:
    shape: RunShape
    results: Mapping[str, Result] = field(default_factory=dict)
    """In the order in which the tests started."""
    files: Sequence[str] = ()
    """The test files, in the order in which they were imported."""
    broken: Mapping[str, str] = field(default_factory=dict)
    """The files and folders that could not be collected, with the error."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """The files that skip themselves as they are imported, with the reason."""
    setup: Setup | None = None
    items: Sequence[Item] = ()
    leaks: Sequence[Leak] = ()
    strays: Sequence[Stray] = ()
    torn_down: Sequence[TornDown] = ()
    code: Sequence[Code] = ()
    ran: Sequence[Ran] = ()
    pinned_results: Sequence[PinnedResult] = ()
    unrecorded: Sequence[Unrecorded] = ()
    writes: Sequence[Write] = ()
    touches: Sequence[Touch] = ()
    mutations: Sequence[Mutation] = ()
    inputs: Sequence[Input] = ()
    executed_lines: Sequence[ExecutedLines] = ()
    unclosed_resources: Sequence[UnclosedResource] = ()
    survivors: Sequence[Survivor] = ()
    exit_blockers: Sequence[ExitBlocker] = ()
    variables: Sequence[VariableRead] = ()
    caught: Sequence[Caught] = ()
    located: Sequence[Located] = ()
    stretches: Sequence[Stretch] = ()
    opaque: Sequence[Opaque] = ()
    blocked: Sequence[Blocked] = ()
    changes: Sequence[FileChange] = ()
    servers: Sequence[str] = ()
    """The kinds of private server that it used."""
    refused_login: bool = False
    """A private server refused a database, a user or a password that no test requests alone."""
    outside: Sequence[str] = ()
    """The real services that it reached."""
    unwatched: str | None = None
    """Why `leaks` may be incomplete."""
    finished: bool = False
    """pytest got through its tests without crashing, hanging or being told to stop."""
    status: int | None = None
    output: str = ""
    seconds: float = 0
    repeat_count: int = 0
    """The executions that `results` omits, because a later one of the same test replaced them."""

    @property
    def may_leave_data(self) -> bool:
        return bool(self.changes or self.servers)

    def failed(self, test: str) -> bool | None:
        """None if it did not run. A test whose file could not be collected has failed."""
        if result := self.results.get(test):
            return result.outcome.failed
        return True if self.collection_error(test) else None

    def outcome(self, test: str) -> Outcome | None:
        return self.results[test].outcome if test in self.results else None

    def rank(self, test: str) -> int | None:
        return self.results[test].outcome.rank if test in self.results else None

    @cached_property
    def excused(self) -> frozenset[str]:
        """The tests and files that a guard or the sandbox may have made fail."""
        caught = [c for c in self.caught if c.own_guard or c.kind is not Kind.WORKER_SCOPE]
        names = (name for c in caught for name in (c.owner, c.during))
        return frozenset((*filter(None, names), *(b.owner for b in self.blocked), *self.raced))

    @cached_property
    def raced(self) -> tuple[str, ...]:
        """The tests that failed as workers made and dropped the same tables, as any two would."""
        if self.refused_login:  # Its error reads like that of a database which a worker dropped.
            return ()
        shared = len(self.shape.workers) > 1 and self.servers and not self.shape.overlap
        return tuple(t for t in self.results if shared and _RACE.search(self.failure(t)))

    def failure(self, test: str) -> str:
        result = self.results.get(test)
        return result.failure if result else self.collection_error(test) or ""

    def describe_fatal_outcome(self, test: str) -> str:
        """Return how `test` ended this run, or "" if it did not."""
        outcome = self.outcome(test)
        if outcome is Outcome.HUNG:
            return "the test hangs"
        if outcome is not Outcome.CRASHED:
            return ""
        if self.status is None or self.shape.workers:
            return "the test kills pytest"
        if self.status >= 0:
            return f"the test ends pytest with exit status {self.status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"the test kills pytest with {names.get(-self.status, f'signal {-self.status}')}"

    def collection_error(self, test: str) -> str | None:
        return next((error for path, error in self.broken.items() if lies_in(test, path)), None)

    def earlier(self, test: str, *, any_worker: bool = False) -> list[str]:
        """The tests that started before this one, in the same process unless `any_worker`."""
        if test not in self.results:
            return []
        tests = list(self.results)
        worker = self.results[test].worker
        before = tests[: tests.index(test)]
        return [t for t in before if any_worker or self.results[t].worker == worker]
