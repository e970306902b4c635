"""Orders of folders, files and tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from hashlib import blake2b

from hypothesis import strategies as st

from isolation_suite.model.shape import file_of, folder_of

KEYS = st.integers(0, 2**32)


class Level(Enum):
    """What moves as one block."""

    FOLDERS = "folders"
    FILES = "files"
    TESTS = "tests"

    def block_of(self, test: str) -> str:
        if self is Level.FOLDERS:
            return folder_of(test)
        return file_of(test) if self is Level.FILES else test


@dataclass(frozen=True)
class Ordering:
    level: Level
    key: int
    """0 reverses the blocks; any other key shuffles them."""

    def apply(self, tests: Sequence[str]) -> tuple[str, ...]:
        blocks: dict[str, list[str]] = {}
        for test in tests:
            blocks.setdefault(self.level.block_of(test), []).append(test)
        names = sorted(blocks, key=lambda b: scatter(self.key, b)) if self.key else reversed(blocks)
        return tuple(test for name in names for test in blocks[name])


def orderings() -> st.SearchStrategy[Ordering]:
    """Shrinks towards the folders in reverse."""
    return st.builds(Ordering, st.sampled_from(Level), KEYS)


@dataclass(frozen=True)
class Rotation:
    """Starts part of the way through, and wraps around.

    A cleaner between a culprit and its victim hides the pair in the default order and its reverse.
    One of the two shows it when it is cut anywhere between them.
    """

    backwards: bool
    key: int

    def apply(self, tests: Sequence[str]) -> tuple[str, ...]:
        order = tests[::-1] if self.backwards else tests
        cut = min(range(len(order)), key=lambda n: scatter(self.key, order[n]), default=0)
        return (*order[cut:], *order[:cut])


def rotations() -> st.SearchStrategy[Rotation]:
    return st.builds(Rotation, st.booleans(), KEYS)


def scatter(key: int, name: str) -> int:
    """A random-looking number that depends on nothing but its arguments."""
    return int.from_bytes(blake2b(ascii((key, name)).encode(), digest_size=8).digest())
