"""Runs an earlier finding again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from isolation_suite.model.events import Outcome
from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.secrets import shown_failure
from isolation_suite.model.shape import Command, RunShape, file_of, is_test
from isolation_suite.project.discovery import last_line
from isolation_suite.search.cases import Invariant, Rechecked, Status
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import WHOLE_AND_FRESH, Runs
from isolation_suite.search.tasks import each

WORKERS_DISAGREE = "Different tests were collected"
_WORKER_TRIES = 8
_MARGIN = 10


async def recheck(
    invariants: Sequence[Invariant], runs: Runs, known: Knowledge, folder: Path, finding: Finding
) -> Rechecked:
    for name in (*finding.culprits, *finding.affected):
        if not (folder / file_of(name)).exists():
            return _gone(name)
    way = next(each.recheck for each in invariants if finding.kind in each.wording)
    assert way
    return await way(replace(runs, why=f"replaying {finding.id}"), known, folder, finding)


async def recheck_outcomes(runs: Runs, known: Knowledge, _: Path, finding: Finding) -> Rechecked:
    if finding.reproduce and not is_test(finding.affected[0]):
        refused = await workers_disagree(runs, finding.reproduce)
        return Rechecked(Status.HAPPENS, "workers disagree") if refused else Rechecked(Status.FIXED)
    if not is_test(finding.affected[0]):
        return Rechecked(Status.GONE, "the command that showed it was not kept")
    tests = finding.affected[: 1 if finding.shape.workers else None]
    return worst(await each(lambda test: _recheck_test(runs, finding, test), tests))


async def workers_disagree(runs: Runs, command: Command) -> Observation | None:
    """Two workers may draw the same order by chance, so it gets several tries."""
    for nth in range(_WORKER_TRIES):
        run = await runs.plain(command, nth)
        if run.status and WORKERS_DISAGREE in run.output:
            return run
    return None


def worst(answers: Iterable[Rechecked]) -> Rechecked:
    return min(answers, key=lambda answer: list(Status).index(answer.status))


def fixed_if_run(run: Observation, names: Iterable[str]) -> Rechecked:
    if not run.finished or run.broken:
        said = next(iter(run.broken.values()), run.output)
        return Rechecked(Status.GONE, f"pytest did not get to run it: {last_line(said)}")
    for name in names:
        if run.outcome(name) is Outcome.SKIPPED or file_of(name) in run.skipped:
            return Rechecked(Status.GONE, f"{name} was skipped")
        if is_test(name) and name not in run.results:
            return _gone(name)
    return Rechecked(Status.FIXED)


async def _recheck_test(runs: Runs, finding: Finding, test: str) -> Rechecked:
    shape, rates = finding.shape, finding.rates
    if test != finding.affected[0]:
        steps = () if finding.kind in (Kind.BRITTLE, Kind.SECOND_RUN) else finding.culprits
        shape = replace(RunShape.of(*steps, test), before=shape.before)
    for _ in range(_MARGIN * rates.runs // rates.reproduce_failed if rates else 1):
        run = await runs.again(shape, WHOLE_AND_FRESH)
        # A test that is flaky as well fails now and then even when it is mended.
        if run.failed(test) and await _keeps_failing(runs, shape, test, finding):
            values = (state.before + state.after for state in finding.state)
            why = last_line(shown_failure(run.failure(test), values))
            return Rechecked(Status.HAPPENS, f"{test} fails: {why}")
    answers = [fixed_if_run(run, [test, *(shape.order or ()), *sum(shape.workers, ())])]
    for earlier in shape.before:  # A renamed culprit leaves no files, and that is no fix.
        answers.append(fixed_if_run(await runs.once(earlier, WHOLE_AND_FRESH), earlier.order or ()))
    return worst(answers)


async def _keeps_failing(runs: Runs, shape: RunShape, test: str, finding: Finding) -> bool:
    rates = finding.rates
    if not (rates and rates.control_failed and rates.reproduce_failed == rates.runs):
        return True
    repeats = await each(lambda _: runs.again(shape, WHOLE_AND_FRESH), range(_MARGIN))
    return all(run.failed(test) for run in repeats)


def _gone(name: str) -> Rechecked:
    return Rechecked(Status.GONE, f"{name} was renamed or deleted")
