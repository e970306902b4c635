"""Estimates how long a search will take, and whether the budget can be enough."""

from __future__ import annotations

from math import ceil

from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape
from isolation_suite.project.options import DEFAULT_BUDGET_PLAIN_RUNS
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.loop import VERDICTS

_LEAST_SHARE, _LEAST_TESTS = 0.1, 50
"""A run says something of the whole once it has had this share of the budget, and so many tests or
half of all: the first ones may be the slowest."""
_MOST_SHARDS = 64
_SLEEPERS_PER_CORE = 6
_RUNS_OF_A_VERDICT = 30
_WHOLE_RUNS_OF_A_SOURCE = 2


def estimate_remaining_ratio(bench: Bench) -> float:
    """Return the work that is left divided by the work that is done. Safe in any thread."""
    ledger, whole_run_units = bench.ledger, bench.cost(RunShape())
    verdict_count = min(ledger.planned[VERDICTS] - ledger.done[VERDICTS], _RUNS_OF_A_VERDICT)
    units: float = verdict_count * _RUNS_OF_A_VERDICT * effort.FORK_UNITS
    for source in list(ledger.planned):
        if source != VERDICTS and not ledger.finished(source):
            # A source that has not planned yet is taken to need a few whole runs.
            units += max(ledger.units_left[source], _WHOLE_RUNS_OF_A_SOURCE * whole_run_units)
    return units / max(bench.runs.book.units, whole_run_units)


def extend_default_budget(bench: Bench, run: Observation) -> None:
    """Scale the default budget to a run of the whole suite, which may still be going on."""
    if bench.options.has_default_budget:
        test_seconds = sum(r.seconds for r in run.results.values() if not r.outcome.fatal)
        plain_run_seconds = bench.runs.lab.start_seconds + test_seconds
        bench.runs.lab.extend_budget(DEFAULT_BUDGET_PLAIN_RUNS * plain_run_seconds)


def too_long(bench: Bench, run: Observation) -> str | None:
    """The advice, if even the cheapest of complete searches would outlast the budget."""
    options, tests, results = bench.options, bench.suite.tests, list(run.results.values())
    ended = [result for result in results if not result.outcome.fatal]
    busy = sorted(r.seconds - r.asleep + r.asleep / _SLEEPERS_PER_CORE for r in ended)
    few = min(_LEAST_TESTS, len(tests) / 2)
    early = sum(busy) < _LEAST_SHARE * options.budget or len(busy) < few
    is_partial = bench.known.progress.searches or bench.focus is not None
    if early or is_partial or options.has_default_budget or len(busy) < 2:
        return None
    # The slowest so far has probably set up a fixture for all the others.
    whole = busy[-1] + sum(busy[:-1]) * (len(tests) - 1) / (len(busy) - 1)

    def seconds(runs: float, shards: int) -> float:
        divided = (runs - effort.RUNS_OF_EVERY_SHARD) / shards
        return whole * max(1, (effort.RUNS_OF_EVERY_SHARD + divided) / options.jobs)

    if seconds(effort.LEAST_WHOLE_RUNS, options.shard.count) <= options.budget:
        return None
    budget = 60 * ceil(seconds(effort.USUAL_WHOLE_RUNS, options.shard.count) / 60)
    counts = range(options.shard.count + 1, _MOST_SHARDS)
    shards = next((n for n in counts if seconds(effort.USUAL_WHOLE_RUNS, n) <= options.budget), 0)
    return (
        f"A budget of {options.budget:g} s cannot be enough, as one run of this suite takes about "
        f"{whole:.0f} s. Give --budget {budget}{f' or use {shards} shards' if shards else ''}."
    )
