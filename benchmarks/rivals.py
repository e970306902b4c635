"""The real pytest-randomly and detect-test-pollution, used as their READMEs describe."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from functools import partial

from benchmarks import corpus
from benchmarks.baseline import MOST_SHUFFLES, Launches
from benchmarks.bench import Bench, Cost
from benchmarks.harness import Project, Unmeasured, fresh

_RANDOMLY = "pytest-randomly==5.1.0"
_DETECT = "detect-test-pollution==1.2.0"
_DETECT_MAIN = "from detect_test_pollution import main; raise SystemExit(main())"


def detect(bench: Bench, project: Project, victim: str, order: Sequence[str]) -> tuple[str, float]:
    """The culprit that detect-test-pollution names, and the seconds that it takes."""
    library = corpus.library(bench, _DETECT)
    env = {"PYTHONPATH": str(library), "PYTEST_ADDOPTS": shlex.join(project.pytest_args)}
    with fresh(project) as copy:
        ids = copy.scratch / "ids.txt"
        ids.write_text("".join(f"{test}\n" for test in order[: order.index(victim) + 1]))
        args = ["--failing-test", victim, "--testids-file", str(ids)]
        ran = copy.run([project.python, "-c", _DETECT_MAIN, *args], env)
    named = re.search("the polluting test is: (.+)", ran.output)
    if not named:
        raise Unmeasured(f"detect-test-pollution named nobody:\n{ran.output[-2000:]}")
    return named[1], ran.seconds


def randomly_then_detect(bench: Bench, project: Project) -> Cost:
    return bench.baseline(f"rivals-{project.name}", partial(_search, bench, project))


def _search(bench: Bench, project: Project) -> Cost:
    """Like the baseline, it stops at the last known victim and tries earlier culprits first."""
    randomly = corpus.library(bench, _RANDOMLY)
    launches, waiting = Launches(project), set(project.known)
    bisections: dict[str, float] = {}
    for shuffle in range(MOST_SHUFFLES):
        seed = bench.seed * MOST_SHUFFLES + shuffle
        passed = launches.run(f"--randomly-seed={seed}", libraries=[randomly])
        for victim in sorted(test for test in waiting if passed.get(test) is False):
            waiting.remove(victim)
            if not any(launches.turns(victim, True, [culprit]) for culprit in bisections):
                culprit, seconds = detect(bench, project, victim, list(passed))
                bisections[culprit] = seconds
        if not waiting:
            note = f"shuffles: {shuffle + 1}, bisections: {len(bisections)}"
            return Cost(launches.seconds + sum(bisections.values()), note)
    raise Unmeasured(f"{MOST_SHUFFLES} shuffles of {project.name} never broke {sorted(waiting)}")
