"""Collects the suite, or says why it will not start."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

from isolation_suite.errors import UsageError
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import RunShape, file_of
from isolation_suite.project.options import Options
from isolation_suite.project.suite import Suite
from isolation_suite.project.unstable_ids import find_unstable_functions
from isolation_suite.runner.preload import read_heading
from isolation_suite.runner.runner import Runner

LISTING = Method(items=True)
WHOLE_LISTING = Method(items=True, fresh=True, finish=True)
NOTHING = RunShape(order=())
_INTERPRETER_SECONDS = 0.15
SLOW_START_SECONDS = 0.8
_MOST_GUESSED_FILES = 50


@dataclass(frozen=True)
class Discovery:
    suite: Suite
    unchecked: Mapping[str, str]
    """The files that cannot be searched, and why."""
    skipped: Mapping[str, str]
    seconds: float
    """About how long pytest takes to start and collect."""


def discover(runner: Runner, options: Options) -> Discovery:
    threads = ThreadPoolExecutor(2 + options.jobs)
    try:
        return _discover(runner, options, threads)
    finally:
        threads.shutdown(wait=False)  # Shared imports may still be warming up.


def _discover(runner: Runner, options: Options, threads: ThreadPoolExecutor) -> Discovery:
    if options.jobs > 1:
        runner.expect_commands()
    broken: dict[str, str] = {}
    fatal: dict[str, Observation] = {}
    start_time = time.time()
    while True:
        start = time.monotonic()
        first = runner.run(NOTHING, LISTING) if fatal else _first_listing(runner, options, threads)
        seconds = _INTERPRETER_SECONDS + time.monotonic() - start
        broken |= first.broken
        file = first.files[-1] if first.files else None
        if first.finished or file is None or file not in first.broken or file in fatal:
            break
        fatal[file] = first
        runner.leave_out(file)
    if not first.setup or not first.finished:
        hung = " in time (allow it longer with --timeout)" if first.status is None else ""
        raise _will_not_start(f"pytest could not collect the suite{hung}", first, broken)
    runner.learn(first.setup, first.files)
    items = list(first.items)
    if unstable := find_unstable_functions(runner, [item.test for item in items], start_time):
        runner.unstable = unstable
        items = list(runner.run(NOTHING, LISTING).items)
    # A file that was imported first has been tried on its own already.
    paths = [path for path in broken if path not in fatal or len(fatal[path].files) > 1]
    alone = threads.map(lambda path: runner.run(RunShape((path,), ()), LISTING), paths)
    for path, run in zip(paths, alone, strict=True):
        if run.items and not run.broken:  # Only other imports keep it from being collected.
            items += run.items
            del broken[path]
    unchecked = {path: f"it cannot be collected: {last_line(e)}" for path, e in broken.items()}
    unchecked |= {blocked.owner or "conftest.py": blocked.reason for blocked in first.blocked}
    if not items:
        cause = "no test file could be imported" if broken else "pytest found no tests"
        raise _will_not_start(cause, runner.run(NOTHING, WHOLE_LISTING), broken)
    runner.session_fixtures = {item.test: item.session_fixtures for item in items}
    suite = Suite(first.setup, items, cache(partial(read_heading, runner.folder)))
    if seconds > SLOW_START_SECONDS:
        _share_imports(runner, options, suite.files, threads)
    skipped = {file: mask(why.removeprefix("Skipped: ")) for file, why in first.skipped.items()}
    return Discovery(suite, unchecked, skipped, seconds)


def last_line(text: str) -> str:
    """The line of a traceback that says what went wrong."""
    lines = text.strip().splitlines() or [""]
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return mask(errors[0] if errors else lines[0])[:200]


def _first_listing(runner: Runner, options: Options, threads: ThreadPoolExecutor) -> Observation:
    """While a slow one goes on, an idle core makes the imports that test files probably share."""
    listing = threads.submit(runner.run, NOTHING, LISTING)
    # Until pytest has said which arguments are paths, no run can leave those out.
    given = (runner.folder / file_of(arg) for arg in options.project.pytest_args)
    # A guess may import a file that the project leaves out for being dangerous.
    may_guess = runner.sandbox.confines and not any(map(os.path.exists, given))
    if may_guess and not wait([listing], SLOW_START_SECONDS).done:
        usual = islice(runner.folder.glob("test*/**/test_*.py"), _MOST_GUESSED_FILES)
        _share_imports(
            runner, options, [str(path.relative_to(runner.folder)) for path in usual], threads
        )
    return listing.result()


def _share_imports(
    runner: Runner, options: Options, files: Sequence[str], threads: ThreadPoolExecutor
) -> None:
    runner.share_imports(files)
    if options.jobs > 1:
        threads.submit(runner.warm_up)


def _will_not_start(cause: str, run: Observation, broken: Mapping[str, str]) -> UsageError:
    output = "\n".join(
        [run.output.strip(), *(f"{path}: {e}" for path, e in broken.items() if e not in run.output)]
    )
    return UsageError(
        f"{cause}. Make plain pytest run in the project first, and name its interpreter with "
        f"--python if that is not this one. pytest said:\n{mask(output)}"
    )
