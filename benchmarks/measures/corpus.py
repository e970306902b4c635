"""Time until every known test of a real suite is in a finding, against shuffle and bisect."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

from benchmarks import corpus, tool
from benchmarks.baseline import shuffle_and_bisect
from benchmarks.bench import Bench
from benchmarks.results import Compare, Row


def measure(bench: Bench) -> Iterator[Row]:
    row = partial(Row, against="shuffle and bisect", compare=Compare.SPEEDUP, sandbox=bench.sandbox)
    polluted = [name for name, suite in corpus.SUITES.items() if suite.known]
    ours, theirs = [], []
    for name in bench.chosen(polluted):
        project = corpus.real(bench, name)
        seconds, cost = tool.seconds_to_find(bench, project), shuffle_and_bisect(bench, project)
        ours.append(seconds)
        theirs.append(cost.seconds)
        yield row(name, seconds, cost.seconds, note=cost.note)
    if len(ours) == len(polluted):
        yield row("geometric mean", geometric_mean(ours), geometric_mean(theirs))
