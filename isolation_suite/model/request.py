"""What the runner asks of the probe."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from isolation_suite.model.pins import PinnedJob
from isolation_suite.model.routes import Route
from isolation_suite.model.secret_sources import NO_SECRET_SOURCES, SecretSources
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import ContainerKey, Locate, PutBack


class Stage(IntEnum):
    """A point at which pytest can wait to be forked."""

    CONFIGURED = 1
    PRELOADED = 2
    """Configured, and `Request.preload` is imported."""
    WATCHING_IMPORTS = 3
    """Then the first look at the state is taken. Only runs that watch imports come this way."""
    COLLECTED = 4
    WATCHING = 5
    """Collected, and the first look at the state is taken."""
    SET_UP = 6
    """Collected or watching, and the session fixtures of `Method.set_up` are set up."""


class Priority(IntEnum):
    """Which runs go first when the cores are busy."""

    URGENT = 0
    """A violation is being followed up, and does not wait for the wider search to make room."""
    AWAITED = 1
    """Most of the search is planned from what it shows, so it does not wait either."""
    STEADY = 2
    """One such run can go beside the wider search, however much that has planned."""
    BACKGROUND = 3


@dataclass(frozen=True)
class Method:
    """How to run a shape and what to record.

    Only `put_back`, `sweep` and `edits` are meant to change outcomes.
    """

    watch_tests: bool = False
    watch_imports: bool = False
    traced: frozenset[str] | None = frozenset()
    """The libraries that these tests call are watched in depth. None: all tests."""
    reads: bool = False
    """Record the code that each traced test runs, and the digests of what it leaves."""
    uses: bool = False
    """Record the files and variables that each test reads, and from 3.12 its functions."""
    start_up: bool = False
    """Record the code and the files that starting pytest and collecting use. Needs `fresh`."""
    expected: frozenset[tuple[str, ContainerKey]] | None = None
    """Each test or wider fixture, with each container that it is known to change. Given
    this, the watch looks for changes in new places only where it expects some."""
    pinned_job: PinnedJob | None = None
    """Run these rounds instead of the shape's order. Needs `put_back` for all of their tests."""
    contents: bool = False
    """Record the parts of each value that is left."""
    touches: bool = False
    """Record what each test uses that workers could share."""
    effects: bool = False
    """Record what each test writes, reads and executes, and in a run of one test, what it drops."""
    put_back: PutBack | None = None
    locate: Locate | None = None
    sweep: frozenset[str] = frozenset()
    """Collect garbage quietly after these tests, and record it as their leak."""
    earlier: Method | None = None
    """For the runs that come first on the same files."""
    edits: tuple[tuple[str, bytes], ...] = ()
    """Files of the project, with the contents that they get in the sandbox before pytest starts."""
    items: bool = False
    """List the collected tests."""
    finish: bool = False
    """Let pytest end its session, instead of leaving after the last test."""
    exit_timeout: float = 0
    """With `finish`: wait this many seconds for the process to exit, and record what blocks it."""
    skip_files: bool = False
    """Load the conftests, but import no test file."""
    shares_set_up: bool = False
    """It may fork after slow session fixtures. It then shares what they have drawn at random, and
    does not record what they leave."""
    set_up: tuple[str, ...] = ()
    """A test, and session fixtures that it can ask for. They may be set up ahead of the run."""
    fresh: bool = False
    """Start pytest anew, instead of forking one that is configured or has collected."""

    @property
    def tracks_state(self) -> bool:
        return self.watch_tests or self.put_back is not None


@dataclass(frozen=True)
class Outside:
    """The services that the sandbox keeps from a run."""

    endpoints: frozenset[tuple[str, int | str]]
    """Where something listened on the host as the search began."""
    shared: bool
    """The run sees the host's sockets beside its own."""
    refuses_loopback: bool
    routes: tuple[Route, ...] = ()
    """These are answered."""
    unserved: tuple[tuple[Route, str], ...] = ()
    """These are not, each for this reason."""
    has_chroma: bool = False
    """The tool can run a Chroma server, whether or not the project can."""


@dataclass(frozen=True)
class Request:
    args: tuple[str, ...]
    shape: RunShape
    method: Method = Method()
    hold: Stage | None = None
    preload: tuple[str, ...] = ()
    plain: bool = False
    """Only record, and impose the order if there is one."""
    protect: tuple[str, ...] = ()
    network: bool = False
    outside: Outside | None = None
    """None where every connection is allowed."""
    roots: tuple[str, ...] = ()
    """What a shape with no paths collects, for a fork of a pytest that was given others."""
    left_out: tuple[str, ...] = ()
    """Files whose import ends or hangs pytest. They are collected only if the shape names them."""
    hang_timeouts: tuple[tuple[str, float], ...] = ()
    """The tests that have hung before, each with the seconds after which the probe ends it."""
    secret_sources: SecretSources = NO_SECRET_SOURCES
    unstable: frozenset[str] = frozenset()
    """Functions whose ids differ between collections; their tests are named by position."""
