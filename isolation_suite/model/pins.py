"""What the search asks of a pinned run.

To pin a value is to assign it before each test, and again whenever a test has changed it. The
process gets each value by executing the test that leaks it, once, and recording its writes.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    """The lifetime of values that end with the teardown of a fixture."""

    node: str
    """The id of the class, file or package that holds the fixture. Empty for the session."""
    parameters: tuple[tuple[str, int], ...] = ()
    """See `Item.shared_parameters`. A test with other indexes gets a new fixture value."""


@dataclass(frozen=True)
class Pin:
    """The values that one test leaks."""

    writer: str
    names: tuple[str, ...]
    """The locations that are pinned."""
    excluded_names: frozenset[str] = frozenset()
    """Those that are not. A location in neither has another name in each process, and is pinned."""
    fixture: str = ""
    """Pin what this fixture writes when `writer` uses it, and not what `writer` writes itself."""
    is_suspected: bool = False
    """It has a location that a finding names, so it is the first guess when an outcome changes."""


@dataclass(frozen=True)
class Round:
    """Each of `tests` is executed with all of `pins` in place."""

    pins: tuple[Pin, ...]
    tests: tuple[str, ...]
    scope: Scope | None = None
    """If set, the writers and the tests share one instance of the fixtures of that scope."""


@dataclass(frozen=True)
class PinnedJob:
    """The rounds of one process."""

    rounds: tuple[Round, ...]
    baseline_ranks: tuple[tuple[str, int], ...] = ()
    """The `Outcome.rank` of each test that does not pass when nothing is pinned."""

    def list_tests(self) -> tuple[str, ...]:
        """Return each test that the job executes, writers included."""
        tests: dict[str, None] = {}
        for round_ in self.rounds:
            tests.update(dict.fromkeys(pin.writer for pin in round_.pins))
            tests.update(dict.fromkeys(round_.tests))
        return tuple(tests)
