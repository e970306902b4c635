"""The fuzzer's state machine, for properties of your own.

Subclass what `open_machine` yields, add an `@invariant()` that reads `self.last`, and give the
class to Hypothesis's `run_state_machine_as_test` with `SETTINGS`.
"""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from isolation_suite.invariants import INVARIANTS
from isolation_suite.model.finding import Project
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape
from isolation_suite.project.options import Options
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant, list_confirmed_subjects
from isolation_suite.search.loop import Loop
from isolation_suite.search.machine import SETTINGS, Afternoon, machine_for
from isolation_suite.search.news import Seen, Stream
from isolation_suite.search.session import open_bench, open_runner
from isolation_suite.search.sources import generated, names

__all__ = ["SETTINGS", "Afternoon", "Observation", "RunShape", "open_machine"]


@contextmanager
def open_machine(
    project: str | os.PathLike[str],
    *,
    python: str = sys.executable,
    pytest_args: Sequence[str] = (),
    most_workers: int | None = None,
) -> Iterator[type[Afternoon]]:
    """A machine that runs this project's tests in a sandbox, with the built-in invariants."""
    where = Project(os.path.realpath(project), os.path.abspath(python), tuple(pytest_args))
    options = Options(where, most_workers=most_workers)
    with (
        open_runner(options) as runner,
        open_bench(runner, options) as bench,
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as events,
    ):
        loop, ledger = Loop(bench, INVARIANTS), bench.ledger

        def observe(shape: RunShape) -> Observation:
            runs = events.run(generated.run_shape(bench, shape))

            async def seen(_: Bench) -> Stream:
                yield Seen(runs)

            events.run(loop.follow({names.MACHINE: seen}))
            return runs[0]

        def broken(invariant: Invariant, run: Observation) -> list[str]:
            return list_confirmed_subjects(bench, invariant, run, ledger.filed.values())

        yield machine_for(bench, INVARIANTS, observe, broken)
