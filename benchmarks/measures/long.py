"""A generated suite that takes minutes: its whole search, and the slowest of four shards."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks import generated, tool
from benchmarks.bench import Bench
from benchmarks.harness import Unmeasured, plain_seconds
from benchmarks.results import Compare, Row

_SHARDS = 4


def measure(bench: Bench) -> Iterator[Row]:
    project = generated.planted(bench, 5 * bench.tests, 0, bench.seconds)
    case = f"{5 * bench.tests:,} tests in {bench.seconds:g} s"
    row = partial(Row, sandbox=bench.sandbox)
    plain, whole = plain_seconds(project), tool.whole_search(bench, project)
    yield row(case, whole.seconds, plain, "plain pytest", note=f"{whole.report.coverage.runs} runs")
    yield row(f"{case}, first finding", whole.first_finding or whole.seconds, plain, "plain pytest")
    numbers = range(1, _SHARDS + 1)
    shards = [tool.whole_search(bench, project, "--shard", f"{n}/{_SHARDS}") for n in numbers]
    found = (finding.affected for shard in shards for finding in shard.report.findings)
    if missing := project.known.difference(*found):
        raise Unmeasured(f"the shards missed {sorted(missing)}")
    note = ", ".join(f"{shard.seconds:.0f} s" for shard in shards)
    slowest = max(shard.seconds for shard in shards)
    yield row(
        f"{case}, slowest shard", slowest, whole.seconds, "one search", Compare.SPEEDUP, note=note
    )
