"""Whether a test is skipped does not depend on the run shape. Nothing fails, so it is a note."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from isolation_suite.model.events import Outcome
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant, Violation
from isolation_suite.search.investigate.alone import run_alone
from isolation_suite.search.investigate.shrink import Suspect, find_cause
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.news import Listed, Plan, Section, Seen, Stream

_REPEATS = 3


def check(run: Observation, known: Knowledge) -> Iterator[Violation]:
    for test, skipped in known.skipped_in.items():
        if test in known.tests and run in (skipped, passed := known.passed_in.get(test)) and passed:
            yield Violation(test, run)


async def investigate(bench: Bench, violations: Sequence[Violation]) -> Stream:
    tests = dict.fromkeys(violation.subject for violation in violations)
    yield Plan([_note(bench.unhurried().to(f"why {test} is skipped"), test) for test in tests])


async def _note(bench: Bench, test: str) -> Stream:
    known = bench.known
    if bench.suite.items[test].declares_order or test in bench.ledger.lists[Section.NOTES]:
        return
    yield Plan([run_alone(bench, test)])
    if known.fails_alone(test):  # That makes its passing a violation of another invariant.
        yield Seen([known.passed_in[test]])
    alone = (await bench.runs.once(RunShape.of(test))).outcome(test) is Outcome.SKIPPED

    async def turns(shape: RunShape) -> bool:
        for nth in range(_REPEATS):
            outcome = (await bench.runs.once(shape, nth=nth)).outcome(test)
            if outcome is None or (outcome is Outcome.SKIPPED) == alone:
                return False
        return True

    witness = (known.passed_in if alone else known.skipped_in)[test]
    reason = "it is skipped in some runs and not in others"
    if cause := await find_cause(bench, Suspect(test, witness), turns):
        reason = "it is skipped alone, and runs" if alone else "it runs alone, and is skipped"
        reason += f" after {', '.join(cause.culprits)}"
    yield Listed(Section.NOTES, test, reason)


INVARIANT = Invariant("skips_hold", check, investigate, {})
