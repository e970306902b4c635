"""pytest exits after any selection of tests: no non-daemon thread or process is left running."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from isolation_suite.model.events import ExitBlocker
from isolation_suite.model.finding import Finding, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import RunShape, file_of, is_test
from isolation_suite.model.state import Store
from isolation_suite.model.wording import Wording
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant, Rechecked, Status, Violation
from isolation_suite.search.commands import run_plain
from isolation_suite.search.investigate.recheck import fixed_if_run
from isolation_suite.search.investigate.reduce import reduce, weaken
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import Runs
from isolation_suite.search.ledger import finding_id
from isolation_suite.search.news import Found, Stream
from isolation_suite.search.tasks import each

_EXIT_TIMEOUT_SECONDS = 10
_SCREENING = Method(finish=True, exit_timeout=1)
_CONFIRMATION = Method(finish=True, fresh=True, exit_timeout=_EXIT_TIMEOUT_SECONDS)
_STILL_RUNNING = f"not a daemon, and still running {_EXIT_TIMEOUT_SECONDS} s after the last test"


def check(run: Observation, known: Knowledge) -> Iterator[Violation]:
    """A thread that outlives its test is only a suspect. A fixture's teardown may yet stop it."""
    if not run.shape.under_fault:
        for owner in dict.fromkeys(survivor.owner for survivor in run.survivors):
            yield Violation(owner, run, State(owner, "", ""), owner)


async def investigate(bench: Bench, violations: Sequence[Violation]) -> Stream:
    bench = bench.to("whether pytest exits")
    ordered = sorted(violations, key=lambda each: bench.suite.position.get(each.owner, -1))
    screened = await each(lambda violation: _screen_violation(bench, violation), ordered)
    for steps, suspect in filter(None, screened):
        owner = suspect.owner
        # A thread that is started at the same line, and waits at the same line, is the same fault.
        cause = ascii((suspect.name, suspect.frames[:1], suspect.stack))
        ledger = bench.ledger
        earlier = [found for found in ledger.filed.values() if cause in ledger.about[found.id]]
        if earlier:
            if owner not in earlier[0].culprits:
                yield Found(replace(earlier[0], also_leaking=(owner,)), (cause,))
            continue
        shape = RunShape.of(*steps)
        if blocker := _find_blocker(await bench.runs.once(shape, _CONFIRMATION), owner):
            finding = await _build_finding(bench, steps, blocker)
            yield Found(finding, (cause, blocker.name), is_located=True)


async def _screen_violation(
    bench: Bench, violation: Violation
) -> tuple[list[str], ExitBlocker] | None:
    """Return the fewest steps after which the owner's thread delays the exit, and that thread."""
    owner = violation.owner

    async def blocks_exit(earlier: Sequence[str]) -> bool:
        run = await bench.runs.once(RunShape.of(*earlier, owner), _SCREENING)
        return _find_blocker(run, owner) is not None

    steps = [owner]
    run = await bench.runs.once(RunShape.of(owner), _SCREENING)
    if not any(survivor.owner == owner for survivor in run.survivors):
        earlier = [*violation.run.files, *violation.run.earlier(owner)]
        if not (is_test(owner) and await blocks_exit(earlier)):
            return None
        steps = [*await weaken(await reduce(earlier, blocks_exit), file_of, blocks_exit), owner]
        run = await bench.runs.once(RunShape.of(*steps), _SCREENING)
    blocker = _find_blocker(run, owner)
    return (steps, blocker) if blocker else None


def _find_blocker(run: Observation, owner: str) -> ExitBlocker | None:
    """A test that the sandbox made fail may not have reached the line that stops its thread."""
    if owner in run.excused:
        return None
    return next((blocker for blocker in run.exit_blockers if blocker.owner == owner), None)


async def _build_finding(bench: Bench, steps: Sequence[str], blocker: ExitBlocker) -> Finding:
    shape = RunShape.of(*steps)
    command, _ = await run_plain(bench, shape)
    state = State(
        mask(blocker.name), "", _STILL_RUNNING, written_at=blocker.frames, store=Store.THREAD
    )
    return Finding(
        id=finding_id(Kind.BLOCKED_EXIT, steps),
        kind=Kind.BLOCKED_EXIT,
        culprits=tuple(steps),
        affected=(),
        state=(state,),
        reproduce=command,
        control=None,
        shape=shape,
        line=bench.suite.line_of(steps[0]),
        stack=blocker.stack,
    )


async def recheck(runs: Runs, _known: Knowledge, _project: Path, finding: Finding) -> Rechecked:
    run = await runs.once(finding.shape, _CONFIRMATION)
    if blocker := _find_blocker(run, finding.culprits[-1]):
        return Rechecked(Status.HAPPENS, f"{blocker.name} is {_STILL_RUNNING}")
    return fixed_if_run(run, finding.culprits)


_WORDING = Wording("pytest does not exit after {culprit}", "left")
INVARIANT = Invariant("pytest_exits", check, investigate, {Kind.BLOCKED_EXIT: _WORDING}, recheck)
