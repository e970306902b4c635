"""Shrinks a run in which a test's outcome turned to its cause."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape, file_of, files_of
from isolation_suite.model.state import Harm, Leak
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.reduce import reduce, weaken
from isolation_suite.search.tasks import first, halves

_FEW = 4
_SLOW_SECONDS = 0.25
_LONG_RUN_TESTS = 200
Turns = Callable[[RunShape], Awaitable[bool]]
_Guess = tuple[tuple[str, ...], tuple[str, ...]]
_Staged = tuple[int, str]


class _ProfileArrived(Exception):
    """The tests that leak are now known, and trying those costs less than bisecting a long run."""


@dataclass(frozen=True)
class Suspect:
    test: str
    witness: Observation
    """A run in which its outcome was not the one that it has alone."""

    @property
    def shape(self) -> RunShape:
        """The witness's, without what ran after the test."""
        shape = self.witness.shape
        order = (*self.witness.earlier(self.test), self.test)
        return shape if shape.workers else replace(shape, order=order)


def is_named(leak: Leak, failure: str) -> bool:
    """The failure mentions the file, or the key, that the leak is about."""
    if leak.in_server:
        return any(word in failure for word in re.findall(r"table \S*?(\w+)(?: |$)", leak.name))
    if leak.on_disk:
        return leak.name.rpartition("/")[2] in failure
    return leak.name.endswith("']") and leak.name[leak.name.rfind("['") + 1 : -1] in failure


async def find_cause(bench: Bench, suspect: Suspect, turns: Turns) -> Cause | None:
    test, witness = suspect.test, suspect.witness
    brittle = bench.known.fails_alone(test)
    steps = await _in_one_run(bench, suspect, witness.earlier(test), turns)
    if steps is None and (witness.shape.workers or (brittle and witness.shape.before)):
        # What another worker or an earlier run left on disk may do the same in one serial run.
        past = [t for run in witness.shape.before for t in bench.suite.tests_of(run)]
        earlier = dict.fromkeys([*past, *witness.earlier(test, any_worker=True)])
        earlier.pop(test, None)
        paths = () if witness.shape.before else witness.shape.paths
        wider = replace(witness, shape=RunShape(paths), files=bench.suite.files_in(paths or "."))
        steps = await _in_one_run(bench, Suspect(test, wider), list(earlier), turns)
    if steps is not None:
        return await tighten(Cause(tuple(steps), brittle), test, turns)
    if witness.shape.before and not brittle:
        return await _over_several_runs(bench, suspect, turns)
    return None


async def tighten(cause: Cause, test: str, turns: Turns) -> Cause | None:
    """Blame no step that can be left out, and no test where importing its file is enough."""
    while cause.steps:
        smaller = await first(lambda less: turns(less.shape(test)), cause.smaller(), 2)
        if smaller is None:
            return cause
        cause = smaller
    return cause if cause.before else None


async def fits(cause: Cause, test: str, turns: Turns) -> bool:
    """The cause turns this test, and no less of it does."""
    if test in cause.steps:
        return False
    return await turns(cause.shape(test)) and await tighten(cause, test, turns) == cause


async def _in_one_run(
    bench: Bench, suspect: Suspect, earlier: Sequence[str], turns: Turns
) -> list[str] | None:
    """First the tests, likeliest first and on imports that are warm; then the imports."""
    test, witness = suspect.test, suspect.witness
    try:
        culprits = await _find_culprit_tests(bench, suspect, earlier, turns)
    except _ProfileArrived:  # The runs so far are remembered, so none is made twice.
        culprits = await _find_culprit_tests(bench, suspect, earlier, turns)
    if culprits is None:
        return None

    def importing(files: Sequence[str]) -> Awaitable[bool]:
        return turns(RunShape.of(*files, *culprits, test))

    if culprits and await importing([]):
        return culprits
    others = [file for file in witness.files if file != file_of(test)]
    # Its own file counts only if it must be imported early.
    for files in (_list_likely_imports(bench, others, test), others, witness.files):
        if files and await importing(files):
            return [*await reduce(files, importing), *culprits]
    return None


def _list_likely_imports(bench: Bench, files: Sequence[str], test: str) -> list[str]:
    """Return the files whose import leaves something that `test` names, if they are few.

    Each step of bisecting all files has to collect anew, which takes seconds in a large suite.
    """
    audience, likely_files = bench.known.audience(), []
    test_mask = audience.mask([test])
    for file in files:
        if audience.naming(bench.known.leaks_of(file)) & test_mask:
            likely_files.append(file)
    return likely_files if 2 * len(likely_files) < len(files) else []


async def _find_culprit_tests(
    bench: Bench, suspect: Suspect, earlier: Sequence[str], turns: Turns
) -> list[str] | None:
    """Return the fewest of `earlier` that turn the test, or None if all of them do not."""
    had_profile = bool(bench.known.clean)

    async def turns_after(paths: tuple[str, ...], tests: Sequence[str]) -> bool:
        if len(tests) > _LONG_RUN_TESTS and bench.known.clean and not had_profile:
            raise _ProfileArrived
        return await turns(RunShape(paths, (*tests, suspect.test)))

    guesses = _guesses(bench, suspect, earlier)
    at_once = len(guesses) if bench.is_short and effort.is_sleepy([suspect.witness]) else 1
    shown = await first(lambda guess: turns_after(*guess), guesses, at_once)
    if shown is None:
        return None
    paths, tests = shown
    return await reduce(tests, partial(turns_after, paths))


def _guesses(bench: Bench, suspect: Suspect, earlier: Sequence[str]) -> list[_Guess]:
    """Paths and earlier tests that may be enough, the cheapest and likeliest first."""
    test, witness, known = suspect.test, suspect.witness, bench.known

    def in_order(tests: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(set(tests).__contains__, earlier))

    failure = witness.failure(test) or known.alone[test].failure
    ranked = likeliest(bench, earlier, test, failure)
    widest = sorted(ranked, key=lambda t: -sum(k.harm is Harm.HIGH for k in known.leaks_of(t)))
    near = [t for t in ranked[:_FEW] if file_of(t) == file_of(test)]
    guesses: list[Sequence[str]] = [[], ranked[:1], [*ranked[:_FEW], *widest[:_FEW]]]
    # A test may pollute only when it fails, as the victim of a culprit that is already known.
    blamed = {name for finding in bench.ledger.filed.values() for name in finding.culprits}
    if not blamed.isdisjoint(earlier):
        guesses.insert(1, [t for t in earlier if t in blamed or witness.failed(t)])
    seconds = {t: witness.results[t].seconds for t in earlier if t in witness.results}
    quick = [t for t in earlier if seconds.get(t, 0) < _SLOW_SECONDS]
    if 2 * sum(seconds.get(t, 0) for t in quick) < sum(seconds.values()):
        guesses.append(quick)  # Bisecting is cheap without the few slow tests.
    own = [ranked[:1], near] if near and ranked[0] in near else []
    neighbours = tuple(t for t in earlier if file_of(t) == file_of(test))
    # Bisecting starts with these, and if one is enough, the whole run need not be repeated.
    long_halves = [*halves(earlier)][::-1] if len(earlier) > _LONG_RUN_TESTS else []
    return [
        *((files_of([test]), in_order(tests)) for tests in own),
        *((witness.shape.paths, in_order(tests)) for tests in guesses),
        *[(witness.shape.paths, neighbours)] * (2 * len(neighbours) < len(earlier)),
        *((witness.shape.paths, in_order(tests)) for tests in (ranked, *long_halves, earlier)),
    ]


def likeliest(bench: Bench, earlier: Sequence[str], test: str, failure: str) -> list[str]:
    """The leakers among `earlier`, the likeliest culprit for this test first."""
    leaks_of = bench.known.leaks_of
    names, holders = {k.name for k in leaks_of(test)}, {k.holder for k in leaks_of(test)}

    def score(leak: Leak) -> tuple[bool, int]:
        near = file_of(leak.owner) == file_of(test)
        shared = (leak.holder in holders) + 2 * (leak.name in names)
        return is_named(leak, failure), 2 * (leak.harm + near) + shared

    scores = {owner: max(map(score, leaks)) for owner in earlier if (leaks := leaks_of(owner))}
    return sorted(scores, key=scores.__getitem__)[::-1]  # Among equals, the nearest first.


async def _over_several_runs(bench: Bench, suspect: Suspect, turns: Turns) -> Cause | None:
    test, witness = suspect.test, suspect.witness
    runs = [*map(bench.suite.tests_of, witness.shape.before), witness.earlier(test)]
    last = len(runs) - 1
    everything = [(index, step) for index, run in enumerate(runs) for step in run]

    def cause_of(staged: Sequence[_Staged]) -> Cause:
        *before, steps = (tuple(s for i, s in staged if i == index) for index in range(len(runs)))
        return Cause(steps, before=tuple(filter(None, before)))

    def shows(staged: Sequence[_Staged]) -> Awaitable[bool]:
        return turns(cause_of(staged).shape(test))

    itself = [(index, step) for index, step in everything if step == test]
    on_disk = [s for s in everything if any(k.on_disk for k in bench.known.leaks_of(s[1]))]
    guess = await first(shows, filter(None, (itself, on_disk, everything)))
    if guess is None:
        return None

    def imported(staged: _Staged) -> _Staged:
        index, step = staged
        # A test that breaks itself stays: running it twice is the plainest way to see that.
        return (index, file_of(step)) if index < last and step != test else staged

    cause = cause_of(await weaken(await reduce(guess, shows), imported, shows))
    in_one_run = Cause(cause.culprits)
    if test not in cause.culprits and await turns(in_one_run.shape(test)):
        return await tighten(in_one_run, test, turns)
    return cause if cause.before else None
