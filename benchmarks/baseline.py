"""Shuffle the suite, then bisect each test that turns: the usual way to find culprits.

It gets help that no user has. It knows which tests to wait for and stops at the last, its files
are reset for free, and it tries earlier culprits before it bisects.
"""

from __future__ import annotations

import json
import os
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Cost
from benchmarks.harness import SCRIPTS, Project, fresh
from isolation_suite.model.shape import files_of

MOST_SHUFFLES = 100


class Launches:
    """Runs plain pytest on fresh files, and adds up the time."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.seconds = 0.0
        self.count = 0

    def run(
        self, *args: str, order: list[str] | None = None, libraries: Sequence[Path] = ()
    ) -> dict[str, bool]:
        """Whether each test passed, in run order."""
        with fresh(self.project) as copy:
            (copy.scratch / "order.json").write_text(json.dumps(order))
            path = os.pathsep.join(map(str, (SCRIPTS, *libraries)))
            env = {"PYTHONPATH": path, "OUTCOME_FOLDER": str(copy.scratch)}
            ran = copy.run(self.project.pytest("-p", "outcome_recorder", *args), env)
            self.seconds += ran.seconds
            self.count += 1
            return dict(json.loads((copy.scratch / "outcomes.json").read_text() or "{}"))

    def passes(self, test: str, after: Sequence[str] = ()) -> bool | None:
        order = [*after, test]
        return self.run(*files_of(order), order=order).get(test)

    def turns(self, test: str, alone: bool | None, after: Sequence[str]) -> bool:
        return self.passes(test, after) not in (alone, None)


def shuffle_and_bisect(bench: Bench, project: Project) -> Cost:
    return bench.baseline(f"shuffle-{project.name}", partial(_search, project, bench.seed))


def _search(project: Project, seed: int) -> Cost:
    launches, chance = Launches(project), random.Random(seed)
    default = launches.run()
    waiting, shuffles = set(project.known), 0
    causes: list[list[str]] = []
    while waiting and shuffles < MOST_SHUFFLES:
        shuffles += 1
        shuffled = launches.run(order=chance.sample(list(default), len(default)))
        for test in sorted(t for t in waiting if shuffled.get(t, default[t]) != default[t]):
            waiting.remove(test)
            alone = launches.passes(test)
            turns = partial(launches.turns, test, alone)
            if not any(map(turns, reversed(causes))):
                order = list(shuffled if default[test] == alone else default)
                causes.append(_fewest(order[: order.index(test)], turns))
    missed = f", gave up on {len(waiting)} tests" if waiting else ""
    return Cost(launches.seconds, f"{launches.count} launches{missed}")


def _fewest(tests: list[str], turns: Callable[[list[str]], bool]) -> list[str]:
    suspects = tests
    while half := len(suspects) // 2:
        suspects = suspects[:half] if turns(suspects[:half]) else suspects[half:]
    if turns(suspects):
        return suspects
    # Bisection loses a cause with several culprits, so fall back on delta debugging.
    size = len(tests)
    while size := size // 2:
        at = 0
        while at < len(tests):
            if turns(shorter := tests[:at] + tests[at + size :]):
                tests = shorter
            else:
                at += size
    return tests
