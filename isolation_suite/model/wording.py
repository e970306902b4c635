"""How reports speak of one kind of finding, and of numbers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    headline: str
    """May hold {tests} and {culprit}; {s} and {es} make a verb agree with the tests."""
    state: str
    affected: str = "breaks"
    proof: str | None = None
    """What a proved state means, with {} for the change. None where the state was seen directly."""


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
