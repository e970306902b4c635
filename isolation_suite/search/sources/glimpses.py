"""Shows the results of long runs while they are still going on."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench


async def iterate_glimpses(
    bench: Bench, requests: Sequence[tuple[RunShape, Method]], running: asyncio.Future[Any]
) -> AsyncIterator[Observation]:
    """Yield the results so far of each request, at growing intervals until `running` is done."""
    waited_seconds = 0.0
    while True:
        interval = max(effort.GLIMPSE_SECONDS, waited_seconds / 10)
        if (await asyncio.wait([running], timeout=interval))[0]:
            return
        waited_seconds += interval
        for shape, method in requests:
            if run := bench.runs.lab.glimpse(shape, method):
                yield run
