"""What is added to a finding once it is printed: who else does it, what hides it, how it is hit."""

from __future__ import annotations

import re
from dataclasses import replace

from isolation_suite.model.finding import Finding, ShrinkStep
from isolation_suite.model.kind import Kind
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape, files_of, folder_of, is_test, lies_in
from isolation_suite.search.bench import Bench
from isolation_suite.search.commands import run_plain
from isolation_suite.search.investigate.alone import turning
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.shrink import fits
from isolation_suite.search.knowledge import DEFAULT
from isolation_suite.search.news import Amended, Found, Stream
from isolation_suite.search.sources.names import CLEAN
from isolation_suite.search.tasks import those

EQUIVALENT_CULPRIT_REPEATS = 3


def alike(bench: Bench, cause: Cause, names: list[str]) -> list[str]:
    """The others that leak this state, and so may do what the last culprit does."""
    if cause.before:
        return []
    leakers = {owner for name in names for owner in bench.known.leakers(name)} - {*cause.steps}
    return bench.suite.sorted(o for o in leakers if is_test(o) == is_test(cause.steps[-1]))


async def add_surroundings(bench: Bench, id_: str, *, commands: bool = True) -> Stream:
    """Can be repeated as more becomes known. With `commands`, the slow parts are added too."""
    finding, names = bench.ledger.filed[id_], list(bench.ledger.about[id_])
    cause = Cause.of(finding)
    if cause is None or cause.before or finding.rates:
        return
    bench, test = bench.to(f"what else there is to finding {id_}"), finding.affected[0]
    turns = turning(bench, test, EQUIVALENT_CULPRIT_REPEATS)
    others = [o for o in alike(bench, cause, names) if o not in finding.affected]
    fellows = await those(lambda other: fits(cause.with_last(other), test, turns), others)
    yield Found(replace(finding, also_leaking=tuple(fellows)))
    if not commands:
        return
    hiding = await _hidden_by(bench.unhurried(), cause, test, names)
    yield Amended(id_, lambda old: replace(old, hidden_by=hiding))
    involved = [test] if cause.brittle else [*cause.steps, test]
    folders = tuple(dict.fromkeys(map(folder_of, involved)))
    nested = any(a != b and lies_in(a, b) for a in folders for b in folders)
    usable = not nested and set(folders) <= set(bench.suite.folders)
    for label, paths in [("folders", folders)] * usable + [("files", files_of(involved))]:
        if bench.ledger.filed[id_].everyday:
            return
        selected = bench.suite.tests_in(paths)
        is_default_run = tuple(bench.suite.files_in(paths)) == bench.suite.files
        if is_default_run and any(r.rank(test) == 0 for r in bench.known.orders.get(DEFAULT, ())):
            continue
        ahead = set(selected[: selected.index(test)])
        if cause.brittle or all(step in ahead for step in cause.steps if is_test(step)):
            async for news in add_everyday(bench, finding, paths, f"everyday {label}"):
                yield news


async def add_everyday(
    bench: Bench, finding: Finding, paths: tuple[str, ...], label: str | None
) -> Stream:
    """If plain pytest shows the finding when it is given these folders or files."""
    command, run = await run_plain(bench, RunShape(paths))
    if run.failed(finding.affected[0]):
        steps = [ShrinkStep(label, len(run.results))] if label else []
        yield Amended(finding.id, lambda old: with_steps(replace(old, everyday=command), *steps))


def with_steps(finding: Finding, *steps: ShrinkStep) -> Finding:
    *wider, minimal = finding.shrinking
    ordered = sorted(dict.fromkeys([*wider, *steps]), key=lambda step: -step.tests)
    return replace(finding, shrinking=(*ordered, minimal))


async def _hidden_by(bench: Bench, cause: Cause, test: str, names: list[str]) -> tuple[str, ...]:
    """The tests that undo the leak, where the default order would otherwise show it."""
    known, culprit = bench.known, cause.steps[-1] if cause.steps else ""
    default = next(iter(known.orders.get(DEFAULT, ())), None)
    if cause.kind is not Kind.VICTIM or default is None or default.failed(test) is not False:
        return ()
    earlier = default.earlier(test)
    if culprit not in earlier or not bench.ledger.finished(CLEAN):
        return ()
    audience, leaks = known.audience(), [k for k in known.leaks_of(culprit) if k.name in names]
    between = audience.mask(earlier[earlier.index(culprit) + 1 :])
    readers = audience.readers(leak for leak in leaks if leak.words)
    words = [re.findall(r"\w+", leak.name)[1:] for leak in leaks if not leak.words]
    naming_keys = audience.using(word for own in words for word in own[-1:])
    naming_any = audience.using(word for own in words for word in own)
    # The second set can hold most of the suite.
    for candidates in dict.fromkeys([readers | naming_keys, readers | naming_any]):
        order = (*filter(is_test, cause.steps), *audience.members(candidates & between))
        if cleaners := await _find_cleaners(bench, order, culprit, names):
            return cleaners
    return ()


async def _find_cleaners(
    bench: Bench, order: tuple[str, ...], culprit: str, names: list[str]
) -> tuple[str, ...]:
    expected = bench.known.expected(order)
    method = Method(watch_tests=True, traced=frozenset([culprit]), expected=expected)
    run = await bench.runs.once(RunShape(order=order), method)
    changes = [leak for leak in run.leaks if leak.owner != culprit and leak.name in names]
    cleaning = [leak for leak in changes if bench.known.cleans(leak)] or changes[-1:]
    return tuple(dict.fromkeys(leak.owner for leak in cleaning))
