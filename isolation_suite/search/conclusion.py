"""Turns the state of a search, at any moment, into its report."""

from __future__ import annotations

import shlex
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from isolation_suite.model.finding import Aside, Coverage, Report, Unresolved
from isolation_suite.model.observation import Observation
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import OUTPUT_FOLDERS, RunShape
from isolation_suite.project.canon import is_cache
from isolation_suite.project.schemas import lacking
from isolation_suite.search.bench import Bench
from isolation_suite.search.forecast import estimate_remaining_ratio
from isolation_suite.search.investigate.locate import with_source
from isolation_suite.search.investigate.shrink import Suspect
from isolation_suite.search.leak_list import list_leaks
from isolation_suite.search.ledger import Ledger
from isolation_suite.search.loop import OUTSIDE, Loop
from isolation_suite.search.news import Section

_MOST_NOTED_FILES = 20


def conclude(
    loop: Loop, earlier: Report, seconds: float, stopped: str | None, *, final: bool = True
) -> Report:
    """`earlier` says how the search was set up, and holds what the last one left to this one.

    What is slow to work out is left to the final report.
    """
    bench, ledger, known = loop.bench, loop.bench.ledger, loop.bench.known
    lists = {section: dict(entries) for section, entries in ledger.lists.items()}
    blamed = {test for finding in ledger.filed.values() for test in finding.affected}
    folder = bench.options.project.folder
    found = [with_source(f, folder) for f in ledger.findings() if bench.concerns(f)]
    carried = [f for f in earlier.findings if f.id not in {*ledger.filed, *ledger.retried}]
    unresolved = {u.name: u for u in earlier.unresolved if u.name not in ledger.retried}
    if final:
        unresolved |= {u.name: u for u in _unresolved(loop, {*blamed, *lists[Section.FLAKY]})}
    for name, each in unresolved.items():
        lists[Section.UNCHECKED].setdefault(name, _smallest_so_far(each.shape))
    failing = {
        t: a.failure for t, a in known.alone.items() if a.failed and t not in known.passed_in
    }
    _withhold_verdicts(bench, lists, failing)
    apart = {*blamed, *lists[Section.FLAKY], *lists[Section.UNCHECKED]}
    apart.update(test for finding in carried for test in finding.affected)
    left = any(work.done < work.planned for work in ledger.work())
    reasons = [stopped] * (left or bool(carried)) + [*ledger.omitted.values()]
    return replace(
        earlier,
        findings=(*found, *carried),
        flaky=_asides(lists[Section.FLAKY], blamed),
        always_failing=_asides(failing, apart),
        unchecked=_asides(lists[Section.UNCHECKED], blamed),
        unresolved=tuple(unresolved.values()),
        leaks=list_leaks(bench) if final else (),
        notes=_asides(dict(_notes(bench)) | lists[Section.NOTES]),
        fixed=_asides(lists[Section.FIXED], ledger.filed),
        gone=_asides(lists[Section.GONE], ledger.filed),
        coverage=Coverage(
            tests=len(bench.suite.tests),
            files=len(bench.suite.files),
            runs=bench.runs.book.count,
            generated_shapes=ledger.drawn,
            seconds=round(seconds, 2),
            checked=tuple(_checked(bench)),
            not_checked=tuple(_list_not_checked(ledger)),
            cut_short=next(filter(None, reasons), None),
            work=ledger.work(),
            seconds_left=round(estimate_remaining_ratio(bench) * seconds, 1),
            source_seconds=tuple((k, round(v, 2)) for k, v in bench.runs.book.seconds.items()),
            source_executions=tuple(bench.runs.book.executions.items()),
        ),
    )


def _withhold_verdicts(
    bench: Bench, lists: dict[Section, dict[str, str]], failing: Mapping[str, str]
) -> None:
    """A test is unchecked where a server may be why it is flaky, or always fails."""
    unchecked = lists[Section.UNCHECKED]
    if why := bench.ledger.omitted.get(OUTSIDE):
        for test, seen in {**lists[Section.FLAKY], **failing}.items():
            unchecked.setdefault(test, f"{why}, and that may be why it fails ({seen})")
        lists[Section.FLAKY] = {}
    for test, failure in {**unchecked, **failing}.items() if bench.known.servers else ():
        if advice := lacking(failure):
            unchecked[test] = f"{failure}; {advice}"
    for test, failure in failing.items():
        if servers := bench.known.alone[test].servers:
            unchecked.setdefault(
                test,
                f"it always fails after using a private {servers[0]} server, which may differ "
                f"from yours ({failure}); fix or deselect it if it fails in plain pytest too",
            )


def _checked(bench: Bench) -> Iterator[str]:
    ledger, settled = bench.ledger, bench.known.progress.settled
    if number := len(settled.intersection(bench.suite.items)):
        yield f"by earlier searches: the tests that are unchanged since ({number:,})"
    yield from (name for name in ledger.planned if ledger.units[name] and ledger.finished(name))


def _list_not_checked(ledger: Ledger) -> Iterator[str]:
    for what, why in ledger.omitted.items():
        yield f"{what}: {why}" if why else what
    for what, count in ledger.sampled_out.items():
        if count:
            yield f"{what} (--keep-going runs them): {count:,}"


def _asides(entries: Mapping[str, str], skip: Container[str] = ()) -> tuple[Aside, ...]:
    return tuple(
        Aside(name, mask(why)) for name, why in sorted(entries.items()) if name not in skip
    )


def _unresolved(loop: Loop, settled: set[str]) -> Iterator[Unresolved]:
    """The subjects of open cases, each with the shortest run that is known to show it."""
    known, cases = loop.bench.known, loop.cases.unsettled()
    settled |= {name for about in loop.bench.ledger.about.values() for name in about}
    for invariant in dict.fromkeys(case.invariant for case in cases):
        own = [v for case in cases if case.invariant is invariant for v in case.violations]
        subjects = {violation.subject for violation in own} - settled
        shortest: dict[str, Observation] = {}
        for run in dict.fromkeys([*(v.run for v in own), *loop.bench.runs.real()]):
            for name in subjects.intersection(v.subject for v in invariant.check(run, known)):
                shortest[name] = min(shortest.get(name, run), run, key=lambda r: len(r.results))
        for name, run in shortest.items():
            yield Unresolved(name, Suspect(name, run).shape if name in run.results else run.shape)


def _smallest_so_far(shape: RunShape) -> str:
    order = shape.order or ()
    run = f"a run of {' '.join(order)}" if 0 < len(order) < 4 else "a longer run"
    run = f"a run of {len(order):,} tests" if len(order) >= 4 else run
    return f"the search ended before its verdict; {run} shows it, and the next search starts there"


def _notes(bench: Bench) -> Iterator[tuple[str, str]]:
    canon = bench.known.canon
    for folder in bench.suite.folders:
        if Path(folder).name in OUTPUT_FOLDERS:
            yield folder, "searched, though by default pytest skips a folder of this name"
    changes = [change for run in bench.known.first_runs[:1] for change in run.changes]
    paths = {change.path for change in changes}
    outermost = [
        change
        for change in changes
        if not (change.temporary or canon(change.path) or str(Path(change.path).parent) in paths)
        and not is_cache(Path(canon.shown(change.path)))
    ]
    for change in outermost[:_MOST_NOTED_FILES]:
        name = canon.shown(change.path)
        yield name, f"{change.change} by tests; if it matters, add --protect {shlex.quote(name)}"
