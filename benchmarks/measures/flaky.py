"""How often a test that fails at random is blamed on another, over many seeded searches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks import corpus, generated, tool
from benchmarks.bench import Bench
from benchmarks.harness import (
    warm,
)
from benchmarks.results import Row
from isolation_suite.model.finding import Report
from isolation_suite.project.options import cores

_PERCENTS = (10, 30, 50)
_LEAKER = """
import os

def test_leaks_harmlessly():
    os.environ["APP_GREETING"] = "hello"
"""
# The system's randomness, so that neither a seed nor a fork can make the outcome repeat.
_COIN = """
def test_fails_{0}_percent():
    assert int.from_bytes(os.urandom(4)) % 100 >= {0}
"""


def measure(bench: Bench) -> Iterator[Row]:
    source = _LEAKER + "".join(map(_COIN.format, _PERCENTS))
    project = generated.write(bench, "flaky", {"test_coins.py": source}, corpus.plain_python(bench))
    warm(project)

    def search(seed: int) -> Report:
        options = ("--rounds", "0", "--jobs", "1")
        return tool.whole_search(replace(bench, seed=seed), project, *options).report

    # Nothing is timed here, so searches may share the machine.
    with ThreadPoolExecutor(cores()) as pool:
        reports = list(pool.map(search, range(bench.seed, bench.seed + bench.searches)))
    blamed = Counter(t for r in reports for t in {t for f in r.findings for t in f.affected})
    flaky = Counter(aside.name for report in reports for aside in report.flaky)
    failing = Counter(aside.name for report in reports for aside in report.always_failing)
    for percent in _PERCENTS:
        test = f"test_coins.py::test_fails_{percent}_percent"
        note = (
            f"of {len(reports)} searches, {flaky[test]} list it as flaky "
            f"and {failing[test]} as always failing"
        )
        yield Row(
            f"fails {percent}% of the time",
            blamed[test],
            target="0",
            note=note,
            unit="findings",
            sandbox=bench.sandbox,
        )
