"""Tests that did otherwise when clean than in the first orders, never passed or never ran."""

from __future__ import annotations

from isolation_suite.model.events import Outcome
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.search.bench import Bench
from isolation_suite.search.lab import FRESH, QUICK
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import Listed, Omitted, Plan, Section, Seen, Stream, Wait
from isolation_suite.search.sources import names
from isolation_suite.search.sources.undone import among, for_real

_REPEATS = 3


async def failing(bench: Bench) -> Stream:
    """Forks may be why a test has never passed, or chance."""
    known, suite = bench.known, bench.suite
    yield Wait(lambda: bench.ledger.finished(names.FIRST_ORDERS, names.CLEAN))
    results = {test: run.results[test] for run, own in known.clean for test in own}
    results |= {t: r for run in known.first_runs[::-1] for t, r in run.results.items()}
    first_runs = known.first_runs
    seen = {t: {run.rank(t) for run in first_runs} - {None} for t in known.usual}
    odd = (t for t, ranks in seen.items() if ranks - {known.usual[t]} and bench.is_unsettled(t))
    yield Plan([for_real(bench, r, own) for r, own in among(known.clean, bench.runnable(odd))])
    passed = {t for run in known.first_runs for t in run.results if not run.failed(t)}
    failed = (t for t in suite.tests if t in results and results[t].outcome.failed)
    if tests := bench.runnable(t for t in failed if t not in passed and bench.is_unsettled(t)):
        shape = RunShape.of(*tests)

        async def repeat(method: Method, nth: int) -> Stream:
            yield Seen([await bench.runs.once(shape, method, nth)])

        steps = [repeat(FRESH, 0), *(repeat(QUICK, n) for n in range(_REPEATS))]
        yield Plan(steps, len(steps) * bench.cost(shape))
    yield Wait(lambda: bench.ledger.finished(VERDICTS))
    if skipped := sum(r.outcome in (Outcome.SKIPPED, Outcome.XFAILED) for r in results.values()):
        yield Omitted(f"tests that are skipped or xfail: {skipped}")
    never_began = [t for t, r in results.items() if r.in_setup and t not in known.passed_in]
    if 2 * len(never_began) > len(suite.tests):
        for test in never_began:
            why = known.alone[test].failure if test in known.alone else ""
            yield Listed(Section.UNCHECKED, test, f"its set-up fails, as most tests' does: {why}")
    if not known.passed_in and all(result.outcome.rank for result in results.values()):
        yield Omitted("the isolation of any test", "no test passed; make plain pytest pass first")
    for test in suite.tests:
        if not (test in results or test in known.ran or test in known.alone):
            yield Listed(Section.UNCHECKED, test, "no run got as far as this test")
