"""Takes tests whose outcomes turned to findings, or to a list that blames nobody.

One test is followed to the end first, so that its finding is printed soon. Its cause is then tried
on the others, and only those that it does not explain are shrunk in their turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from isolation_suite.model.events import Outcome
from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape, function_of, is_test
from isolation_suite.model.state import Harm
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Violation
from isolation_suite.search.investigate.alone import repeats_for, run_alone, sample_alone, turning
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.chance import weigh
from isolation_suite.search.investigate.collisions import find_collision
from isolation_suite.search.investigate.confirm import confirm, is_confirmed, steady
from isolation_suite.search.investigate.shrink import Suspect, Turns, find_cause, fits
from isolation_suite.search.investigate.surroundings import (
    EQUIVALENT_CULPRIT_REPEATS,
    add_surroundings,
    alike,
)
from isolation_suite.search.news import (
    RACING,
    Alone,
    Confirming,
    Dismissed,
    Found,
    Listed,
    Plan,
    Section,
    Stream,
    Wait,
)
from isolation_suite.search.tasks import first, those

_FLAKY_TRIES = 8
_WARY = 4
_FEW = 12


async def investigate(bench: Bench, violations: Sequence[Violation]) -> Stream:
    # Where pytest dies no test fails, so a test that only crashes heads a finding last.
    ordered = sorted(violations, key=lambda v: v.run.outcome(v.subject) is Outcome.CRASHED)
    passed, subjects = bench.known.passed_in, dict.fromkeys(v.subject for v in ordered)
    # Those that have never passed probably never do, and need not hold the others up.
    # If they are few, they are still urgent where waiting for a free core could take long.
    is_run_going_on = any(not violation.run.finished for violation in violations)
    few = len(subjects) <= _FEW and (is_run_going_on or not bench.is_short)
    likely, others = (
        [v for v in ordered if (few or v.subject in passed) is w] for w in (True, False)
    )
    yield Plan([_follow(bench, likely), _follow_unlikely(bench, others)])


async def _follow_unlikely(bench: Bench, violations: list[Violation]) -> Stream:
    """Those that do pass alone are victims after all."""
    calm = bench.unhurried()
    yield _run_alone(calm, [violation.subject for violation in violations])
    failing, victims = (
        [v for v in violations if bench.known.fails_alone(v.subject) is w] for w in (True, False)
    )
    yield Plan([_follow(bench, victims), _follow(calm, failing)])


async def _follow(bench: Bench, violations: list[Violation]) -> Stream:
    waiting, found = violations[::-1], set()
    while waiting:
        violation = waiting.pop()
        test = violation.subject
        if test not in bench.known.alone:
            yield _run_alone(bench, [test])
        if not (suspect := _suspect(bench, violation)):
            if len(violations) <= _FEW and all(other.subject != test for other in waiting):
                yield Dismissed(test)
            continue
        rest = [violation, *reversed(waiting)]
        subjects = dict.fromkeys(each.subject for each in rest)
        if 1 < len(subjects) <= _FEW and effort.is_sleepy([suspect.witness]):
            yield Plan([_follow(bench, [v for v in rest if v.subject == s]) for s in subjects])
            break
        alone = bench.known.alone[test]
        own = bench.unforked() if alone.fresh else bench
        yield Plan([_explain(own.to(f"shrinking the run that turned {test}"), suspect)])
        if bench.known.alone[test] != alone:  # It was compared with the wrong outcome.
            waiting += [*_overlooked(bench, test, alone), violation]
        for finding in bench.ledger.affecting(test):
            if cause := Cause.of(finding):
                held_up = [] if finding.id in found else _held_up(bench, violations)
                yield _run_alone(bench, [*(other.subject for other in waiting), *held_up])
                suspects = filter(None, (_suspect(bench, other) for other in reversed(waiting)))
                yield Plan(
                    [_extend(bench, finding, cause, [*(s.test for s in suspects), *held_up])]
                )
                yield Plan([add_surroundings(bench, finding.id, commands=False)])
                found.add(finding.id)
    yield Plan([add_surroundings(bench, id_) for id_ in sorted(found)])


def _overlooked(bench: Bench, test: str, believed: Alone) -> list[Violation]:
    """Its failures were no news while it was thought to fail alone."""
    if not believed.failed or bench.known.fails_alone(test):
        return []
    runs = {run.shape: run for run in bench.runs.real() if run.failed(test)}
    runs.pop(RunShape.of(test), None)
    return [
        Violation(test, run)
        for shape, run in runs.items()
        if not (shape.under_fault or shape.hash_seed or test in run.excused)
    ]


def _run_alone(bench: Bench, tests: Sequence[str]) -> Plan:
    return Plan([run_alone(bench, t) for t in dict.fromkeys(tests) if t not in bench.known.alone])


def _held_up(bench: Bench, own: Sequence[Violation]) -> list[str]:
    """The tests of other cases, which may be waiting behind one that is slow to explain."""
    others = bench.ledger.suspected - {violation.subject for violation in own}
    explained = {test for finding in bench.ledger.filed.values() for test in finding.affected}
    return bench.suite.sorted(others.intersection(bench.known.passed_in) - explained)


def _suspect(bench: Bench, violation: Violation) -> Suspect | None:
    """None if this outcome is no news, now that it is known how the test does alone."""
    test, known = violation.subject, bench.known
    witness = known.passed_in.get(test) if known.fails_alone(test) else violation.run
    if witness is None or known.alone[test].closed or not known.turned(witness, test):
        return None
    suspect = Suspect(test, witness)
    return None if any(_explains(f, suspect) for f in bench.ledger.filed.values()) else suspect


def _explains(finding: Finding, suspect: Suspect) -> bool:
    test, witness = suspect.test, suspect.witness
    if finding.kind == Kind.WORKER_COLLISION:
        return bool(witness.shape.workers) and test in (*finding.culprits, *finding.affected)
    if test not in finding.affected:
        return False
    if finding.kind == Kind.BRITTLE or witness.shape.before:
        return True
    present = {*witness.earlier(test, any_worker=True), *witness.files}
    blamed = (finding.culprits[-1], *finding.also_leaking)
    return finding.kind != Kind.SECOND_RUN and not present.isdisjoint(blamed)


async def _explain(bench: Bench, suspect: Suspect, least: int = 1) -> Stream:
    """`least` is how often a shape must turn the test to count."""
    test, witness, known = suspect.test, suspect.witness, bench.known
    alone, turns = known.alone[test], turning(bench, test, least)
    if (alone.failure_rate or alone.fresh) and not await turns(witness.shape):
        return
    found = await find_collision(bench, suspect) if witness.shape.overlap else None
    doubted = None
    if not found and (cause := await _cause_of(bench, suspect, turns)):
        if len(cause.steps) == 1 and not (
            cause.id in bench.ledger.filed or bench.ledger.affecting(test)
        ):
            cause = await _first_alike(bench, cause, test, turns)
        if finding := await _find_finding_of_same_state(bench, cause, test):
            yield Found(replace(finding, also_leaking=cause.steps))
            return
        if await _is_declared(bench, cause, test):
            yield replace(alone, closed=True)
            return
        run = await bench.runs.once(cause.shape(test))
        if run.outcome(test) is Outcome.CRASHED and any(known.turned(run, t) for t in cause.steps):
            yield Plan([_note_crash(bench, cause, test)])  # That failure is the finding.
            return
        yield _wait_for_other_confirmation(bench, cause)
        if (filed := bench.ledger.filed.get(cause.id)) and not alone.failure_rate:
            yield Plan([_extend(bench, filed, cause, [test])])
            if test in bench.ledger.filed[cause.id].affected or known.alone[test].closed:
                return
        else:
            doubted = cause
            yield Confirming(cause.id, is_running=True)
            yield Plan([confirm(bench, cause, suspect, _FLAKY_TRIES if alone.failure_rate else 1)])
            yield Confirming(cause.id, is_running=False)
            if is_confirmed(bench, cause, test):
                return
    if not found and witness.shape.workers and not witness.shape.overlap:
        found = await find_collision(bench, suspect)
    if found:
        yield found
    if isinstance(found, Found):
        return
    if witness.shape.workers and witness.servers and RACING in bench.ledger.omitted:
        yield Listed(Section.NOTES, test, "it fails where workers set up the same database")
    elif not alone.failure_rate:
        yield Plan([sample_alone(bench, test)])
        if known.alone[test] != alone:
            return
        # It has now held in dozens of runs alone, so one stumble in a round was a rare one.
        if doubted:
            yield Plan([confirm(bench, doubted, suspect)])
        if not (doubted and is_confirmed(bench, doubted, test)):
            yield Plan([weigh(bench, suspect)])
    elif least == 1:  # Its failure rate is a guess, so chance may have misled the shrinking.
        yield Plan([_explain(bench, suspect, _WARY * repeats_for(alone.failure_rate))])
    else:
        reason = f"it is flaky, yet failed in all {least} repeats of a run; no cause was confirmed"
        yield Listed(Section.UNCHECKED, test, reason)


def _wait_for_other_confirmation(bench: Bench, cause: Cause) -> Wait:
    ledger = bench.ledger
    return Wait(lambda: cause.id in ledger.filed or cause.id not in ledger.confirming)


async def _cause_of(bench: Bench, suspect: Suspect, turns: Turns) -> Cause | None:
    test, witness, known = suspect.test, suspect.witness, bench.known
    present = {*witness.earlier(test), *witness.files}
    filed = filter(None, map(Cause.of, bench.ledger.filed.values()))
    causes = [
        c for c in filed if c.brittle == known.fails_alone(test) and c.culprits[-1] in present
    ]
    if cause := await first(lambda c: fits(c, test, turns), [c for c in causes if not c.before]):
        return cause
    return await find_cause(bench, suspect, turns)


async def _first_alike(bench: Bench, cause: Cause, test: str, turns: Turns) -> Cause:
    """Of several tests that do the same, the suite's first is blamed, whichever run showed it."""
    (culprit,), place = cause.steps, bench.suite.position.get
    names = [leak.name for leak in bench.known.leaks_of(culprit) if leak.harm > Harm.LOW]
    earlier = [t for t in alike(bench, cause, names) if place(t, 0) < place(culprit, 0)]
    return await first(lambda c: fits(c, test, turns), map(cause.with_last, earlier), 2) or cause


async def _find_finding_of_same_state(bench: Bench, cause: Cause, test: str) -> Finding | None:
    """Return the finding of `test` whose culprit this one can replace, with the same state."""
    for finding in bench.ledger.affecting(test):
        known_cause = Cause.of(finding)
        if not (known_cause and finding.proved) or finding.rates or finding.id == cause.id:
            continue
        others = alike(bench, known_cause, list(bench.ledger.about[finding.id]))
        is_alike = len(cause.steps) == 1 and cause == known_cause.with_last(cause.steps[0])
        if is_alike and cause.steps[0] in others:
            turns = turning(bench, test, EQUIVALENT_CULPRIT_REPEATS)
            return finding if await fits(cause, test, turns) else None
    return None


async def _is_declared(bench: Bench, cause: Cause, test: str) -> bool:
    """The project has told a plugin such as pytest-order that the test comes after these."""
    items, setters = bench.suite.items, list(filter(is_test, cause.steps))
    marked = any(items[t].declares_order for t in (test, *setters) if t in items)
    if not (cause.brittle and setters and marked):
        return False
    backwards = await bench.runs.once(RunShape.of(test, *cause.steps))
    return list(backwards.results)[-1:] == [test]


async def _extend(bench: Bench, finding: Finding, cause: Cause, tests: list[str]) -> Stream:
    """Adds those of the tests that a confirmed cause turns too."""
    known, bench = bench.known, bench.to(f"more tests of finding {finding.id}")
    usual = [
        test
        for test in dict.fromkeys(tests)
        if (alone := known.alone[test]).failed == cause.brittle
        and not (alone.failure_rate or alone.fresh)
    ]
    fitting = await those(lambda test: fits(cause, test, turning(bench, test)), usual)
    for test in list(fitting):
        if (await bench.runs.once(cause.shape(test))).outcome(test) is Outcome.CRASHED:
            fitting.remove(test)
            yield Plan([_note_crash(bench, cause, test)])
    kept = await steady(bench, cause, fitting) if fitting else []
    # Where some parameters of a function turn by the hash seed, the rest may have held by luck.
    varying = {function_of(test) for test in fitting if test not in kept and "[" in test}
    if doubted := [test for test in fitting if function_of(test) in varying]:
        probe = next(test for test in doubted if test not in kept)
        yield Plan([sample_alone(bench, probe)])
        for test in doubted if known.alone[probe].closed else ():
            yield Listed(Section.FLAKY, test, "its parameter differs with the hash seed")
            yield replace(known.alone[test], closed=True)
    yield Found(replace(finding, affected=tuple(t for t in kept if not known.alone[t].closed)))


async def _note_crash(bench: Bench, cause: Cause, test: str) -> Stream:
    yield Listed(Section.NOTES, test, f"pytest itself dies in it after {', '.join(cause.culprits)}")
    yield replace(bench.known.alone[test], closed=True)
