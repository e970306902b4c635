"""What the probe tells the runner. Each event is flat."""

from __future__ import annotations

from _blake2 import blake2b
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from zlib import crc32

from isolation_suite.model.kind import Kind
from isolation_suite.model.state import Harm, Store

Frames = tuple[str, ...]
"""The project's own, as `path:line`, innermost first."""
PORT = "port "
VARIABLE = "$"
MOST_TOUCHES = 200
"""Of one test or import. One that has so many may have used anything else too."""
ANY_WORD = "*"
"""Among the words of code that can read any state without naming it."""
ANY_PROGRAM = "!"
"""Among the words of code that starts a program, which can read any file or variable."""
ANY_ATTRIBUTE = "?"
"""Among the words of code that can read any attribute of what it names."""
ANY_MODULE = "@"
"""Among the words of code that can get at a module without naming it."""
ERASES = "-"
"""Among the words of code that can take entries out of a container."""


def word_number(word: str) -> int:
    """Words are kept as these, since the constants of a function can be secret."""
    return crc32(word.encode(errors="surrogatepass"))


def packed(numbers: Iterable[int]) -> bytes:
    return array("I", numbers).tobytes()


def unpacked(numbers: bytes) -> array[int]:
    return array("I", numbers)


def checksum(parts: Iterable[bytes]) -> str:
    return blake2b(b"\n".join(parts), digest_size=12).hexdigest()


class Outcome(StrEnum):
    PASSED = "passed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    FAILED = "failed"
    RETRIED = "retried"
    """It failed, and passed when a plugin ran it again."""
    CRASHED = "crashed"
    HUNG = "hung"

    @property
    def failed(self) -> bool:
        return self not in (Outcome.PASSED, Outcome.SKIPPED, Outcome.XFAILED)

    @property
    def rank(self) -> int:
        """Worse outcomes rank higher: passing, being skipped, failing."""
        return 2 if self.failed else int(self is Outcome.SKIPPED)

    @property
    def fatal(self) -> bool:
        return self in (Outcome.CRASHED, Outcome.HUNG)


ENUM_FIELDS: dict[str, type[Enum]] = {
    "outcome": Outcome,
    "harm": Harm,
    "kind": Kind,
    "store": Store,
}
"""The fields of events, a `Leak` included, that are journalled by their value."""


@dataclass(frozen=True)
class Setup:
    """How the project configures pytest."""

    roots: tuple[str, ...]
    """The folders, files and tests that plain pytest collects."""
    given_paths: tuple[str, ...]
    """The arguments that pytest took for paths."""
    serial_args: tuple[str, ...]
    """What turns off the project's own shuffling, workers and early stop."""
    has_xdist: bool
    conftests: tuple[str, ...]
    """Those loaded before collection."""
    dist: str
    installed: str = ""
    """A checksum of the interpreter's version and those of its packages."""
    traces_cheaply: bool = True
    """See `Method.uses`."""


@dataclass(frozen=True, slots=True)
class Item:
    """A collected test."""

    test: str
    line: int | None
    group: str | None
    """Its `xdist_group`."""
    declares_order: bool
    session_fixtures: tuple[str, ...] = ()
    is_function: bool = True
    """False for a doctest or another plugin's item, which may lie in the application's module."""
    tier: int = 0
    """A plugin such as pytest-django runs all tests of a lower tier first, in any selection."""
    shared_parameters: tuple[tuple[str, int], ...] = ()
    """The name and index of each parameter whose scope is wider than a function."""


@dataclass(frozen=True, slots=True)
class Importing:
    file: str


@dataclass(frozen=True, slots=True)
class Imported:
    file: str
    error: str | None
    skipped: str | None = None
    """Why the whole file is skipped."""


@dataclass(frozen=True, slots=True)
class Started:
    test: str
    at: float


@dataclass(frozen=True, slots=True)
class Result:
    test: str
    outcome: Outcome
    start: float
    seconds: float
    worker: int = 0
    failure: str = ""
    asleep: float = 0
    """The seconds in which it neither used a core nor waited for one."""
    in_setup: bool = False
    """It failed before its body ran."""
    stack: tuple[str, ...] = ()
    """Where it hangs, as `path:line in function`, innermost first."""


@dataclass(frozen=True, slots=True)
class Code:
    """A function that a test ran, and the names and constants in it."""

    number: int
    words: bytes
    """The `word_number` of each, as an array of unsigned integers."""
    own: bool = True
    """It is the project's."""
    path: str = ""
    """Its file, unless that came with Python or with an installed library."""
    name: str = ""
    """The qualified name, where there is a path."""


@dataclass(frozen=True, slots=True)
class Ran:
    test: str
    """Empty for what ran before the first test. See `Method.start_up`."""
    numbers: bytes
    """Those of the code that it and its fixtures ran, as an array of unsigned integers."""
    session_fixture: str | None = None
    """This ran it instead, once for all its users. That is then left out of what each test ran."""
    fixtures: tuple[str, ...] = ()
    seconds: float = 0
    """What the session fixture took."""
    line_checksum: int | None = 0
    """Of the project's executed lines, under `Method.reads`. None if there were too many."""


@dataclass(frozen=True, slots=True)
class PinnedResult:
    """What one test did in one round of `Method.pinned_job`."""

    round_index: int
    test: str
    causes: tuple[tuple[tuple[int, ...], tuple[str, ...]], ...]
    """The indexes of pins that together change the test's outcome, and the locations that do."""
    is_explained: bool
    """It had its baseline outcome under all pins but those of `causes`."""
    is_first_execution: bool
    unrestored_names: tuple[str, ...]
    """The locations that were changed for good since the previous result, before the test began."""


@dataclass(frozen=True, slots=True)
class Unrecorded:
    """The writer of this pin had another outcome than in the profile, so may have leaked less."""

    round_index: int
    pin_index: int


@dataclass(frozen=True, slots=True)
class Stray:
    """A wider fixture that the test does not use had changed state for an earlier one."""

    test: str
    fixture: str


@dataclass(frozen=True, slots=True)
class TornDown:
    """As this test ended, the teardown of a wider fixture changed or dropped this state."""

    test: str
    names: tuple[str, ...]
    hides: bool = True
    """The test itself had changed some of it."""
    node: str = ""
    """The class, file or package whose tests share the fixture. Empty for the session."""


@dataclass(frozen=True, slots=True)
class Write:
    """An attempt to change a file outside the temp folder."""

    owner: str
    """The test, or the file being imported. Empty before and after all of those."""
    fixture: str | None
    path: str
    action: str
    certain: bool
    during: str = ""
    """The test that was running, if the owner had only started the thread or child that wrote."""
    frames: Frames = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Touch:
    """A use of something that workers could share: a real path, `PORT` and a number, or
    `state.SERVER` and what it holds.

    Or else a read of the environment: `VARIABLE` and a name, with no name for all of it.
    """

    owner: str
    worker: int
    resource: str
    changes: bool


@dataclass(frozen=True, slots=True)
class Mutation:
    """An attempt to write or delete data outside the owner's temporary directories."""

    owner: str
    target: str
    """The absolute path of a file or directory, or the name of a database in a server."""
    operation: str = ""
    """In a database, what was written, as in `DELETE notes`. Empty for a file."""


@dataclass(frozen=True, slots=True)
class Input:
    """An attempt to read a file or to list a directory."""

    owner: str
    path: str


@dataclass(frozen=True, slots=True)
class ExecutedLines:
    """The lines that a test and its fixtures executed in one file of test code."""

    test: str
    file: str
    lines: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class UnclosedResource:
    message: str
    """That of the `ResourceWarning`, without the numbers and names that differ between runs."""


@dataclass(frozen=True, slots=True)
class Survivor:
    """A non-daemon thread or process was still alive when its test or import ended."""

    owner: str


@dataclass(frozen=True, slots=True)
class ExitBlocker:
    """A thread or process that the interpreter still waited for at `Method.exit_timeout`."""

    owner: str
    name: str
    frames: Frames
    """Where it was started."""
    stack: tuple[str, ...]
    """What a thread is executing, as `path:line in function`, innermost first."""


@dataclass(frozen=True, slots=True)
class Caught:
    """A breach that the plugin caught."""

    owner: str
    fixture: str | None
    kind: Kind
    target: str
    before: str
    after: str
    own_guard: bool
    """The project has the plugin, so plain pytest would catch it too."""
    during: str = ""
    frames: Frames = ()


@dataclass(frozen=True, slots=True)
class Located:
    """A change to state, made while the project's code was at these frames."""

    name: str
    store: Store
    frames: Frames
    restores: bool = False
    """The state is now as it was at first."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """A piece of a test's run, most often one line. These frames held throughout."""

    frames: Frames


@dataclass(frozen=True, slots=True)
class Opaque:
    """Native code or a program that a test used, and whose state cannot be watched."""

    what: str


@dataclass(frozen=True, slots=True)
class Blocked:
    """The sandbox kept something from a test, so its outcome may not be the true one."""

    owner: str
    reason: str


@dataclass(frozen=True, slots=True)
class Unwatched:
    """Some state went unwatched: there is too much of it, or the watch itself failed."""

    reason: str


@dataclass(frozen=True, slots=True)
class VariableRead:
    name: str
    default: str
    """The text or path that the code falls back on, if any."""


@dataclass(frozen=True, slots=True)
class Finished:
    """The last test is over."""
