"""What a search concludes: findings, and an account of what it did and did not check."""

from __future__ import annotations

from dataclasses import dataclass

from isolation_suite.model.events import Frames
from isolation_suite.model.shape import Command, RunShape
from isolation_suite.model.state import Leak


@dataclass(frozen=True)
class State:
    name: str
    before: str
    after: str
    proved: bool = False
    """Where several are, the proof put them all back together."""
    written_at: Frames = ()
    read_at: Frames = ()
    store: str = ""
    address: str = ""
    """The name under which it is watched, if `name` is a part of that or a library's public one."""

    @property
    def watched(self) -> str:
        return self.address or self.name


@dataclass(frozen=True)
class Rates:
    """Failures out of runs, for pollution that bites only some of the time."""

    reproduce_failed: int
    control_failed: int
    runs: int


@dataclass(frozen=True)
class ShrinkStep:
    label: str
    tests: int


@dataclass(frozen=True)
class Span:
    """When a test ran on a worker, in seconds from the first test's start."""

    worker: int
    test: str
    start: float
    stop: float
    failed: bool


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    culprits: tuple[str, ...]
    affected: tuple[str, ...]
    state: tuple[State, ...]
    reproduce: Command | None
    control: Command | None
    shape: RunShape
    """The run that shows it, which `replay` repeats."""
    everyday: Command | None = None
    """A folder-level or file-level command that shows it too."""
    also_leaking: tuple[str, ...] = ()
    hidden_by: tuple[str, ...] = ()
    """Tests that undo the leak in the default order."""
    fixture: str | None = None
    """The wider fixture of the culprit that did it."""
    line: int | None = None
    """The first culprit's line in its file, from 1."""
    failure: str = ""
    """The traceback of `affected[0]`."""
    rates: Rates | None = None
    shrinking: tuple[ShrinkStep, ...] = ()
    timeline: tuple[Span, ...] = ()
    accepted: bool = False
    found_by: str = ""
    """The source whose run first showed it."""
    carried: bool = False
    """It is an earlier search's, and this one ended before it could try it again."""
    opaque: tuple[str, ...] = ()
    """With no proof: the native code and programs that the culprits used."""
    source: tuple[tuple[str, str], ...] = ()
    """The text of each line in `written_at` and `read_at`."""
    patch: str = ""
    """The verified patch that `fix` last made, with secrets masked."""
    stack: tuple[str, ...] = ()
    """What a hung test, or the thread that blocks the exit, is executing, innermost frame first."""
    symptom: str = ""
    """How `affected[0]` fails, if it hangs or kills pytest."""
    is_proof_pending: bool = False
    """The culprits are confirmed, but the search for the leaked state has not ended."""

    @property
    def written_at(self) -> Frames:
        return next((state.written_at for state in self.state if state.written_at), ())

    @property
    def read_at(self) -> Frames:
        return next((state.read_at for state in self.state if state.read_at), ())

    def list_frames(self) -> list[str]:
        """Return each frame at which any of its state is written or read, once."""
        frames = (frame for state in self.state for frame in (*state.written_at, *state.read_at))
        return list(dict.fromkeys(frames))

    @property
    def proved(self) -> tuple[str, ...]:
        return tuple(state.name for state in self.state if state.proved)


@dataclass(frozen=True)
class Aside:
    """A test or file that is listed apart and blames nobody."""

    name: str
    reason: str


@dataclass(frozen=True)
class Unresolved:
    """A test that failed, or data that changed, and the smallest run so far that shows it."""

    name: str
    shape: RunShape


@dataclass(frozen=True)
class Work:
    what: str
    planned: int
    done: int


@dataclass(frozen=True)
class Coverage:
    tests: int = 0
    files: int = 0
    runs: int = 0
    generated_shapes: int = 0
    seconds: float = 0
    checked: tuple[str, ...] = ()
    """What the search did, a phrase each."""
    not_checked: tuple[str, ...] = ()
    """What it did not do, a phrase each, with the reason."""
    cut_short: str | None = None
    """Why work is left: the search is still running, the budget, a signal or an option."""
    work: tuple[Work, ...] = ()
    seconds_left: float = 0
    """About how long the work that is left would take."""
    source_seconds: tuple[tuple[str, float], ...] = ()
    """How long the runs of each source took, added up."""
    source_executions: tuple[tuple[str, int], ...] = ()
    """How many tests the runs of each source executed. Unlike seconds, load does not change it."""


@dataclass(frozen=True)
class Project:
    """How to run the suite again."""

    folder: str
    python: str
    pytest_args: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    network: bool = False
    allow: tuple[str, ...] = ()
    """The outside addresses that tests may reach, as HOST:PORT."""

    @property
    def is_open(self) -> bool:
        """Tests may change what no sandbox can put back."""
        return self.network or bool(self.allow)


@dataclass(frozen=True)
class Shard:
    index: int = 1
    count: int = 1


@dataclass(frozen=True)
class Report:
    project: Project
    seed: int
    sandbox: str
    findings: tuple[Finding, ...] = ()
    flaky: tuple[Aside, ...] = ()
    always_failing: tuple[Aside, ...] = ()
    unchecked: tuple[Aside, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()
    """Where the next search goes on. Each is among the unchecked too."""
    leaks: tuple[Leak, ...] = ()
    """Leaks with no victim yet, likeliest harm first."""
    fail_on_leaks: bool = False
    notes: tuple[Aside, ...] = ()
    """Other files that tests changed or left, and the like."""
    fixed: tuple[Aside, ...] = ()
    """Saved or accepted findings, by id, that no longer happen."""
    gone: tuple[Aside, ...] = ()
    """Saved or accepted findings, by id, whose tests were renamed or deleted."""
    coverage: Coverage = Coverage()
    shard: Shard = Shard()

    @property
    def exit_status(self) -> int:
        new = [finding for finding in self.findings if not finding.accepted]
        if any(not finding.carried for finding in new) or (self.fail_on_leaks and self.leaks):
            return 1
        left = any(work.done < work.planned for work in self.coverage.work)
        return 3 if new or left or self.unchecked or self.coverage.cut_short else 0
