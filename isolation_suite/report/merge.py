"""Joins the reports of a sharded search into the report of one search."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Aside, Coverage, Finding, Report, Shard, Work
from isolation_suite.model.kind import Kind
from isolation_suite.report.describe import new_first
from isolation_suite.report.signature import Signature

_Item = TypeVar("_Item", bound=Hashable)


def merge(shards: Sequence[tuple[Path, Report]]) -> Report:
    """The result does not depend on the order in which the shards are given."""
    _check(shards)
    reports = sorted((report for _, report in shards), key=lambda report: report.shard.index)
    found = [finding for report in reports for finding in report.findings]
    retried = {finding.id for finding in found if not finding.carried}
    retried.update(aside.name for report in reports for aside in (*report.fixed, *report.gone))
    found = [finding for finding in found if not (finding.carried and finding.id in retried)]
    found_ids = {finding.id for finding in found}
    flaky = _by_name(r.flaky for r in reports)
    gone = _by_name((r.gone for r in reports), without=found_ids)
    leaks = {(leak.owner, leak.name): leak for report in reports for leak in report.leaks}
    return replace(
        reports[0],
        sandbox=" and ".join(dict.fromkeys(report.sandbox for report in reports)),
        findings=_distinct(found),
        flaky=flaky,
        always_failing=_by_name((r.always_failing for r in reports), (a.name for a in flaky)),
        unchecked=_by_name(r.unchecked for r in reports),
        unresolved=_union(r.unresolved for r in reports),
        leaks=tuple(sorted(leaks.values(), key=lambda leak: (not leak.own, -leak.harm))),
        fail_on_leaks=any(report.fail_on_leaks for report in reports),
        notes=_union(r.notes for r in reports),
        fixed=_by_name((r.fixed for r in reports), found_ids | {aside.name for aside in gone}),
        gone=gone,
        coverage=_coverage(reports),
        shard=Shard(),
    )


def _check(shards: Sequence[tuple[Path, Report]]) -> None:
    first_path, first = shards[0]
    seen: dict[int, Path] = {}
    for path, report in shards:
        if _search(report) != _search(first):
            raise UsageError(
                f"{first_path} ({_search(first)}) and {path} ({_search(report)}) are of different "
                "searches. Give every shard the same --seed, shard count and pytest arguments."
            )
        if report.shard.index in seen:
            raise UsageError(
                f"shard {report.shard.index}/{report.shard.count} is given twice, in "
                f"{seen[report.shard.index]} and {path}. Give each shard once."
            )
        seen[report.shard.index] = path
    total = first.shard.count
    if missing := [f"{index}/{total}" for index in range(1, total + 1) if index not in seen]:
        raise UsageError(
            f"no report for shard {', '.join(missing)}, so part of the search is missing. "
            f"Run it with --seed {first.seed} and merge again."
        )


def _search(report: Report) -> str:
    arguments = report.project.pytest_args
    return f"seed {report.seed}, {report.shard.count} shards" + f", {arguments}" * bool(arguments)


def _distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    by_culprits: dict[tuple[str, tuple[str, ...]], Finding] = {}
    for finding in findings:
        key = (finding.kind, finding.culprits)
        by_culprits[key] = _joined(by_culprits[key], finding) if key in by_culprits else finding
    # Other culprits are not proved to break the same tests, so a finding goes only where one
    # that is kept already has all its victims. New ones lead, so that none hides behind an
    # accepted or carried one.
    kept: list[tuple[Finding, Signature]] = []
    for finding in new_first(sorted(by_culprits.values(), key=lambda f: -len(f.affected))):
        signature = Signature.of(finding)
        for index, (other, known) in enumerate(kept):
            if signature.harmed <= known.harmed and (
                known.explains(signature) or signature.explains(known)
            ):
                wider = _with_equivalents(other, finding)
                kept[index] = (wider, Signature.of(wider))
                break
        else:
            kept.append((finding, signature))
    return tuple(finding for finding, _ in kept)


def _joined(first: Finding, second: Finding) -> Finding:
    """Two findings with the same culprits. The better explained one gives the commands."""
    if not any(s.proved for s in first.state) and any(s.proved for s in second.state):
        first, second = second, first
    names = {state.name for state in first.state}
    return replace(
        first,
        affected=_union((first.affected, second.affected)),
        state=(*first.state, *(state for state in second.state if state.name not in names)),
        also_leaking=_union((first.also_leaking, second.also_leaking)),
        hidden_by=_union((first.hidden_by, second.hidden_by)),
        accepted=first.accepted and second.accepted,
        carried=first.carried and second.carried,
    )


def _with_equivalents(kept: Finding, duplicate: Finding) -> Finding:
    if kept.kind in (Kind.BRITTLE, Kind.WORKER_COLLISION):
        return kept
    names = _union((kept.also_leaking, duplicate.culprits, duplicate.also_leaking))
    return replace(kept, also_leaking=tuple(name for name in names if name not in kept.culprits))


def _coverage(reports: Sequence[Report]) -> Coverage:
    parts = [report.coverage for report in reports]
    cut = [
        f"shard {report.shard.index}: {report.coverage.cut_short}"
        for report in reports
        if report.coverage.cut_short
    ]
    work: dict[str, Work] = {}
    for each in chain.from_iterable(part.work for part in parts):
        total = work.get(each.what, Work(each.what, 0, 0))
        # What one shard did beyond its plan does not make up for what another left.
        done = min(each.done, each.planned)
        work[each.what] = Work(each.what, total.planned + each.planned, total.done + done)
    source_seconds: dict[str, float] = {}
    for source, seconds in chain.from_iterable(part.source_seconds for part in parts):
        source_seconds[source] = source_seconds.get(source, 0) + seconds
    source_executions: dict[str, int] = {}
    for source, count in chain.from_iterable(part.source_executions for part in parts):
        source_executions[source] = source_executions.get(source, 0) + count
    unfinished = [each.what for each in work.values() if each.done < each.planned]
    checked = _union(part.checked for part in parts)
    return Coverage(
        # Every shard collects the whole suite.
        tests=max(part.tests for part in parts),
        files=max(part.files for part in parts),
        runs=sum(part.runs for part in parts),
        generated_shapes=sum(part.generated_shapes for part in parts),
        seconds=sum(part.seconds for part in parts),
        checked=tuple(text for text in checked if not any(what in text for what in unfinished)),
        not_checked=_union(part.not_checked for part in parts),
        cut_short="; ".join(cut) or None,
        work=tuple(work.values()),
        seconds_left=sum(part.seconds_left for part in parts),
        source_seconds=tuple(source_seconds.items()),
        source_executions=tuple(source_executions.items()),
    )


def _union(groups: Iterable[Iterable[_Item]]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))


def _by_name(groups: Iterable[Iterable[Aside]], without: Iterable[str] = ()) -> tuple[Aside, ...]:
    first: dict[str, Aside] = {}
    for aside in chain.from_iterable(groups):
        first.setdefault(aside.name, aside)
    for name in without:
        first.pop(name, None)
    return tuple(first.values())
