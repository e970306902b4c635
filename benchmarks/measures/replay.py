"""`replay` of five findings in a small and a large suite, against their plain commands."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import generated, tool
from benchmarks.bench import Bench
from benchmarks.harness import (
    fresh,
)
from benchmarks.results import Row
from isolation_suite.report.store import write_report

_SMALL = 40


def measure(bench: Bench) -> Iterator[Row]:
    for tests in sorted({_SMALL, bench.tests}):
        project = generated.planted(bench, tests, import_seconds=0)
        report = tool.whole_search(bench, project, "--rounds", "0").report
        commands = [c for f in report.findings for c in (f.reproduce, f.control) if c]
        with fresh(project) as copy:
            write_report(report, tool.report_path(copy))
            ran = copy.run(tool.command(bench, copy, "replay", tool.report_path(copy))).expect(1)
            plain = sum(copy.run(project.pytest(*c.args)).expect(0, 1).seconds for c in commands)
        yield Row(
            f"{len(report.findings)} findings, {tests:,} tests",
            ran.seconds,
            plain,
            "each failing and passing command in plain pytest",
            sandbox=bench.sandbox,
        )
