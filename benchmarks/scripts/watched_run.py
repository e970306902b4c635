"""Prints the seconds of a whole run of the project in this folder: watched, then unwatched."""

from __future__ import annotations

import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import in_turns
from isolation_suite.model.finding import Project
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.runner.runner import Runner


def _seconds(runner: Runner, method: Method) -> float:
    start = time.perf_counter()
    run = runner.run(RunShape(), method)
    if not run.finished or not run.results:
        raise SystemExit(f"the run did not finish:\n{run.output}")
    return time.perf_counter() - start


def main(python: str, sandbox: str, repeats: str) -> None:
    project = Project(str(Path.cwd()), python)
    unwatched = Method(fresh=True)
    methods = (replace(unwatched, watch_tests=True), unwatched)
    with closing(Runner(project, jobs=1, timeout=120, hash_seed=1, sandbox=sandbox)) as runner:
        print(*in_turns(int(repeats), *(partial(_seconds, runner, m) for m in methods)))


if __name__ == "__main__":
    main(*sys.argv[1:])
