"""Runs the suite with its configuration gone wrong, to see which writes would then land."""

from __future__ import annotations

from isolation_suite.model.shape import RunShape
from isolation_suite.search.bench import Bench
from isolation_suite.search.lab import WHOLE
from isolation_suite.search.news import Omitted, Stream
from isolation_suite.search.sources import names
from isolation_suite.search.sources.first_orders import after_first_orders


async def faults(bench: Bench) -> Stream:
    if bench.faults and not bench.may_inject:
        yield Omitted(names.FAULTS, "faults are injected only in a closed sandbox")
        return
    yield after_first_orders(bench)
    tests = tuple(filter(bench.is_changed, bench.runnable()))
    mine = (fault for n, fault in enumerate(bench.faults, 1) if bench.is_my_turn(n))
    yield bench.trials((RunShape(order=tests, fault=fault) for fault in mine), WHOLE)
