"""Profiles what starting pytest and importing the test files use and leave."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import replace

from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape
from isolation_suite.project.discovery import NOTHING, WHOLE_LISTING
from isolation_suite.search.bench import Bench
from isolation_suite.search.news import Plan, StartedUp, Stream
from isolation_suite.search.sources.first_orders import wait_for_first_runs
from isolation_suite.search.sources.import_leaks import FORWARDS, import_only


async def profile_start_up(bench: Bench) -> Stream:
    yield wait_for_first_runs(bench)
    files = bench.suite.files
    cost = bench.cost(NOTHING, WHOLE_LISTING) + bench.cost(RunShape(files, ())) + len(files)
    yield Plan([_record_start_up(bench), import_only(bench, FORWARDS, files)], cost)


def list_tests_traced(bench: Bench) -> Awaitable[Observation]:
    """Collect the suite in a new session with another hash seed, and record the code that runs."""
    shape = replace(NOTHING, hash_seed=bench.options.hash_seed(1))
    return bench.runs.once(shape, replace(WHOLE_LISTING, start_up=True))


async def _record_start_up(bench: Bench) -> Stream:
    run = await list_tests_traced(bench)
    if run.finished:
        yield StartedUp(run)
