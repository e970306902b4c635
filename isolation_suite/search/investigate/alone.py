"""Learns how a test does on its own: the outcome that all its others are compared with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, log

from isolation_suite.model.events import Outcome
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape
from isolation_suite.project.discovery import last_line
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.shrink import Turns
from isolation_suite.search.lab import FRESH, QUICK
from isolation_suite.search.news import Alone, Listed, Section, Stream
from isolation_suite.search.tasks import each

_FRESH_SAMPLE = 6
_HOPELESS_RATE = 0.7


async def run_alone(bench: Bench, test: str) -> Stream:
    if test in bench.known.alone:
        return
    run = await bench.to(f"how {test} does alone").runs.once(RunShape.of(test))
    outcome, failed = run.outcome(test), run.failed(test)
    if failed is None:
        yield Listed(
            Section.UNCHECKED, test, "pytest does not collect it when given its file alone"
        )
    elif outcome is Outcome.HUNG:
        yield Listed(
            Section.UNCHECKED, test, "it hangs, or is slow: allow it longer with --timeout"
        )
    elif outcome is Outcome.RETRIED:
        yield Listed(Section.FLAKY, test, "alone, it passed only when it was retried")
    yield Alone(
        test,
        bool(failed),
        last_line(run.failure(test)) if failed else "",
        fatal=bool(outcome and outcome.fatal),
        closed=failed is None or (failed and test in run.excused),
        servers=tuple(run.servers),
    )


async def sample_alone(bench: Bench, test: str) -> Stream:
    """New sessions catch what is drawn on import, and new hash seeds what depends on those."""
    runs, shape, known = bench.to(f"whether {test} is flaky").runs, RunShape.of(test), bench.known
    alone, options = known.alone[test], bench.options
    seeded = [replace(shape, hash_seed=options.hash_seed(1 + n)) for n in range(_FRESH_SAMPLE)]
    samples = (
        (QUICK, [shape] * effort.SAMPLE),
        (FRESH, [shape] * _FRESH_SAMPLE),
        (FRESH, seeded if options.pinned_hash_seed is None else []),
    )
    for method, shapes in samples:
        sample = await each(
            lambda job, method=method: runs.once(job[1], method, job[0]),  # type: ignore[misc]
            enumerate(shapes),
        )
        failures, fresh = _failures(sample, test), alone.fresh or method is FRESH
        if failures == len(sample) * alone.failed:
            continue
        odd = next(run.shape for run in sample if bool(run.failed(test)) != alone.failed)
        if shapes is seeded and await _always_turns(bench, odd, test):
            yield Listed(Section.FLAKY, test, "its outcome differs from one hash seed to the next")
            yield replace(alone, closed=True)
        elif failures in (0, len(sample)):
            failure = last_line(sample[0].failure(test))
            yield replace(alone, failed=bool(failures), failure=failure, fresh=fresh)
        else:
            rate = (failures + 1) / (len(sample) + 2)
            yield Listed(Section.FLAKY, test, f"it failed {failures} of {len(sample)} runs alone")
            yield Alone(test, False, failure_rate=rate, fresh=fresh, closed=rate > _HOPELESS_RATE)
        return


def repeats_for(rate: float) -> int:
    """How often something of this rate must happen in a row to be no chance."""
    return ceil(log(effort.MISS) / log(rate)) if rate else 1


def turning(bench: Bench, test: str, least: int = 1) -> Turns:
    """Asks whether a shape turns the test every time. A flaky test has to show that more often."""
    repeats = max(least, repeats_for(bench.known.alone[test].failure_rate))

    async def turns(shape: RunShape) -> bool:
        for nth in range(repeats):
            if not bench.known.turned(await bench.runs.once(shape, nth=nth), test):
                return False
        return True

    return turns


async def _always_turns(bench: Bench, shape: RunShape, test: str) -> bool:
    runs = await each(lambda _: bench.runs.again(shape, FRESH), range(effort.LEAST_SAMPLE))
    return all(bench.known.turned(run, test) for run in runs)


def _failures(runs: Sequence[Observation], test: str) -> int:
    return sum(bool(run.failed(test)) for run in runs)
