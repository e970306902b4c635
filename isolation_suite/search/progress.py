"""How far the checking has got, over all searches. Only the loop adds to it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from isolation_suite.model.events import checksum, packed, unpacked, word_number

IMPORTS = "(what files do on import)"
"""Stands among the names of tests and files for the whole collection."""
ANYTHING = "(anything)"
"""Among the names that a step rests on, it means that any change calls for the step again."""


@dataclass(frozen=True)
class Step:
    """A piece of planned work. Once done, it holds until something that it rests on changes."""

    key: str
    names: bytes
    """The `word_number` of each test and file that it rests on."""
    traced: bool = True
    """It is recorded which functions its tests ran, if the interpreter can do that cheaply."""

    @classmethod
    def of(cls, what: object, names: Iterable[str], *, traced: bool = True) -> Step:
        numbers = packed(map(word_number, names))
        return cls(checksum([ascii(what).encode(), numbers]), numbers, traced)


@dataclass(frozen=True)
class Shape:
    """One that the state machine has run."""

    kind: str
    workers: int


@dataclass
class Progress:
    settled: set[str] = field(default_factory=set)
    """The tests that a complete search has checked against each other, and that are as they were.
    A file is among them if all its tests are."""
    steps: dict[str, Step] = field(default_factory=dict)
    effects: dict[str, str] = field(default_factory=dict)
    """For tests that were settled and have changed since, a checksum of what each used to leave."""
    shapes: list[Shape] = field(default_factory=list)
    machine_done: bool = False
    """The state machine has had its least number of shapes."""
    searches: int = 0
    """How many came before this one."""
    unchanged: bool = False
    """The last search was complete, and nothing has changed since."""

    def forget(self, names: Iterable[str]) -> None:
        listed = set(names)
        self.settled -= listed
        if numbers := set(map(word_number, listed)):
            steps = self.steps.items()
            self.steps = {k: s for k, s in steps if numbers.isdisjoint(unpacked(s.names))}
