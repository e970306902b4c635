"""Time to find five planted causes behind a slow import, against shuffle and bisect."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import generated, tool
from benchmarks.baseline import shuffle_and_bisect
from benchmarks.bench import Bench
from benchmarks.results import Compare, Row


def measure(bench: Bench) -> Iterator[Row]:
    project = generated.planted(bench, bench.tests, bench.import_seconds)
    seconds, cost = tool.seconds_to_find(bench, project), shuffle_and_bisect(bench, project)
    yield Row(
        f"{bench.tests:,} tests, {bench.import_seconds:g} s import",
        seconds,
        cost.seconds,
        "shuffle and bisect",
        Compare.SPEEDUP,
        "20x",
        f"{cost.note}; the import is half computing and half sleeping",
        sandbox=bench.sandbox,
    )
