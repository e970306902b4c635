"""The default order and its reverse, as plain pytest would run them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.search.bench import Bench
from isolation_suite.search.forecast import extend_default_budget, too_long
from isolation_suite.search.investigate.alone import run_alone
from isolation_suite.search.knowledge import DEFAULT, REVERSE
from isolation_suite.search.news import Forewarned, Ordered, Plan, Seen, Stream, Wait
from isolation_suite.search.sources import names
from isolation_suite.search.sources.glimpses import iterate_glimpses
from isolation_suite.search.tasks import each, in_background

_METHOD = Method(touches=True, finish=True)


def after_first_orders(bench: Bench) -> Wait:
    return Wait(lambda: bench.ledger.finished(names.FIRST_ORDERS))


def wait_for_first_runs(bench: Bench) -> Wait:
    """New sessions would slow down the runs that give the first findings."""
    sources = [names.FIRST_ORDERS, names.CLEAN] if bench.is_short else [names.FIRST_ORDERS]
    return Wait(lambda: bench.ledger.finished(*sources))


async def first_orders(bench: Bench) -> Stream:
    shapes = _list_shapes(bench)
    bench.runs.lab.beware_of_ports()
    if bench.known.clean:
        bench.runs.lab.calibrate([run for run, _ in bench.known.clean])
    # A long suite leaves a core to the clean run. Its reverse is the likelier to show something.
    batches = [shapes] if bench.is_short else [{k: shapes[k]} for k in sorted(shapes)[::-1]]
    steps = [_in_turn(bench, batches)] if shapes else []
    yield Plan(steps, sum(map(bench.cost, shapes.values())))


async def run_first_orders_ahead(bench: Bench) -> Stream:
    """Make the runs beside the profile. `first_orders` judges them once the history is applied."""
    bench.runs.lab.beware_of_ports()
    for shape in _list_shapes(bench).values():
        going = in_background(bench.through(shape, _METHOD))
        async for run in iterate_glimpses(bench, [(shape, _METHOD)], going):
            extend_default_budget(bench, run)
        extend_default_budget(bench, (await going)[0])
    yield Plan([])


def _list_shapes(bench: Bench) -> dict[int, RunShape]:
    if not bench.options.guide:
        return {DEFAULT: RunShape()}
    shapes = {DEFAULT: RunShape(), REVERSE: RunShape(order=tuple(reversed(bench.suite.tests)))}
    return {which: shape for which, shape in shapes.items() if bench.is_my_turn(which)}


async def _in_turn(bench: Bench, batches: Sequence[dict[int, RunShape]]) -> Stream:
    for shapes in batches:
        going = in_background(each(lambda s: bench.through(s, _METHOD), shapes.values()))
        yield Plan([_glimpses(bench, list(shapes.values()), going)])
        orders = await going
        runs = [run for order in orders for run in order]
        bench.runs.lab.calibrate(runs)
        extend_default_budget(bench, runs[0])
        yield Wait(lambda: bench.ledger.finished(names.SAVED))  # Its findings keep their culprits.
        for which, order in zip(shapes, orders, strict=True):
            yield Ordered(which, order)
        yield Seen(runs)
        if advice := too_long(bench, orders[0][0]):
            yield Forewarned(advice)
        fatal = {t for run in runs for t, result in run.results.items() if result.outcome.fatal}
        yield Plan([run_alone(bench, test) for test in bench.suite.sorted(fatal)])


async def _glimpses(
    bench: Bench, shapes: Sequence[RunShape], going: asyncio.Future[list[list[Observation]]]
) -> Stream:
    """What has failed in a long run is followed up before that run ends."""
    judged: set[str] = set()
    async for run in iterate_glimpses(bench, [(shape, _METHOD) for shape in shapes], going):
        extend_default_budget(bench, run)
        if advice := too_long(bench, run):
            yield Forewarned(advice)
        failed = {t for t in run.results if run.failed(t)} - judged
        if failed and bench.ledger.finished(names.SAVED) and not run.excused:
            judged |= failed
            yield Seen([Observation(run.shape, run.results, run.files)])
