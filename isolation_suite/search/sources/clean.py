"""Runs each test with no other test's leak in place. Most other sources plan from what it shows."""

from __future__ import annotations

from collections.abc import Awaitable, Container, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Priority
from isolation_suite.model.shape import RunShape, file_of, parent_of
from isolation_suite.model.state import Leak, fixture_name
from isolation_suite.search.audience import Audience, Clean
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.alone import run_alone
from isolation_suite.search.news import (
    Listed,
    Modelled,
    Plan,
    Section,
    Seen,
    Stream,
    Wait,
)
from isolation_suite.search.sources import names
from isolation_suite.search.sources.cache_fillers import CacheFillerLeads
from isolation_suite.search.sources.undone import WATCHING, hasty, turned, undoing
from isolation_suite.search.tasks import halves, in_background

READING = Method(watch_tests=True, traced=None, reads=True, touches=True)
_MAX_CACHE_USERS = 50
"""A library's cache that more tests use is its own bookkeeping. Only its writers are rerun."""


def after_clean(bench: Bench) -> Wait:
    return Wait(lambda: bench.ledger.finished(names.CLEAN))


async def clean(bench: Bench) -> Stream:
    known = bench.known
    if bench.is_short:  # It goes beside the first orders, so that their failures are shrunk fast.
        bench = _awaited(bench)
    if tests := [test for test in bench.runnable() if test not in known.usual]:
        yield Plan([_record(bench, tests)], bench.cost(RunShape(order=tuple(tests)), READING))
    if runs := [run for run, _ in known.clean]:
        bench.runs.lab.calibrate([*known.first_runs, *runs])


def _awaited(bench: Bench) -> Bench:
    return bench.on(names.CLEAN, Priority.AWAITED)


async def _record(bench: Bench, tests: Sequence[str]) -> Stream:
    known, earlier = bench.known, len(bench.known.clean)
    caches = set(known.caches)
    leads = CacheFillerLeads(bench)
    yield Plan([_run_clean(bench, tests), leads.follow_partial_runs(*_build_request(bench, tests))])
    bench, runs = _awaited(bench), [run for run, _ in known.clean[earlier:]]
    for run in runs[:1]:
        yield Plan([leads.follow_failures(run)])
    if order := _before_erasers(known.audience(), runs, known.caches):
        yield Modelled(await _read(bench.to("caches that tests clear"), order), frozenset())
    again = bench.runnable(_among_fillers(known.audience(), known.caches - caches, known.clean[:]))
    order = _ahead_of_teardown(bench, known.audience(), set(tests))
    last = bench.to("what the last tests of fixtures leave")
    ahead = in_background(_read(last, order)) if order else None
    yield Plan([_run_clean(bench, again)])
    if ahead:  # Only now, so that timing cannot change what is recorded.
        yield Modelled(await ahead, frozenset())


def _read(bench: Bench, tests: Sequence[str]) -> Awaitable[Observation]:
    return bench.runs.once(*_build_request(bench, tests))


def _build_request(bench: Bench, tests: Sequence[str]) -> tuple[RunShape, Method]:
    """Once a run has recorded the slow session fixtures, later ones can fork after them.

    The first test must use them, since it counts as clean whatever is in place.
    """
    method = replace(READING, set_up=bench.known.audience().set_up_ahead(tests[:1]))
    return RunShape(order=tuple(tests)), undoing(bench, tests, method)


async def _run_clean(bench: Bench, tests: Sequence[str]) -> Stream:
    """Those for which something could not be undone run again, until they come first."""
    if not tests:
        return
    known, run = bench.known, await _read(bench, tests)
    bench = _awaited(bench)
    yield Wait(lambda: bench.ledger.finished(names.SAVED))
    if fatal := [test for test, result in run.results.items() if result.outcome.fatal]:
        yield Plan([run_alone(bench, test) for test in fatal])
    # A test may have failed by what the watch cannot see. Few fail, so they are run apart.
    real = None
    if unwell := bench.runnable(test for test in run.results if run.rank(test)):
        real = await bench.runs.once(RunShape(order=tuple(unwell)))
        yield Seen([real])
        if any(real.rank(test) != run.rank(test) for test in unwell):  # One cleans for another.
            real = await _read(bench, unwell)
    lasting, strays = _lasting(run), {stray.test for stray in run.strays}
    ran = list(run.results)
    as_ever = (t for t in ran[1:] if not run.rank(t) or (real and real.rank(t) == run.rank(t)))
    good = [*ran[:1], *(test for test in as_ever if test not in strays)]
    spoiled = _after_any(lasting, ran).intersection(good)
    if spoiled:
        audience = Audience(ran, [(run, frozenset(ran))])
        near = {*lasting, *audience.members(audience.naming(chain(*lasting.values())))}
        good = [test for test in good if test not in spoiled or test not in near]
    yield Modelled(run, frozenset(good))
    if not good:
        yield Listed(Section.UNCHECKED, tests[0], "pytest did not get to run it")
    done = set(good or tests[:1])
    # What the others read and leave is recorded. It is enough to see that their outcomes hold.
    unproved = [test for test in good if test in spoiled]
    while unproved:
        check = await bench.runs.once(
            RunShape(order=tuple(unproved)), hasty(bench, (), unproved, WATCHING)
        )
        yield Modelled(check)
        done -= {*_lasting(check), *turned(check, known.usual), *unproved[: not check.results]}
        left = _after_any(_lasting(check), list(check.results)) | {*unproved} - {*check.results}
        unproved = [test for test in unproved if test in left and test in done]
    rest = bench.runnable(sorted((t for t in tests if t not in done), key=lasting.__contains__))
    parts = halves(rest) if 2 * len(rest) > len(tests) and not strays else [rest]
    for part in parts:  # In turn, so that timing cannot change what is recorded.
        yield Plan([_run_clean(bench, part)])


def _lasting(run: Observation) -> dict[str, list[Leak]]:
    """By test, what could not be undone."""
    found: dict[str, list[Leak]] = {}
    for leak in run.leaks:
        if leak.lasts:
            found.setdefault(leak.owner, []).append(leak)
    return found


def _after_any(some: Container[str], ran: Sequence[str]) -> set[str]:
    return set(list(dropwhile(lambda test: test not in some, ran))[1:])


def _fills(runs: Sequence[Observation]) -> Iterator[Leak]:
    return (k for run in runs for k in run.leaks if k.warm_up and k.words)


def _before_erasers(audience: Audience, runs: Sequence[Observation], caches: set[str]) -> list[str]:
    """Clearing a cache shows only once it is filled, and some that clear have run before that."""
    last = {leak.holder: leak for leak in _fills(runs) if leak.holder not in caches}
    wanted = 0
    for leak in last.values():
        filler = audience.mask([leak.owner])
        for mask in audience.erasing(leak) if filler else ():
            if not mask & filler and (earlier := mask & (filler - 1)):
                wanted |= filler | (earlier & -earlier) | 1 << earlier.bit_length() - 1
    return audience.members(wanted)[::-1]


def _among_fillers(audience: Audience, caches: set[str], clean: Clean) -> list[str]:
    """Those that used a cache while its entries were still taken for warm-ups."""
    wanted = 0
    for run, own in clean:
        ran = {test: index for index, test in enumerate(run.results)}
        fills: dict[str, list[Leak]] = {}
        for leak in run.leaks:
            if leak.warm_up and leak.holder in caches and leak.owner in ran:
                fills.setdefault(leak.holder, []).append(leak)
        for leaks in fills.values() if own else ():
            end = ran[leaks[-1].owner] if any(k.overwrites for k in leaks) else len(ran)
            meanwhile = audience.mask(list(ran)[ran[leaks[0].owner] : end])
            users = audience.using(word for leak in leaks for word in leak.words)
            wanted |= audience.mask(leak.owner for leak in leaks)
            if (meanwhile & users).bit_count() <= _MAX_CACHE_USERS:
                wanted |= meanwhile & users
    return audience.members(wanted)


def _ahead_of_teardown(bench: Bench, audience: Audience, tests: set[str]) -> list[str]:
    """The last test of a wider fixture leaves nothing in it, so it runs again before another."""
    users = {fixture_name(name): mask for name, mask in audience.users.items()}
    ending: dict[str, int] = {}
    for run, own in bench.known.clean:
        for event in run.torn_down:
            others = users.get(event.names[0], 0) & ~audience.mask([event.test])
            if event.hides and event.test in own and event.test in tests and others:
                ending[event.test] = ending.get(event.test, others) & others or others
    order: list[str] = []
    for test in bench.suite.sorted(ending):
        near = ending[test] & audience.mask(bench.suite.by_file[file_of(test)])
        partners = audience.members(near or ending[test])
        order += [
            test,
            max(partners, key=lambda t: (parent_of(t) == parent_of(test), t not in ending)),
        ]
    return list(dict.fromkeys(order))
