"""Shrinks a sequence to the few elements that matter."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from isolation_suite.search.tasks import first, halves

Step = TypeVar("Step")
Shows = Callable[[Sequence[Step]], Awaitable[object]]


async def reduce(steps: Sequence[Step], shows: Shows[Step]) -> list[Step]:
    """A subsequence that still shows, from which no one step can be left out.

    `steps` must show and the empty sequence must not. One culprit among n costs 2 log n questions,
    asked in pairs, on ever shorter sequences; k culprits cost k log n more.
    """
    while len(steps) > 1:
        half = await first(shows, reversed([*halves(steps)]), at_once=2)
        if half is None:
            return await _drop_each(await _find_each(steps, shows), shows)
        steps = half
    return list(steps)


async def weaken(
    steps: Sequence[Step], weaker: Callable[[Step], Step], shows: Shows[Step]
) -> list[Step]:
    """Replaces each step by its weaker form, such as a test by its file, where that still shows."""
    kept = list(steps)
    for index, step in enumerate(steps):
        tried = [*kept[:index], weaker(step), *kept[index + 1 :]]
        if tried != kept and await shows(tried):
            kept = tried
    return kept


async def _find_each(steps: Sequence[Step], shows: Shows[Step]) -> list[Step]:
    """Cuts from the front, because that never exposes a step which a later one had cleaned up."""
    needed: list[Step] = []
    while steps and not (needed and await shows(needed)):
        showing, too_short = 0, len(steps)
        while too_short - showing > 1:
            cut = (showing + too_short) // 2
            if await shows([*needed, *steps[cut:]]):
                showing = cut
            else:
                too_short = cut
        needed.append(steps[showing])
        steps = steps[showing + 1 :]
    return needed


async def _drop_each(steps: list[Step], shows: Shows[Step]) -> list[Step]:
    while len(steps) > 1:
        fewer = await first(shows, (steps[:i] + steps[i + 1 :] for i in range(len(steps))), 2)
        if fewer is None:
            break
        steps = list(fewer)
    return steps
