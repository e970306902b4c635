"""What each test depends on: the functions that it ran, and the files and variables it read."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from isolation_suite.model.events import (
    ANY_PROGRAM,
    MOST_TOUCHES,
    PORT,
    VARIABLE,
    packed,
    unpacked,
    word_number,
)
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import is_test
from isolation_suite.model.state import SERVER
from isolation_suite.search.progress import ANYTHING

EVERY_TEST = ""
"""The owner of what starting pytest needs, and of what a library reads once for all tests."""
_real = cache(os.path.realpath)


def need(path: str, function: str = "") -> int:
    """Stands for a function, or else for a whole file or a variable."""
    return word_number(f"{path}\0{function}")


@dataclass
class Needs:
    of: dict[str, bytes] = field(default_factory=dict)
    """By test or session fixture."""
    paths: set[str] = field(default_factory=set)
    """Of all those files."""

    def take(self, run: Observation) -> None:
        found: dict[str, set[int]] = defaultdict(set)
        meaning: dict[int, list[int]] = {}
        spawns = word_number(ANY_PROGRAM)
        for code in run.code:
            if spawns in unpacked(code.words):
                meaning[code.number] = [need(ANYTHING)]
            if code.path:
                self.paths.add(path := _real(code.path))
                outermost = code.name.partition(".<locals>")[0]
                meaning.setdefault(code.number, []).extend((need(path), need(path, outermost)))
        for ran in run.ran:
            own = found[ran.session_fixture or ran.test]
            for number in meaning.keys() & unpacked(ran.numbers):
                own.update(meaning[number])
        if EVERY_TEST in found:  # What the tools start there, such as git, is no test's doing.
            found[EVERY_TEST].discard(need(ANYTHING))
        warming = {leak.owner for leak in run.leaks if leak.warm_up and not leak.random}
        for touch in run.touches:
            if not touch.resource.startswith((PORT, SERVER)):
                shared = touch.owner in warming or not is_test(touch.owner)
                found[EVERY_TEST if shared else touch.owner].add(need(touch.resource))
                if not touch.resource.startswith(VARIABLE):
                    self.paths.add(touch.resource)
        for owner, count in Counter(touch.owner for touch in run.touches).items():
            if count >= MOST_TOUCHES:
                found[owner if is_test(owner) else EVERY_TEST].add(need(ANYTHING))
        for owner, numbers in found.items():
            self.add(owner, numbers)

    def add(self, owner: str, numbers: Iterable[int]) -> None:
        self.of[owner] = packed({*unpacked(self.of.get(owner, b"")), *numbers})

    def merge(self, other: Needs) -> None:
        self.paths |= other.paths
        for owner, numbers in other.of.items():
            self.add(owner, unpacked(numbers))

    def users(self, needs: Iterable[int]) -> set[str]:
        wanted = set(needs)
        return {owner for owner, own in self.of.items() if not wanted.isdisjoint(unpacked(own))}
