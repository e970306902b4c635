"""What sources and investigations tell the loop. They yield these, and change nothing."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from isolation_suite.model.finding import Finding
from isolation_suite.model.observation import Observation
from isolation_suite.model.state import Leak
from isolation_suite.search.needs import Needs
from isolation_suite.search.progress import Progress, Shape, Step


@dataclass(frozen=True)
class Plan:
    """Steps to follow side by side. Whoever yields it goes on when all have ended."""

    steps: Sequence[Stream]
    units: int | None = None
    """What they cost in all. Given, the steps count as work that the search must finish."""


@dataclass(frozen=True)
class Wait:
    until: Callable[[], object]


@dataclass(frozen=True)
class Seen:
    """Real runs, for the invariants to judge."""

    runs: Sequence[Observation]


@dataclass(frozen=True)
class Ordered:
    """The runs of the default order, or of its reverse."""

    which: int
    runs: Sequence[Observation]


@dataclass(frozen=True)
class Modelled:
    """A run in which leaks were undone. No user can make one, so it shows no violation."""

    run: Observation
    clean: frozenset[str] | None = None
    """If it recorded what tests read: those that ran with no other test's leak in place."""


@dataclass(frozen=True)
class ImportLeaks:
    what: str
    """A file that was imported alone, or the name of an order of all files."""
    leaks: Sequence[Leak]


@dataclass(frozen=True)
class StartedUp:
    """A run that recorded what starting pytest and collecting use."""

    run: Observation


@dataclass(frozen=True)
class Recalled:
    """What still holds of earlier searches."""

    progress: Progress
    needs: Needs
    import_leaks: Mapping[str, Sequence[Leak]]


@dataclass(frozen=True)
class Forewarned:
    advice: str


@dataclass(frozen=True)
class Notice:
    """Text for the terminal alone. No report stores it."""

    text: str


@dataclass(frozen=True)
class Alone:
    """How a test does on its own."""

    test: str
    failed: bool
    failure: str = ""
    fatal: bool = False
    """It crashes or hangs, so later runs leave it out."""
    failure_rate: float = 0
    """Above 0 for a flaky test."""
    fresh: bool = False
    """Forking changes its outcome."""
    closed: bool = False
    """No run of it can blame anybody."""
    servers: tuple[str, ...] = ()
    """The kinds of private server that it used."""


@dataclass(frozen=True)
class Lead:
    """These tests changed their outcome in a model run with values in these locations."""

    tests: Sequence[str]
    names: frozenset[str]


@dataclass(frozen=True)
class Dismissed:
    """Its case has nothing more to do with this subject, so the next one need not wait."""

    subject: str


@dataclass(frozen=True)
class Confirming:
    """A case begins or ends the rounds for a cause. Other cases wait, and do not repeat them."""

    cause_id: str
    is_running: bool


@dataclass(frozen=True)
class Found:
    """A confirmed finding, or more of one."""

    finding: Finding
    about: tuple[str, ...] = ()
    """The names by which its investigator looks it up."""
    is_located: bool = False
    """An earlier search has found its lines, and they have not moved."""


@dataclass(frozen=True)
class Amended:
    id: str
    change: Callable[[Finding], Finding]


class Section(Enum):
    FLAKY = auto()
    UNCHECKED = auto()
    NOTES = auto()
    FIXED = auto()
    GONE = auto()


@dataclass(frozen=True)
class Listed:
    section: Section
    name: str
    reason: str


@dataclass(frozen=True)
class Omitted:
    what: str
    incomplete: str | None = None
    """Why the search cannot pass without it. None if it does not apply to this project."""


@dataclass(frozen=True)
class Sampled:
    """So many more of `what` are left to `--keep-going`, or if negative, have been run by it."""

    what: str
    count: int


RACING = "workers that share a database"


def racing(sign: str) -> Omitted:
    advice = "Give each worker its own database, or pass --workers 0"
    return Omitted(RACING, f"each sets up the same one, so tests fail with -n ({sign}). {advice}")


@dataclass(frozen=True)
class Drawn:
    """One more shape of the state machine was run."""

    shape: Shape


@dataclass(frozen=True)
class Retried:
    """This search now speaks for a finding or an unresolved failure of the last one."""

    name: str


Fact: TypeAlias = (
    Seen | Ordered | Modelled | ImportLeaks | StartedUp | Alone | Lead | Recalled | Step | Drawn
)
"""These add to what is known. A `Step` says that it is done."""
News: TypeAlias = (
    Plan
    | Wait
    | Fact
    | Dismissed
    | Confirming
    | Found
    | Amended
    | Listed
    | Omitted
    | Sampled
    | Retried
    | Forewarned
    | Notice
)
Stream: TypeAlias = AsyncIterator[News]


async def yield_plan(plan: Plan) -> Stream:
    """Make `plan` one step of another plan."""
    yield plan
