"""Repeats a cause until chance, forking and the hash seed are ruled out.

A round is a run with the culprits and one without. Rounds come after shrinking, so shrinking cannot
have picked them for agreeing.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb

from isolation_suite.model.finding import Finding, Rates, ShrinkStep
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.secrets import shown_failure
from isolation_suite.model.shape import Command, RunShape, files_of, function_of, is_test
from isolation_suite.model.state import PutBack
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.commands import run_plain
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.prove import Explanation, explain, suspected
from isolation_suite.search.investigate.shrink import Suspect
from isolation_suite.search.lab import AFTER_SET_UP, FRESH, QUICK
from isolation_suite.search.news import Found, Notice, Stream
from isolation_suite.search.tasks import each, in_background

_NUMBERED = re.compile(r"\[(.*-)?[A-Za-z_]+\d+[\]-]")
_TRIAL_ROUNDS = 2
_BATCH = 4
_OUTCOME_BY_KIND = {
    Kind.VICTIM: "failed after",
    Kind.BRITTLE: "failed alone, and passed after",
    Kind.COLLECTION: "failed after the import of",
    Kind.SECOND_RUN: "failed on the data from an earlier run of",
}


@dataclass(frozen=True)
class _Plain:
    """The commands with the culprits and without, as plain pytest ran them."""

    turning: Command
    alone: Command
    failing_run: Observation


@dataclass(frozen=True)
class _Confirmation:
    plain: _Plain
    explanation: asyncio.Future[Explanation]
    rates: Rates | None = None


async def confirm(bench: Bench, cause: Cause, suspect: Suspect, tries: int = 1) -> Stream:
    """File a finding if the cause holds. The caller asks `is_confirmed` afterwards.

    With one try, the cause must turn the test every time. With more, the rates must differ.
    """
    test, culprits = suspect.test, ", ".join(cause.culprits)
    bench = bench.to(f"confirming that {cause.culprits[-1]} turns {test}")
    if tries > 1:
        task = in_background(_confirm_by_rates(bench, cause, test, tries))
    else:
        task = in_background(_confirm_by_rounds(bench, cause, test))
    await asyncio.wait([task], timeout=effort.NOTICE_SECONDS)
    is_announced = not task.done() and tries == 1 and bench.focus is None
    if is_announced:
        outcome = _OUTCOME_BY_KIND[cause.kind]
        yield Notice(f"unconfirmed: {test} {outcome} {culprits}. Repeating it to rule out chance.")
    confirmation = await task
    if confirmation is None:
        if is_announced:
            yield Notice(
                f"not confirmed: the repeats for {test} disagreed, so nothing is blamed yet."
            )
        return
    plain, rates = confirmation.plain, confirmation.rates
    if not confirmation.explanation.done():
        early = _write_up(bench, cause, suspect, plain, Explanation(), rates).finding
        # Only the state would show whether the failure prints a leaked secret.
        yield Found(replace(early, failure="", is_proof_pending=True))
    yield _write_up(bench, cause, suspect, plain, await confirmation.explanation, rates)


def is_confirmed(bench: Bench, cause: Cause, test: str) -> bool:
    finding = bench.ledger.filed.get(cause.id)
    return finding is not None and test in finding.affected


async def _confirm_by_rates(
    bench: Bench, cause: Cause, test: str, tries: int
) -> _Confirmation | None:
    plain = await _plain(bench, cause, test, tries)
    rates = await _rates(bench, cause, test, tries) if plain else None
    if not (plain and rates):
        return None
    explanation = in_background(_explain_by_chance(bench, cause, test))
    await asyncio.wait([explanation], timeout=effort.PROOF_WAIT_SECONDS)
    return _Confirmation(plain, explanation, rates)


async def _confirm_by_rounds(bench: Bench, cause: Cause, test: str) -> _Confirmation | None:
    if not await _hold(bench, cause, [test], [(AFTER_SET_UP, None)] * _TRIAL_ROUNDS):
        return None
    start_time = time.monotonic()
    explanation = in_background(explain(bench, cause, test))
    plain, kept, is_minimal = await asyncio.gather(
        _plain(bench, cause, test, 1),
        steady(bench, cause, [test], effort.FORKED_ROUNDS - _TRIAL_ROUNDS, AFTER_SET_UP),
        _is_minimal(bench, cause, test),
    )
    if plain and kept and is_minimal:
        # A proof spares the further rounds, which take about as long as these have.
        timeout = max(effort.PROOF_WAIT_SECONDS, time.monotonic() - start_time)
        await asyncio.wait([explanation], timeout=timeout)
        fresh_count = effort.FRESH_ROUNDS_WHEN_IN_DOUBT
        if _list_numbered_tests(bench, cause, [test]):  # Each hash seed had sessions of its own.
            fresh_count = max(0, fresh_count - len(_list_hash_seeds(bench)))
        if await _holds_in_new_sessions(bench, cause, test, fresh_count, explanation):
            return _Confirmation(plain, explanation)
    explanation.cancel()
    return None


async def _holds_in_new_sessions(
    bench: Bench,
    cause: Cause,
    test: str,
    round_count: int,
    explanation: asyncio.Future[Explanation],
) -> bool:
    """While `explanation` may yet make them needless, the rounds start only as cores allow."""
    while round_count and not (explanation.done() and explanation.result().rules_out_chance):
        batch_size = round_count
        if not explanation.done():
            batch_size = min(round_count, max(1, bench.options.jobs // 2))
        if not await _hold(bench, cause, [test], [(FRESH, None)] * batch_size):
            return False
        round_count -= batch_size
    return True


async def steady(
    bench: Bench,
    cause: Cause,
    tests: Sequence[str],
    fork_count: int = effort.FORKED_ROUNDS + 1,
    method: Method = QUICK,
) -> list[str]:
    """Those that the cause turns in every round. They share rounds, each with its leaks undone.

    `method` may share session fixtures only if a proof or further new sessions are to follow.
    """
    numbered = _list_numbered_tests(bench, cause, tests)
    others = [test for test in tests if test not in numbered]
    seeds = _list_hash_seeds(bench)
    # A round under another hash seed rules out chance too, so it takes the place of a forked one.
    numbered_fork_count = max(1, fork_count - len(seeds))
    kept_others, kept_numbered = await asyncio.gather(
        _filter_steady_tests(bench, cause, others, method, fork_count, ()),
        _filter_steady_tests(bench, cause, numbered, method, numbered_fork_count, seeds),
    )
    kept = {*kept_others, *kept_numbered}
    return [test for test in tests if test in kept]


def _list_numbered_tests(bench: Bench, cause: Cause, tests: Sequence[str]) -> list[str]:
    """Return those whose id may stand for other parameters under another hash seed.

    That does not matter where `cause` turns every test of the function.
    """
    finding = bench.ledger.filed.get(cause.id)
    turned = {*tests, *(finding.affected if finding else ())}
    mixed_functions: set[str] = set()
    for file in files_of(tests):
        unturned = (test for test in bench.suite.by_file.get(file, ()) if test not in turned)
        mixed_functions.update(map(function_of, unturned))
    return [t for t in tests if _NUMBERED.search(t) and function_of(t) in mixed_functions]


def _list_hash_seeds(bench: Bench) -> list[int]:
    return list(dict.fromkeys(bench.options.hash_seed(1 + n) for n in range(effort.HASH_SEEDS)))


async def _filter_steady_tests(
    bench: Bench,
    cause: Cause,
    tests: Sequence[str],
    method: Method,
    fork_count: int,
    hash_seeds: Sequence[int],
) -> list[str]:
    if len(tests) > 1:
        put_back = PutBack(None, None, frozenset(tests))
        method = replace(method, put_back=put_back, expected=bench.known.expected(tests))
    unshared = replace(method, shares_set_up=False)
    rounds = [(method, None)] * fork_count + [(replace(unshared, fresh=True), None)]
    held = await _hold(bench, cause, tests, rounds)
    apart = [test for test in tests if test not in held and len(tests) > 1]
    held = await _hold(bench, cause, held, [(unshared, seed) for seed in hash_seeds])
    singly = await each(lambda test: steady(bench, cause, [test]), apart)
    return [*held, *(test for kept in singly for test in kept)]


def one_sided_fisher(more: int, fewer: int, runs: int) -> float:
    """The chance that one of two equal samples gets at least `more` of all their events."""
    events = more + fewer
    ways = sum(comb(runs, k) * comb(runs, events - k) for k in range(more, events + 1))
    return ways / comb(2 * runs, events)


async def _hold(
    bench: Bench, cause: Cause, tests: Sequence[str], rounds: Sequence[tuple[Method, int | None]]
) -> list[str]:
    if not tests:
        return []
    pairs = await each(lambda how: _round(bench, cause, tests, *how), rounds)
    return [test for test in tests if all(_agree(bench, one, other, test) for one, other in pairs)]


async def _round(
    bench: Bench, cause: Cause, tests: Sequence[str], method: Method, seed: int | None = None
) -> list[Observation]:
    def seeded(shape: RunShape) -> RunShape:
        return replace(shape, hash_seed=seed, before=tuple(map(seeded, shape.before)))

    shapes = cause.shape(*tests), RunShape.of(*tests)
    return await each(lambda shape: bench.runs.again(seeded(shape), method), shapes)


def _agree(bench: Bench, turned: Observation, unturned: Observation, test: str) -> bool:
    known = bench.known
    return known.turned(turned, test) and unturned.failed(test) is known.fails_alone(test)


async def _rates(bench: Bench, cause: Cause, test: str, tries: int) -> Rates | None:
    after = alone = runs = 0
    while one_sided_fisher(after, alone, runs) > effort.SIGNIFICANT:
        hopeless = runs >= 2 * _BATCH and (2 * alone > after + _BATCH or runs > tries * (after + 1))
        if hopeless or runs >= effort.MOST_PAIRS:
            return None
        for turned, unturned in await each(
            lambda _: _round(bench, cause, [test], FRESH), range(_BATCH)
        ):
            after += bench.known.turned(turned, test)
            alone += bench.known.turned(unturned, test)
            runs += 1
    return Rates(runs - alone, runs - after, runs) if cause.brittle else Rates(after, alone, runs)


async def _explain_by_chance(bench: Bench, cause: Cause, test: str) -> Explanation:
    """One passing run proves something only where the test never passes with the state in place."""
    runs = await each(lambda n: bench.runs.once(cause.shape(test), nth=n), range(effort.SAMPLE))
    always = not cause.brittle and all(run.failed(test) for run in runs)
    return await (explain if always else suspected)(bench, cause, test)


async def _plain(bench: Bench, cause: Cause, test: str, tries: int) -> _Plain | None:
    shapes = cause.shape(test), RunShape.of(test)
    for nth in range(tries > 1, tries + (tries > 1)):
        runs = await asyncio.gather(*(run_plain(bench, shape, nth) for shape in shapes))
        (turning, turned), (alone, unturned) = runs
        failing = unturned if cause.brittle else turned
        if _agree(bench, turned, unturned, test) and test not in failing.excused:
            return _Plain(turning, alone, failing)
    return None


async def _is_minimal(bench: Bench, cause: Cause, test: str) -> bool:
    """One lucky run while shrinking must not leave an innocent step among the culprits."""
    shapes = [less.shape(test) for less in cause.smaller()] * 2
    runs = await each(lambda shape: bench.runs.again(shape, AFTER_SET_UP), shapes)
    return not any(bench.known.turned(run, test) for run in runs)


def _write_up(
    bench: Bench,
    cause: Cause,
    suspect: Suspect,
    plain: _Plain,
    explanation: Explanation,
    rates: Rates | None,
) -> Found:
    test, names = suspect.test, explanation.names
    own = [k for step in cause.steps for k in bench.known.leaks_of(step) if k.name in names]
    values = [state.before + state.after for state in explanation.state]
    values += (leak.before + leak.after for leak in explanation.proved)
    result = plain.failing_run.results.get(test)
    finding = Finding(
        id=cause.id,
        kind=cause.kind,
        culprits=cause.culprits,
        affected=(test,),
        state=explanation.state,
        reproduce=plain.alone if cause.brittle else plain.turning,
        control=plain.turning if cause.brittle else plain.alone,
        shape=RunShape.of(test) if cause.brittle else cause.shape(test),
        fixture=next((leak.fixture for leak in (*explanation.proved, *own) if leak.fixture), None),
        line=bench.suite.line_of(cause.culprits[0]),
        failure=shown_failure(plain.failing_run.failure(test), values),
        symptom=plain.failing_run.describe_fatal_outcome(test),
        stack=result.stack if result else (),
        rates=rates,
        shrinking=(
            ShrinkStep("first seen", len(suspect.witness.results)),
            ShrinkStep("minimal", sum(map(is_test, cause.culprits)) + 1),
        ),
    )
    return Found(finding, names)
