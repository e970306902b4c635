"""What earlier searches found or left unresolved. It is tried first."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from isolation_suite.model.finding import Finding, Unresolved
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape, file_of, is_test
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant, Status
from isolation_suite.search.investigate.alone import sample_alone
from isolation_suite.search.investigate.recheck import recheck
from isolation_suite.search.lab import WHOLE
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import Listed, Plan, Retried, Section, Seen, Stream, Wait
from isolation_suite.search.tasks import each


async def saved(
    invariants: Sequence[Invariant],
    findings: Sequence[Finding],
    unresolved: Sequence[Unresolved],
    bench: Bench,
) -> Stream:
    present = []
    for finding in findings:
        involved = (*finding.culprits, *finding.affected[:1])
        if bench.concerns(finding) and finding.id not in bench.ledger.filed:
            if gone := next((name for name in involved if _is_gone(bench, name)), None):
                yield Listed(Section.GONE, finding.id, f"{gone} was renamed, deleted or deselected")
            elif _can_run(bench, finding.shape):
                present.append(finding)
                continue
        yield Retried(finding.id)
    shapes = [shape for finding in present for shape in _shapes_showing(finding)]
    for each_one in unresolved:
        if _can_run(bench, each_one.shape):
            shapes += [
                each_one.shape,
                *[RunShape.of(each_one.name)] * (each_one.name in bench.suite),
            ]
    shapes = [s for s in dict.fromkeys(shapes) if not any(_is_gone(bench, p) for p in s.paths)]

    async def retry() -> Stream:
        yield Seen(await each(lambda shape: bench.runs.once(shape, WHOLE), shapes))

    if shapes:
        yield Plan([retry()], sum(map(bench.cost, shapes)))
    for each_one in unresolved:
        yield Retried(each_one.name)
    yield Wait(lambda: bench.ledger.finished(VERDICTS))
    missing = [finding for finding in present if finding.id not in bench.ledger.filed]
    yield Plan([_settle(invariants, bench, finding) for finding in missing])


async def _settle(invariants: Sequence[Invariant], bench: Bench, finding: Finding) -> Stream:
    """Not being found again is not enough: it must pass a replay, or stay in the report."""
    folder = Path(bench.options.project.folder)
    answer = await recheck(invariants, bench.runs, bench.known, folder, finding)
    if answer.status is Status.FIXED:
        yield Listed(Section.FIXED, finding.id, "it no longer happens")
    elif answer.status is Status.GONE:
        yield Listed(Section.GONE, finding.id, answer.detail)
    elif finding.affected and not is_test(finding.affected[0]):
        return  # Only comparing collections finds it again.
    elif finding.kind == Kind.VICTIM and bench.known.fails_alone(test := finding.affected[0]):
        yield Plan([sample_alone(bench, test)])  # That one run alone may have failed by chance.
        yield Seen([await bench.runs.once(finding.shape, WHOLE)])
        yield Wait(lambda: bench.ledger.finished(VERDICTS))
    yield Retried(finding.id)


def _can_run(bench: Bench, shape: RunShape) -> bool:
    possible = not shape.under_fault or (bench.may_inject and shape.fault in bench.faults)
    return possible and (not shape.workers or bench.suite.setup.has_xdist)


def _is_gone(bench: Bench, name: str) -> bool:
    if is_test(name) and file_of(name) not in bench.ledger.lists[Section.UNCHECKED]:
        return name not in bench.suite.items
    return not Path(bench.options.project.folder, file_of(name)).exists()


def _shapes_showing(finding: Finding) -> list[RunShape]:
    """A brittle test needs its passing run as well as its failing one."""
    shapes = [finding.shape]
    for test in filter(is_test, finding.affected):
        if finding.kind == Kind.BRITTLE:
            shapes += [RunShape.of(*finding.culprits, test), RunShape.of(test)]
        elif finding.kind in (Kind.VICTIM, Kind.COLLECTION):
            shapes.append(RunShape.of(*finding.culprits, test))
    return shapes
