"""A known cause may have more victims, and may hide another cause behind it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape, file_of, is_test
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.surroundings import add_surroundings
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import Plan, Stream, Wait
from isolation_suite.search.sources import names


async def around(bench: Bench) -> Stream:
    ledger = bench.ledger
    tried: set[RunShape] = set()
    # Most findings are known once the pins are done, so these runs need not trail the search alone.
    sources: Sequence[str] = (names.FIRST_ORDERS, names.LEAKS)
    all_sources = (*names.PLANNING, names.MACHINE)
    while True:
        yield Wait(partial(ledger.finished, *sources, VERDICTS))
        shapes = [shape for shape in _shapes(bench) if shape not in tried]
        tried.update(shapes)
        if shapes:
            yield bench.trials(shapes)
        elif sources == all_sources:
            break
        sources = all_sources
    if not bench.known.progress.unchanged:
        yield Plan([add_surroundings(bench, id_) for id_ in ledger.filed])


def _shapes(bench: Bench) -> Iterator[RunShape]:
    tests = bench.runnable()
    breaking = [finding for finding in bench.ledger.filed.values() if _breaks_tests(finding)]
    for finding in breaking:
        if not finding.proved or len(finding.culprits) > 1:  # No leak led to its victims.
            known = {*finding.culprits, *finding.affected}
            is_new = any(map(bench.is_unsettled, finding.culprits))
            others = (t for t in tests if t not in known and (is_new or bench.is_unsettled(t)))
            shape = RunShape.of(*finding.culprits, *others)
            by_import = not all(map(is_test, finding.culprits))
            if not known.issuperset(shape.order or ()):
                yield shape if by_import else RunShape(order=shape.order)
    blamed = {name for f in breaking for name in (f.culprits[-1], *f.also_leaking)}
    victims = {test for finding in breaking for test in finding.affected}
    victims = set(filter(bench.is_unsettled, victims))
    left = [test for test in tests if blamed.isdisjoint((test, file_of(test)))]
    if not victims.isdisjoint(left):
        yield RunShape.of(*sorted(left, key=victims.__contains__))


def _breaks_tests(finding: Finding) -> bool:
    return finding.kind in (Kind.VICTIM, Kind.COLLECTION) and is_test(finding.affected[0])
