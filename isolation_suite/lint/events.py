"""What test source does, as far as the rules care."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from isolation_suite.lint.values import ANY_KEY, Cover, Dotted, Function, Value


@dataclass(frozen=True, order=True)
class Place:
    file: Path
    line: int
    offset: int
    """In UTF-8 bytes, as `ast` counts."""
    last_line: int


@dataclass(frozen=True)
class Assignment:
    """Part of a declared configuration is given a value, deleted or changed in place."""

    place: Place
    target: Dotted
    value: Value
    cover: Cover
    function: Function | None
    patch: bool = False
    """A patcher will undo it."""
    undone_by_assigning: bool = False

    @property
    def is_named(self) -> bool:
        return _covered(self.target, self.cover, self.function, set())


@dataclass(frozen=True)
class FileUse:
    place: Place
    path: str
    """Real, absolute and protected."""
    writes: bool
    unit: object
    """The test, class or module whose uses belong together."""


@dataclass
class Events:
    assignments: list[Assignment] = field(default_factory=list)
    file_uses: list[FileUse] = field(default_factory=list)
    named: set[Dotted] = field(default_factory=set)


def _covered(target: Dotted, cover: Cover, function: Function | None, seen: set[Function]) -> bool:
    for name in cover.named:
        shared = zip(name, target, strict=False)
        reaches = len(name) <= len(target) or target[-1] == ANY_KEY
        if reaches and all(a == b or ANY_KEY in (a, b) for a, b in shared):
            return True
    if function is None or function in seen or not function.callers:
        return False
    return all(_covered(target, c, caller, seen | {function}) for caller, c in function.callers)
