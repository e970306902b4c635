"""Follows up an outcome that does not repeat, through chance, forking or a rare bite."""

from __future__ import annotations

from dataclasses import replace

from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.alone import repeats_for
from isolation_suite.search.investigate.confirm import confirm, is_confirmed
from isolation_suite.search.investigate.shrink import Suspect, find_cause
from isolation_suite.search.lab import FRESH, QUICK
from isolation_suite.search.news import Listed, Plan, Section, Stream
from isolation_suite.search.tasks import each

_CLEAR_LEAD = 4


async def weigh(bench: Bench, suspect: Suspect) -> Stream:
    """For a test that is steady alone."""
    test, known = suspect.test, bench.known
    bench = bench.to(f"whether {test} turns by chance")

    async def turned(method: Method, count: int) -> int:
        runs = await each(lambda n: bench.runs.once(suspect.shape, method, n + 1), range(count))
        return sum(known.turned(run, test) for run in runs)

    size = effort.sample_size(bench.cost(suspect.shape))
    seen = await turned(QUICK, size)
    if seen in (0, size) and not (bench.runs.fresh or suspect.shape.workers):
        opposite = 0 if seen else effort.LEAST_SAMPLE
        if await turned(FRESH, effort.LEAST_SAMPLE) == opposite:
            yield replace(known.alone[test], fresh=True)
            return
    if seen >= 2:
        tries = repeats_for(1 - seen / size / 2)

        async def ever_turns(shape: RunShape) -> bool:
            for nth in range(1, tries + 1):
                if known.turned(await bench.runs.once(shape, nth=nth), test):
                    return True
            return False

        async def mostly_turns(shape: RunShape) -> bool:
            """A test that fails at random too would, sooner or later, turn in any shape."""
            lead = 0
            for nth in range(1, tries + 1):
                lead += 1 if known.turned(await bench.runs.once(shape, nth=nth), test) else -1
                if abs(lead) == _CLEAR_LEAD:
                    break
            return lead > 0

        for turns in [mostly_turns] * (seen == size) + [ever_turns]:
            cause = await find_cause(bench, suspect, turns)
            if cause:
                yield Plan([confirm(bench, cause, suspect, tries)])
                if is_confirmed(bench, cause, test):
                    return
    counts = f"its outcome changed in {seen} of {size} repeats of a run that showed it"
    if seen == size and not (bench.runs.fresh or suspect.shape.workers):
        yield replace(known.alone[test], fresh=True)  # Forks may have misled the shrinking.
    elif seen == size:
        yield Listed(Section.UNCHECKED, test, f"{counts}, but no cause was confirmed")
    else:
        yield Listed(Section.FLAKY, test, counts)
