"""Prints the seconds of a run of each given file of the project in this folder."""

from __future__ import annotations

import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.harness import in_turns
from isolation_suite.model.finding import Project
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.runner.runner import Runner


def _seconds(runner: Runner, file: str, method: Method) -> float:
    start = time.perf_counter()
    run = runner.run(RunShape((file,)), method)
    if not run.results or any(map(run.failed, run.results)):
        raise SystemExit(f"the run failed:\n{run.output}")
    return time.perf_counter() - start


def main(sandbox: str, repeats: str, watched: str, *files: str) -> None:
    project, method = Project(str(Path.cwd()), sys.executable), Method(watch_tests=bool(watched))
    with closing(Runner(project, jobs=1, timeout=120, hash_seed=1, sandbox=sandbox)) as runner:
        # One file after the other, or a server's start would fall into the other file's runs.
        print(*(in_turns(int(repeats), partial(_seconds, runner, f, method))[0] for f in files))


if __name__ == "__main__":
    main(*sys.argv[1:])
