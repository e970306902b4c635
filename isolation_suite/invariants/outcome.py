"""Whether a test fails does not depend on the run shape. Under a fault, tests may fail."""

from __future__ import annotations

from collections.abc import Iterator

from isolation_suite.model.events import Outcome
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import file_of
from isolation_suite.model.wording import Wording
from isolation_suite.search.cases import Invariant, Violation
from isolation_suite.search.investigate.outcomes import investigate
from isolation_suite.search.investigate.recheck import recheck_outcomes
from isolation_suite.search.knowledge import Knowledge


def check(run: Observation, known: Knowledge) -> Iterator[Violation]:
    if run.shape.under_fault:
        return
    uncollected = [t for t in known.tests if run.collection_error(t)] if run.broken else []
    for test in (*run.results, *uncollected):
        if test in known.tests and known.turned(run, test):
            excused = run.failed(test) and not run.excused.isdisjoint((test, file_of(test)))
            if not excused and run.outcome(test) is not Outcome.SKIPPED:
                yield Violation(test, run)


_PUT_BACK = "with {} undone, the test passes"
_WORDING: dict[str, Wording] = {
    Kind.VICTIM: Wording("{tests} fail{s} after {culprit}", "leaked", proof=_PUT_BACK),
    Kind.BRITTLE: Wording(
        "{tests} fail{s} alone and pass{es} after {culprit}",
        "needs",
        "brittle",
        "without {}, the test fails",
    ),
    Kind.COLLECTION: Wording(
        "{tests} fail{s} after importing {culprit}", "leaked", proof=_PUT_BACK
    ),
    Kind.SECOND_RUN: Wording(
        "{tests} fail{s} on the files left by {culprit}", "left", proof=_PUT_BACK
    ),
    Kind.WORKER_COLLISION: Wording(
        "{tests} collide{s} across workers with {culprit}", "shared", "collides"
    ),
}
INVARIANT = Invariant("outcomes_hold", check, investigate, _WORDING, recheck_outcomes)
