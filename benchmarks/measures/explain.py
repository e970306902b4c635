"""`explain` of one victim in the planted suite, against detect-test-pollution."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import generated, rivals, tool
from benchmarks.baseline import Launches
from benchmarks.bench import Bench, Cost
from benchmarks.harness import (
    Unmeasured,
    fresh,
)
from benchmarks.results import Compare, Row
from isolation_suite.report.store import read_report


def measure(bench: Bench) -> Iterator[Row]:
    project = generated.planted(bench, bench.tests, bench.import_seconds)
    culprit, victim = generated.one_cause(bench.tests)
    # Both are given the same failing run: the whole suite, with the victim last.
    order = sorted(Launches(project).run(), key=lambda test: test == victim)

    def detect() -> Cost:
        named, seconds = rivals.detect(bench, project, victim, order)
        if named != culprit:
            raise Unmeasured(f"detect-test-pollution blamed {named}")
        return Cost(seconds, "both are given the failing order")

    with fresh(project) as copy:
        log = copy.scratch / "order.txt"
        log.write_text("\n".join(order))
        ran = copy.run(
            tool.search_command(bench, copy, "explain", victim, "--order", str(log))
        ).expect(1)
        if (culprit,) not in (f.culprits for f in read_report(tool.report_path(copy)).findings):
            raise Unmeasured(f"explain did not blame {culprit}:\n{ran.output}")
    cost = bench.baseline(f"detect-{project.name}", detect)
    yield Row(
        f"{bench.tests:,} tests, {bench.import_seconds:g} s import",
        ran.seconds,
        cost.seconds,
        "detect-test-pollution",
        Compare.SPEEDUP,
        "3x",
        cost.note,
        sandbox=bench.sandbox,
    )
