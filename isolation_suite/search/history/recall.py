"""Compares a history with this search's profile, and hands over the results that still hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from isolation_suite.model.finding import Finding, Shard
from isolation_suite.model.shape import file_and_line, file_of
from isolation_suite.project.prints import Prints
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant, Status
from isolation_suite.search.history.changes import AllTestsAffected, ChangeAnalysis
from isolation_suite.search.history.history import KEPT_LISTS, History
from isolation_suite.search.history.profile import compute_profile_checksums, group_import_leaks
from isolation_suite.search.investigate.locate import unlocated
from isolation_suite.search.investigate.recheck import recheck
from isolation_suite.search.lab import QUICK
from isolation_suite.search.needs import Needs
from isolation_suite.search.news import Found, Listed, Recalled, Section, Stream
from isolation_suite.search.progress import ANYTHING, IMPORTS, Progress
from isolation_suite.search.tasks import each

NOTE = "history"


def build_discard_note(reason: object) -> Listed:
    return Listed(Section.NOTES, NOTE, f"everything is searched anew, as {reason}")


async def recall(
    invariants: Sequence[Invariant], history: History, prints: Prints, bench: Bench
) -> Stream:
    """`prints` covers every file that the history or this search's profile depends on."""
    try:
        analysis = _analyze_changes(history, prints, bench)
        stale = _add_tests_of_findings(analysis, history)
        findings = [pair for pair in history.findings if stale.isdisjoint(_list_involved(pair[0]))]
        if not all(await each(lambda pair: _reproduces(invariants, bench, pair[0]), findings)):
            raise AllTestsAffected("a finding no longer happens, though nothing in it has changed")
    except AllTestsAffected as reason:
        yield build_discard_note(reason)
        return
    needs_of_unchanged = {name: own for name, own in history.needs.of.items() if name not in stale}
    yield Recalled(
        _build_progress(history, analysis, stale, bench),
        Needs(needs_of_unchanged, history.needs.paths),
        {file: leaks for file, leaks in history.import_leaks.items() if file not in stale},
    )
    for alone in history.alone:
        if alone.test not in stale:
            yield alone
    for finding, about in findings:
        is_located = _has_valid_lines(finding, history, prints, bench)
        yield Found(finding if is_located else unlocated(finding), about, is_located)
    for section in KEPT_LISTS:
        for name, reason_text in history.lists[section.name].items():
            if name in bench.suite and name not in stale:
                yield Listed(section, name, reason_text)


def _analyze_changes(history: History, prints: Prints, bench: Bench) -> ChangeAnalysis:
    if bench.known.start_up is None:
        raise AllTestsAffected("pytest's start-up could not be traced")
    needs = Needs()
    needs.merge(history.needs)
    needs.merge(bench.known.needs)
    analysis = ChangeAnalysis(bench, needs, [*bench.suite.files, *map(file_of, history.tests)])
    analysis.add_differences(history.prints, prints)
    old, new = history.profile, compute_profile_checksums(bench)
    if differing := old.imports.items() ^ new.imports.items():
        name = min(differing)[0]
        raise AllTestsAffected(f"importing the test files now leaves another value in {name}")
    audience = bench.known.audience()
    for name, leaks in group_import_leaks(bench.known).items():
        if old.import_contents[name] != new.import_contents[name]:
            analysis.add_tests(audience.members(audience.readers(leaks)))
    verified = {test for test, _ in old.tests.items() & new.tests.items()}
    analysis.add_tests({*history.tests, *bench.suite.tests} - verified)
    return analysis


def _add_tests_of_findings(analysis: ChangeAnalysis, history: History) -> set[str]:
    """Return the affected tests and files, with all those of each finding that has one of them.

    A cause may have hidden another.
    """
    while True:
        stale = analysis.list_affected()
        involved: set[str] = set()
        for finding, _ in history.findings:
            may_depend_on_imports = analysis.has_edited_imports and not finding.proved
            if may_depend_on_imports or not stale.isdisjoint(_list_involved(finding)):
                involved |= _list_involved(finding)
        if involved <= stale:
            return stale
        analysis.add_tests(involved)


def _list_involved(finding: Finding) -> set[str]:
    return {*finding.culprits, *finding.affected, *finding.also_leaking, *finding.hidden_by}


def _has_valid_lines(finding: Finding, history: History, prints: Prints, bench: Bench) -> bool:
    if finding.state and not finding.written_at:
        return False
    for frame in finding.list_frames():
        path = f"{bench.options.project.folder}/{file_and_line(frame)[0]}"
        old, new = history.prints.files.get(path), prints.files.get(path)
        if not (old and new and old.whole == new.whole):
            return False
    return True


async def _reproduces(invariants: Sequence[Invariant], bench: Bench, finding: Finding) -> bool:
    if finding.affected:
        run = await bench.runs.once(finding.shape, QUICK)
        if run.failed(finding.affected[0]):
            return True
    project = Path(bench.options.project.folder)
    answer = await recheck(invariants, bench.runs, bench.known, project, finding)
    return answer.status is Status.HAPPENS


def _build_progress(
    history: History, analysis: ChangeAnalysis, stale: set[str], bench: Bench
) -> Progress:
    suite = bench.suite
    progress = replace(history.progress, settled=history.progress.settled - {*suite.files})
    if history.shard not in (Shard(), bench.options.shard):
        progress.settled, progress.machine_done = set(), False
    if analysis.has_edited_functions:
        # Only a traced run shows whether a test executes an edited function after a leak.
        if suite.setup.traces_cheaply:
            progress.steps = {key: step for key, step in progress.steps.items() if step.traced}
        else:
            progress.steps = {}
            progress.settled &= {IMPORTS}
    effects = history.profile.effects
    progress.effects = {test: effects[test] for test in stale & progress.settled & effects.keys()}
    has_changes = bool(analysis.has_changes or stale)
    progress.forget([*stale, ANYTHING] if has_changes else [])
    if analysis.has_edited_imports:
        progress.forget([IMPORTS])
    progress.unchanged = not has_changes and progress.settled.issuperset(suite.tests)
    for file, tests in suite.by_file.items():
        if progress.settled.issuperset(tests):
            progress.settled.add(file)
    return progress
