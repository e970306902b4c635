"""A whole search of click with `--jobs 2`, against `--jobs 1`."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import corpus, tool
from benchmarks.bench import Bench
from benchmarks.results import Compare, Row


def measure(bench: Bench) -> Iterator[Row]:
    for name in bench.suites or ["click"]:
        project = corpus.real(bench, name)
        two, one = (tool.whole_search(bench, project, "--jobs", jobs) for jobs in "21")
        # Some stages stop by the clock, so the two may not do the same work.
        note = f"{two.report.coverage.runs} runs against {one.report.coverage.runs}"
        yield Row(
            f"{name}, `--jobs 2`",
            two.seconds,
            one.seconds,
            "`--jobs 1`",
            Compare.SPEEDUP,
            "1.6x",
            note,
            sandbox=bench.sandbox,
        )
