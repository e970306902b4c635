"""The same against the real pytest-randomly and detect-test-pollution."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import corpus, rivals, tool
from benchmarks.baseline import shuffle_and_bisect
from benchmarks.bench import Bench
from benchmarks.results import Compare, Row, amount

# detect-test-pollution can only explain a victim of one culprit.
_SUITES = ("pysyncdroid", "six", "zanna")


def measure(bench: Bench) -> Iterator[Row]:
    for name in bench.chosen(_SUITES):
        project = corpus.real(bench, name)
        cost = rivals.randomly_then_detect(bench, project)
        baseline = shuffle_and_bisect(bench, project)
        yield Row(
            name,
            tool.seconds_to_find(bench, project),
            cost.seconds,
            "pytest-randomly and detect-test-pollution",
            Compare.SPEEDUP,
            note=f"{cost.note}; shuffle and bisect takes {amount(baseline.seconds, 's')}",
            sandbox=bench.sandbox,
        )
