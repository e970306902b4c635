"""A whole search of ten times the tests: its time, and the memory of the tool's own process."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import generated, tool
from benchmarks.bench import Bench
from benchmarks.results import Row, amount


def measure(bench: Bench) -> Iterator[Row]:
    # A slow import would cost both the same, and flatter the ratio.
    small, large = (
        tool.whole_search(bench, generated.planted(bench, tests, import_seconds=0))
        for tests in (bench.tests, 10 * bench.tests)
    )
    case, against = f"{10 * bench.tests:,} tests", f"{bench.tests:,} tests"
    yield Row(
        case, large.seconds, small.seconds, against, target="at most 12x", sandbox=bench.sandbox
    )
    yield Row(
        f"{case}, peak RSS",
        large.peak_megabytes,
        target="under 300 MB",
        note=f"{amount(small.peak_megabytes, 'MB')} for {against}",
        unit="MB",
        sandbox=bench.sandbox,
    )
