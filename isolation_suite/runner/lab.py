"""The runner as the search sees it: runs that can be awaited."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from isolation_suite.model.events import PORT, Outcome, Result
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import Command, RunShape
from isolation_suite.runner.runner import Runner
from isolation_suite.runner.slots import MOST_RUNS_PER_CORE

_THREADS_PER_JOB = 16
"""They only wait: the slots decide how many runs go at once, and many can sleep on one core."""
_LEAST_TIMEOUT = 5.0
_SLOWDOWN = 10
_WATCHING = 3
"""Times its own length that watching can add to a test."""


class SandboxLab:
    def __init__(self, runner: Runner, jobs: int, *, fixed_timeout: bool = True) -> None:
        self._runner = runner
        self._fixed_timeout = fixed_timeout
        self._threads = {each: ThreadPoolExecutor(_THREADS_PER_JOB * jobs) for each in Priority}
        self.start_seconds = 0.0

    def check(self) -> None:
        self._runner.slots.check()

    def extend_budget(self, seconds: float) -> None:
        self._runner.slots.budget.extend_to(seconds)

    def glimpse(self, shape: RunShape, method: Method) -> Observation | None:
        return self._runner.launcher.glimpse(shape, method)

    async def run(self, shape: RunShape, method: Method, priority: Priority) -> Observation:
        return await self._await(priority, lambda: self._runner.run(shape, method, priority))

    async def run_command(self, command: Command, priority: Priority) -> Observation:
        return await self._await(priority, lambda: self._runner.run_command(command, priority))

    def beware_of_ports(self) -> None:
        """Where runs share the host's ports, they go one by one until they are seen to use none."""
        self._runner.slots.exclusive |= self._runner.sandbox.shares_ports

    def calibrate(self, runs: Sequence[Observation]) -> None:
        runner = self._runner
        uses_ports = any(touch.resource.startswith(PORT) for run in runs for touch in run.touches)
        if not (uses_ports or runner.project.is_open):
            runner.slots.share()
        if not self._fixed_timeout:
            ended = [r for run in runs for r in run.results.values() if r.outcome != Outcome.HUNG]
            if not any(run.ran for run in runs):
                ended = [
                    replace(r, seconds=r.seconds + _WATCHING * (r.seconds - r.asleep))
                    for r in ended
                ]
            launcher = runner.launcher
            launcher.timeout = timeout_after(ended, self.start_seconds, launcher.timeout)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    async def _await(self, priority: Priority, run: Callable[[], Observation]) -> Observation:
        return await asyncio.get_running_loop().run_in_executor(self._threads[priority], run)


def timeout_after(results: Sequence[Result], start_up: float, so_far: float) -> float:
    """Less, to tell a hang sooner; but never so little that our own crowding of a core is one."""
    slowest = max([start_up, *(result.seconds for result in results)])
    busiest = max([start_up, *(result.seconds - result.asleep for result in results)])
    return max(min(so_far, _LEAST_TIMEOUT + _SLOWDOWN * slowest), MOST_RUNS_PER_CORE * busiest)
