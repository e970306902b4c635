"""Turns a run shape into the plain pytest command that a user would type."""

from __future__ import annotations

from dataclasses import replace

from isolation_suite.model.events import Outcome
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import Command, RunShape, file_of, files_of, function_of
from isolation_suite.search.bench import Bench

_NO_RETRIES = ("--reruns=0", "--only-rerun=^$")
"""The second also stops the retries that a mark asks for."""


def on_workers(bench: Bench, workers: int, *args: str) -> Command:
    return Command((*(arg for arg in _base(bench) if arg != "-n0"), "-n", str(workers), *args))


async def run_plain(bench: Bench, shape: RunShape, nth: int = 0) -> tuple[Command, Observation]:
    """Run a serial shape with plain pytest, by arguments alone if they can express it."""
    base = _base(bench)
    before = tuple((*base, *_arguments(bench, earlier)) for earlier in shape.before)
    command = Command((*base, *_arguments(bench, shape)), before=before)
    run = await bench.runs.plain(command, nth)
    if shape.order is not None and not _went_as(shape, run):
        command = Command((*base, *shape.paths), before=before, order=shape.order)
        run = await bench.runs.plain(command, nth)
    if any(result.outcome is Outcome.RETRIED for result in run.results.values()):
        command = replace(command, args=(*base, *_NO_RETRIES, *command.args[len(base) :]))
        run = await bench.runs.plain(command, nth)
    return marked(bench, command, run), run


def marked(bench: Bench, command: Command, *runs: Observation) -> Command:
    """With the data and the servers that these runs of it would change outside the sandbox."""
    names = (name for run in runs for name in bench.known.canon.endangered(run))
    servers = sorted({kind for run in runs for kind in run.servers})
    return replace(command, endangers=tuple(dict.fromkeys(names)), servers=tuple(servers))


def _base(bench: Bench) -> tuple[str, ...]:
    return (*bench.pytest_options, *bench.suite.setup.serial_args)


def _arguments(bench: Bench, shape: RunShape) -> list[str]:
    if shape.order is None:
        return list(shape.paths)

    def importing(file: str) -> str:
        """pytest imports the files of node ids first, and only then those named bare."""
        tests = bench.suite.by_file.get(file)
        return function_of(tests[0]) if tests else file

    running = files_of(shape.order)
    idle = [file for file in shape.paths if file not in running]
    waiting, words = list(idle), []
    for test in shape.order:
        while waiting and shape.paths.index(waiting[0]) < shape.paths.index(file_of(test)):
            words.append(importing(waiting.pop(0)))
        words.append(test)
    words += map(importing, waiting)
    return [*words, *(word for file in idle for word in ("--deselect", file))]


def _went_as(shape: RunShape, run: Observation) -> bool:
    imported = tuple(file for file in run.files if file in shape.paths)
    if run.broken:
        return imported == shape.paths[: len(imported)]
    return imported == shape.paths and tuple(run.results) == shape.order
