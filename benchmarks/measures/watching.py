"""What watching state around each test adds to a run of marshmallow."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.harness import (
    SCRIPTS,
    fresh,
    plain_seconds,
)
from benchmarks.results import Compare, Row, amount


def measure(bench: Bench) -> Iterator[Row]:
    for name in bench.suites or ["marshmallow"]:
        project = corpus.real(bench, name)
        script = [sys.executable, "-P", "-m", "benchmarks.scripts.watched_run"]
        with fresh(project) as copy:
            ran = copy.run(
                [*script, project.python, bench.sandbox, str(bench.repeats)],
                {"PYTHONPATH": str(SCRIPTS.parents[1])},
            ).expect(0)
        watched, unwatched = map(float, ran.output.split()[-2:])
        note = f"plain pytest takes {amount(plain_seconds(project), 's')}"
        yield Row(
            name,
            watched,
            unwatched,
            "the same run unwatched",
            Compare.PERCENT,
            "at most +25%",
            note,
            sandbox=bench.sandbox,
        )
