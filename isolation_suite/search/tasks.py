"""Awaits several things at once. The lab, not their number, limits how many runs go together."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


async def each(task: Callable[[Item], Awaitable[Answer]], items: Iterable[Item]) -> list[Answer]:
    """The answers in the items' order."""
    listed = list(items)
    if len(listed) == 1:
        return [await task(listed[0])]
    return await asyncio.gather(*map(task, listed))


def in_background(work: Awaitable[Answer]) -> asyncio.Future[Answer]:
    """If nobody comes to await it, as when the search stops, its failure is not logged."""
    going = asyncio.ensure_future(work)
    going.add_done_callback(lambda done: done.cancelled() or done.exception())
    return going


async def those(holds: Callable[[Item], Awaitable[object]], items: Iterable[Item]) -> list[Item]:
    listed = list(items)
    return [item for item, yes in zip(listed, await each(holds, listed), strict=True) if yes]


async def first(
    holds: Callable[[Item], Awaitable[object]], items: Iterable[Item], at_once: int = 1
) -> Item | None:
    listed = list(items)
    for start in range(0, len(listed), at_once):
        if found := await those(holds, listed[start : start + at_once]):
            return found[0]
    return None


def halves(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    middle = len(items) // 2
    return filter(None, (items[:middle], items[middle:]))
