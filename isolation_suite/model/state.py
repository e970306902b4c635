"""State that outlives the test or import that changed it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto

_STEPS = ".[({/"
_STEP = re.compile(f"[{re.escape(_STEPS)}]")
_DECIMAL_ADDRESS = re.compile(r"\b(?:9\d{13}|[12]\d{14})\b")
_MANY_DIGITS = re.compile(r"[0-9]{14}")
"""Searching for this is several times faster, and most texts have none."""
ABSENT = "(absent)"
SERVER = "server "
"""Begins the word for anything that a test uses in a private server."""
ANEW = "(defined anew)"
END = "(the end)"
THREADS = "threading"
"""The holder of live threads."""


ContainerKey = tuple[str, str]
"""A `Leak.adapter` and a `Leak.holder`: what one scan of one object covers."""
UNKNOWN_CONTAINER: ContainerKey = ("", "(no such holder)")
"""A test that is expected to write to this is always scanned in full."""


class Harm(IntEnum):
    """How likely a leak is to break another test."""

    LOW = 0
    """A warmed cache, a first import, a counter, the position of a random generator."""
    MEDIUM = 1
    """A container that grew, a file left behind."""
    HIGH = 2
    """A value replaced or removed: a patch, a variable, the working folder, a live thread."""


class Store(StrEnum):
    """What keeps a piece of state, which decides how code would put it back."""

    ATTRIBUTE = auto()
    ITEM = auto()
    LIST = auto()
    DEQUE = auto()
    SET = auto()
    CACHE = auto()
    CONTEXT = auto()
    MODULE = auto()
    VARIABLE = auto()
    SETTING = auto()
    ZONE = auto()
    RANDOM = auto()
    THREAD = auto()
    GARBAGE = auto()
    FILE = auto()
    SERVER = auto()
    CHROMA = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Leak:
    owner: str
    """The test that left it, or the file whose import did."""
    name: str
    """A Python expression, a variable or a path; the same in every run."""
    before: str
    after: str
    """Short text with secrets masked, free of addresses and of folders that differ by run."""
    harm: Harm
    holder: str
    """The name of what contains it: the module, class, container or folder."""
    on_disk: bool = False
    random: bool = False
    """It is the state of a random generator."""
    fixture: str | None = None
    """A wider fixture did this in setting up and may yet undo it, so it is no leak so far."""
    restorable: bool = True
    """False where `PutBack` can do nothing, as for a live thread."""
    own: bool = True
    """It is the project's state or the process's, and not a library's."""
    warm_up: bool = False
    """A library did it on first use, as it would for any test."""
    overwrites: bool = False
    """It removes or replaces something that a container held."""
    grows: bool = False
    """It adds to a set or a cache, and what that held stays as it was."""
    local: bool = False
    """Only the file of its test leads to it."""
    words: tuple[str, ...] = ()
    """Code that reads it by name has one of these. Empty: any code may read it."""
    key: str = ""
    """The word that tells it from the rest of its holder, if there is one."""
    digests: tuple[tuple[str, str], ...] = ()
    """For each place that it fills, a checksum of the whole value. See `Method.reads`, and
    for the leak of an import, `Method.watch_imports`."""
    contents: tuple[tuple[str, str], ...] = ()
    """The name and text of each part of the new value. See `Method.contents`."""
    differing: tuple[tuple[str, str, str], ...] = ()
    """The name, old text and new text of the parts that differ. See `Method.contents`."""
    store: Store = Store.OTHER
    module: str = ""
    """The module that its name starts with, if any."""
    is_pinnable: bool = True
    """The value can be assigned again. Otherwise only executing its owner puts it in place."""
    is_scalar: bool = False
    """The value is a number, a text, a class, a function or the like, or is absent."""
    left_by_fixture: str = ""
    """The owner only set up this fixture, whose teardown did not restore the location."""
    adapter: str = ""
    """The class that tracks it. Several can share one holder, such as items and attributes."""

    @property
    def container(self) -> ContainerKey:
        return self.adapter, self.holder

    @property
    def in_server(self) -> bool:
        return bool(self.words) and self.words[0].startswith(SERVER)

    @property
    def lasts(self) -> bool:
        """A test has left it, and it stays though that test's leaks are undone."""
        return not (self.restorable or self.warm_up or self.fixture)


@dataclass(frozen=True)
class PutBack:
    """Undo what tests leaked just before `test` is set up, and an import's leaks at once."""

    test: str | None
    """None: before every test, and then what wider fixtures set up is left alone. `END`: after
    the last."""
    names: frozenset[str] | None
    """None: all but warm-ups."""
    owners: frozenset[str]
    """Only what these tests and files did to those names is undone."""
    caches: frozenset[str] = frozenset()
    """The holders whose entries are no warm-ups, since tests are known to overwrite them."""
    at: int | None = None
    """Wait until this `Stretch` of the test begins. Needs `Method.locate`."""


@dataclass(frozen=True)
class Locate:
    """Follow tests and imports line by line."""

    names: frozenset[str]
    stores: frozenset[str]
    """Those that these names are in."""
    owners: frozenset[str] = frozenset()
    """Record where these change that state."""
    reader: str = ""
    """Record the stretches of this test, and of its file's import."""


def overlap(one: str, other: str) -> bool:
    """Whether the state of one name is, or lies within, that of the other."""
    short, long = sorted((one, other), key=len)
    return long.startswith(short) and long[len(short) : len(short) + 1] in ("", *_STEPS)


def strip_addresses(text: str) -> str:
    """Replace each integer in the range of `id()` and thread ids, which differ in each process."""
    return _DECIMAL_ADDRESS.sub("<address>", text) if _MANY_DIGITS.search(text) else text


def outer_names(name: str) -> list[str]:
    """Those of the state that this lies within."""
    return [name[: step.start()] for step in _STEP.finditer(name)]


def fixture_name(fixture: str) -> str:
    """That of a wider fixture's value."""
    return f"fixture({fixture!r})"
