"""`report` in each format on 5 and 500 findings, against only loading the JSON."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import generated, tool
from benchmarks.bench import Bench
from benchmarks.harness import (
    Words,
    fresh,
    side_by_side,
)
from benchmarks.results import Compare, Row
from isolation_suite.report.render import OUTPUTS
from isolation_suite.report.store import write_report

_LOAD = "import json, sys; json.load(open(sys.argv[1]))"


def measure(bench: Bench) -> Iterator[Row]:
    project = generated.planted(bench, 40, import_seconds=0)
    report = tool.whole_search(bench, project, "--rounds", "0").report
    real = report.findings
    with fresh(project) as copy:
        path = tool.report_path(copy)
        renders: list[Words] = [[bench.tool, "report", path, "--format", name] for name in OUTPUTS]
        for size in (5, 500):
            findings = tuple(replace(real[n % len(real)], id=f"{n:08x}") for n in range(size))
            write_report(replace(report, findings=findings), path)
            loading, *times = side_by_side(
                copy, bench.repeats, [sys.executable, "-c", _LOAD, path], *renders
            )
            for name, seconds in zip(OUTPUTS, times, strict=True):
                yield Row(
                    f"{name}, {size} findings", seconds, loading, "`json.load`", Compare.EXTRA
                )
