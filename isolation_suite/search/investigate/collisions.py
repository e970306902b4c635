"""Confirms that two tests which pass in series fail when two workers run them at once."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace

from isolation_suite.model.finding import Finding, ShrinkStep, Span, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import Overlap, RunShape, files_of
from isolation_suite.model.state import SERVER
from isolation_suite.search import commands
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.shrink import Suspect
from isolation_suite.search.lab import FRESH, QUICK
from isolation_suite.search.ledger import finding_id
from isolation_suite.search.news import Found, Omitted, racing
from isolation_suite.search.tasks import each, first

PARTNERS = 3
_TOUCHING, _WATCHED = Method(touches=True), Method(watch_tests=True)
_PAUSES = range(2, 6)
_REPEATS = 3
_UNKNOWN = "something that Python did not see them open"


@dataclass(frozen=True)
class Pair:
    resource: str
    first: str
    second: str

    @property
    def tests(self) -> tuple[str, str]:
        return self.first, self.second


async def force(bench: Bench, pair: Pair, *, thorough: bool) -> Observation | None:
    """The first overlap in which one of them fails, or else the last that is worth trying."""
    if not await _pass_in_series(bench, pair, 1, QUICK):
        return None
    series = await bench.runs.once(RunShape.of(*pair.tests))
    patience = round(1 + 2 * max(result.seconds for result in series.results.values()))
    for shape in _schedules(pair, patience, thorough):
        run = await bench.runs.once(shape, _TOUCHING)
        if any(map(run.failed, run.results)) or not shares(run, pair.resource):
            break
    return run


def shares(run: Observation, resource: str) -> bool:
    """False if each worker has its own."""
    workers = {touch.worker for touch in run.touches if touch.resource == resource}
    return resource.startswith((_UNKNOWN, SERVER)) or len(workers) > 1


async def find_collision(bench: Bench, suspect: Suspect) -> Found | Omitted | None:
    """`Omitted` if the workers themselves collide, whichever tests they have."""
    witness = suspect.witness
    bench = bench.to(f"whether {suspect.test} collides with another worker's test")
    if overlap := witness.shape.overlap:
        (one,), (other,) = witness.shape.workers
        return await _confirm(bench, Pair(overlap.resource, one, other), witness)
    for index, pair in enumerate(_beside(suspect)):
        run = await force(bench, pair, thorough=index == 0)
        if run and (found := await _confirm(bench, pair, run)):
            return found
    return None


def _beside(suspect: Suspect) -> list[Pair]:
    """With the tests that ran longest on other workers while it failed."""
    results = suspect.witness.results
    own = results.get(suspect.test)
    if own is None or not own.outcome.failed:
        return []
    beside = [
        result
        for result in results.values()
        if result.worker != own.worker
        and result.start < own.start + own.seconds
        and own.start < result.start + result.seconds
    ]
    longest = sorted(beside, key=lambda result: -result.seconds)[:PARTNERS]
    return [Pair(_UNKNOWN, own.test, other.test) for other in longest]


def _schedules(pair: Pair, patience: int, thorough: bool) -> Iterator[RunShape]:
    for pause in (None, *_PAUSES) if thorough else (None,):
        for one, other in (pair.tests, pair.tests[::-1]):
            overlap = Overlap(pair.resource, pause, patience)
            yield RunShape(files_of(pair.tests), workers=((one,), (other,)), overlap=overlap)


async def _pass_in_series(bench: Bench, pair: Pair, rounds: int, method: Method) -> bool:
    shapes = [RunShape(files_of(pair.tests), order) for order in (pair.tests, pair.tests[::-1])]
    jobs = [(shape, method, nth) for shape in shapes for nth in range(rounds)]
    runs = await each(lambda job: bench.runs.once(*job), jobs)
    return all(run.failed(test) is False for run in runs for test in pair.tests)


async def _confirm(bench: Bench, pair: Pair, run: Observation) -> Found | Omitted | None:
    tests, runs = pair.tests, bench.runs
    failing = [test for test in run.results if run.failed(test) and test not in run.excused]
    if not failing:
        return None
    if run.servers and (shared := await _set_up_by_both(bench, pair)):
        return racing(f"both set up {shared}")
    repeats = await each(lambda nth: runs.once(run.shape, nth=nth), range(_REPEATS))
    victim = next((test for test in failing if all(r.failed(test) for r in repeats)), None)
    if victim is None or not await _pass_in_series(bench, pair, _REPEATS + 1, FRESH):
        return None
    on_one_worker = await runs.once(RunShape(run.shape.paths, workers=(tests, ())))
    reproduce, control = (commands.on_workers(bench, count, *tests) for count in (2, 0))
    on_two, on_one = await asyncio.gather(runs.plain(reproduce), runs.plain(control))
    if on_one_worker.failed(victim) is not False or on_one.status != 0:
        return None

    async def passes(nth: int) -> bool:
        return not await fails(nth)

    async def fails(nth: int) -> bool:
        return (await runs.plain(reproduce, nth)).status == 1

    unreliable = await first(fails, range(_REPEATS)) is None
    # Workers that each set up one shared server on import race, whichever two tests they have.
    if run.servers and await first(passes, range(_REPEATS)) is not None:
        return None
    (culprit,) = set(tests) - {victim}
    resource = _shared_in(run) if pair.resource == _UNKNOWN else pair.resource
    name = mask(bench.known.canon.shown(resource.removeprefix(SERVER)))
    finding = Finding(
        id=finding_id(Kind.WORKER_COLLISION, sorted(tests)),
        kind=Kind.WORKER_COLLISION,
        culprits=(culprit,),
        affected=(victim,),
        state=(State(name, "(used by one test at a time)", "(used by both at once)"),),
        reproduce=commands.marked(bench, replace(reproduce, unreliable=unreliable), on_two, on_one),
        control=commands.marked(bench, control, on_one),
        shape=run.shape,
        line=bench.suite.line_of(culprit),
        failure=mask(run.failure(victim)),
        shrinking=(ShrinkStep("suite", len(bench.suite.tests)), ShrinkStep("minimal", 2)),
        timeline=_timeline(run),
    )
    return Found(finding, (resource,))


async def _set_up_by_both(bench: Bench, pair: Pair) -> str | None:
    """What the wider fixtures of both workers make in one server. No test is to blame for that."""
    apart = ((pair.first,), ()), ((), (pair.second,))
    shapes = [RunShape(files_of(pair.tests), workers=workers) for workers in apart]
    one, other = (
        {leak.name for leak in run.leaks if leak.fixture and leak.in_server}
        for run in await each(lambda shape: bench.runs.once(shape, _WATCHED), shapes)
    )
    return min(one & other, default=None)


def _shared_in(run: Observation) -> str:
    """What one worker changed and the other used. Of a folder and its files, the longest path."""
    changed = {touch.resource for touch in run.touches if touch.changes}
    shared = sorted(each for each in changed if shares(run, each))
    servers = f"the {' or '.join(run.servers)} server" if run.servers else _UNKNOWN
    return max(shared, key=len, default=servers)


def _timeline(run: Observation) -> tuple[Span, ...]:
    zero = min(result.start for result in run.results.values())
    return tuple(
        Span(
            result.worker,
            result.test,
            round(result.start - zero, 3),
            round(result.start + result.seconds - zero, 3),
            result.outcome.failed,
        )
        for result in run.results.values()
    )
