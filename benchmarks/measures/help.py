"""`--help`, against pytest's."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import corpus, generated
from benchmarks.bench import Bench
from benchmarks.harness import (
    fresh,
    side_by_side,
)
from benchmarks.results import Row


def measure(bench: Bench) -> Iterator[Row]:
    project = generated.write(bench, "empty", {}, corpus.plain_python(bench))
    with fresh(project) as copy:
        top, fuzz, theirs = side_by_side(
            copy,
            bench.repeats,
            [bench.tool, "--help"],
            [bench.tool, "fuzz", "--help"],
            project.pytest("--help"),
        )
    for case, seconds in (("`--help`", top), ("`fuzz --help`", fuzz)):
        yield Row(case, seconds, theirs, "`pytest --help`", target="150 ms")
