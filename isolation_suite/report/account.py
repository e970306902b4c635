"""What every format says about the search as a whole: its lists, its coverage and its verdict."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from isolation_suite.model.finding import Aside, Project, Report
from isolation_suite.model.state import Leak
from isolation_suite.model.wording import format_count
from isolation_suite.report.describe import more
from isolation_suite.report.text import Code, Line


@dataclass(frozen=True)
class Section:
    title: str
    meaning: str
    items: tuple[Line, ...]

    def first(self, limit: int) -> tuple[Line, ...]:
        return self.items[:limit] + more(len(self.items) - limit)


def sections(report: Report) -> list[Section]:
    leaks = "they fail this search" if report.fail_on_leaks else "no victim yet"
    found = (
        Section("Flaky", "they pass and fail in the same run shape", _asides(report.flaky)),
        Section("Always failing", "no order is to blame", _asides(report.always_failing)),
        Section("Unchecked", "nothing is known about them", _asides(report.unchecked)),
        Section("Leaks", leaks, tuple(map(leak_line, report.leaks))),
        Section("Notes", "these fail nothing", _asides(report.notes)),
        Section("Fixed", "earlier findings that no longer happen", _asides(report.fixed)),
        Section(
            "Gone", "earlier findings whose tests were renamed or deleted", _asides(report.gone)
        ),
    )
    return [section for section in found if section.items]


def _asides(asides: tuple[Aside, ...]) -> tuple[Line, ...]:
    return tuple((Code(a.name), f": {a.reason}" if a.reason else "") for a in asides)


def leak_line(leak: Leak) -> Line:
    change = (Code(leak.before), " -> ", Code(leak.after))
    return (Code(leak.owner), " changes ", Code(leak.name), ": ", *change)


def effort(report: Report) -> str:
    coverage = report.coverage
    return (
        f"{format_count(coverage.tests, 'test')} in {format_count(coverage.files, 'file')}, "
        f"{format_count(coverage.runs, 'run')}, "
        f"{format_count(coverage.generated_shapes, 'generated shape')}, {coverage.seconds:,.1f} s"
    )


def setting(report: Report) -> str:
    return f"Seed {report.seed}, {report.sandbox} sandbox{openings(report.project)}"


def openings(project: Project) -> str:
    return ", network on" * project.network + "".join(f", {each} open" for each in project.allow)


def warning(project: Project) -> str:
    what = "every real service that they use" if project.network else ", ".join(project.allow)
    return (
        f"Your tests will now run many times over, and will change {what} each time. Nothing there "
        "is put back. Press Ctrl-C if it holds data that matters."
    )


def left(report: Report) -> list[str]:
    """What the search meant to do and did not."""
    coverage = report.coverage
    lines = [
        f"{work.what}: {work.planned - work.done:,} of {work.planned:,} left"
        for work in coverage.work
        if work.done < work.planned
    ]
    if coverage.cut_short and not lines:
        return [f"the rest of the search: {coverage.cut_short}"]
    return lines


def not_checked(report: Report) -> tuple[str, ...]:
    gaps = [*left(report), *report.coverage.not_checked]
    if report.shard.count > 1:
        gaps.append(f"the other shards: this is {report.shard.index} of {report.shard.count}")
    return tuple(gaps)


def verdict(report: Report) -> str:
    """One line that agrees with the exit status and admits what went unchecked."""
    accepted = sum(finding.accepted for finding in report.findings)
    carried = sum(finding.carried and not finding.accepted for finding in report.findings)
    new = len(report.findings) - accepted - carried
    noun = "new finding" if accepted or carried else "finding"
    parts = [format_count(new, noun) if new else f"no {noun}s"]
    if report.exit_status == 0:
        parts[0] += f" in {format_count(report.coverage.tests, 'test')}"
    if carried:
        parts.append(f"{format_count(carried, 'earlier finding')} not retried")
    if accepted:
        parts.append(f"{accepted:,} accepted")
    if report.fail_on_leaks and report.leaks:
        parts.append(format_count(len(report.leaks), "leak"))
    for asides, state in (
        (report.flaky, "flaky"),
        (report.always_failing, "always failing"),
        (report.unchecked, "unchecked"),
    ):
        if asides:
            parts.append(f"{len(asides):,} {state}")
    if left(report):
        why = report.coverage.cut_short
        parts.append(f"search cut short ({why})" if why else "search cut short")
        if report.coverage.seconds_left > 0:
            parts.append(f"needs about {format_duration(report.coverage.seconds_left)} more")
    elif report.coverage.not_checked:
        parts.append(f"{format_count(len(report.coverage.not_checked), 'check')} not made")
    if report.shard.count > 1:
        parts.append(f"shard {report.shard.index}/{report.shard.count} only")
    word = {0: "PASSED", 1: "FAILED", 3: "INCOMPLETE"}[report.exit_status]
    return f"{word}: {', '.join(parts)}"


def format_duration(seconds: float) -> str:
    """Rounded up, since people make a budget of it."""
    if seconds <= 90:
        return f"{ceil(seconds / 5) * 5} s"
    if seconds <= 90 * 60:
        return f"{ceil(seconds / 60)} min"
    return f"{ceil(seconds / 1800) / 2:,g} h"
