"""What a search stores for the next, and how the histories of shards are joined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from isolation_suite.model.finding import Finding, Shard
from isolation_suite.model.state import Leak
from isolation_suite.project.prints import Prints
from isolation_suite.search.history.profile import ProfileChecksums, compute_profile_checksums
from isolation_suite.search.loop import UNWATCHED, Loop
from isolation_suite.search.needs import Needs
from isolation_suite.search.news import Alone, Section
from isolation_suite.search.progress import ANYTHING, IMPORTS, Progress, Step
from isolation_suite.search.sources import names

KEPT_LISTS = Section.FLAKY, Section.NOTES


@dataclass(frozen=True)
class History:
    setting: str
    """A checksum of how the suite is run, and of what is installed."""
    shard: Shard
    """The shard whose part of the work the settled tests have had."""
    tests: list[str]
    prints: Prints
    profile: ProfileChecksums
    needs: Needs
    import_leaks: dict[str, list[Leak]]
    """By test file, what it leaves when it is imported alone."""
    progress: Progress
    findings: list[tuple[Finding, tuple[str, ...]]]
    """Each with its `Found.about`."""
    alone: list[Alone]
    lists: dict[str, dict[str, str]]


def can_build_history(loop: Loop) -> bool:
    """Return whether the profile is complete, and any earlier history was compared with it."""
    ledger = loop.bench.ledger
    has_begun = ledger.planned[names.SAVED] and ledger.planned[names.START_UP]
    return bool(has_begun) and ledger.finished(names.CLEAN, names.START_UP)


def build_history(loop: Loop, setting: str, prints: Prints) -> History:
    """Whatever has no verdict, or could not be checked, is left for the next search to repeat."""
    bench, ledger, known = loop.bench, loop.bench.ledger, loop.bench.known
    progress = replace(known.progress, settled=set(known.progress.settled), effects={})
    progress.searches += 1
    if ledger.planned[names.LEAKS] and ledger.finished(*ledger.planned):
        progress.settled.update(filter(bench.is_changed, known.usual))
        if bench.focus is None:
            progress.settled.add(IMPORTS)
            progress.machine_done |= bench.options.rounds is None
        progress.shapes = []
    unchecked = ledger.lists[Section.UNCHECKED].keys() - bench.uncollected
    if without_verdict := unchecked | loop.cases.subjects():
        progress.forget([*without_verdict, ANYTHING])
    if without_verdict.difference(known.tests) or ledger.omitted.get(UNWATCHED):
        progress.settled, progress.steps = set(), {}  # Any run may have been the one to show it.
    profile = compute_profile_checksums(bench)
    for test in without_verdict:
        profile.tests.pop(test, None)
    findings = []
    for finding in ledger.filed.values():
        if not finding.is_proof_pending:  # Its victim has no verdict yet, and is searched again.
            findings.append((finding, ledger.about[finding.id]))
    import_leaks = {f: known.on_import[f] for f in bench.suite.files if f in known.on_import}
    return History(
        setting,
        bench.options.shard,
        list(bench.suite.tests),
        prints,
        profile,
        known.needs,
        import_leaks,
        progress,
        findings,
        [alone for test, alone in known.alone.items() if test not in without_verdict],
        {section.name: ledger.lists[section] for section in KEPT_LISTS},
    )


def join_shards(histories: Sequence[History]) -> History | None:
    """Return None unless all shards searched the same files in the same way."""
    first = histories[0]
    files = {path: each for history in histories for path, each in history.prints.files.items()}
    needs = Needs()
    import_leaks: dict[str, list[Leak]] = {}
    steps: dict[str, Step] = {}
    lists: dict[str, dict[str, str]] = {name: {} for name in first.lists}
    for history in histories:
        has_same_files = all(files[path] == each for path, each in history.prints.files.items())
        has_same_imports = history.profile.imports == first.profile.imports
        if history.setting != first.setting or not (has_same_files and has_same_imports):
            return None
        needs.merge(history.needs)
        import_leaks |= history.import_leaks
        steps |= history.progress.steps
        for name, entries in history.lists.items():
            lists[name] |= entries
    progress = Progress(
        settled=first.progress.settled.intersection(*(h.progress.settled for h in histories)),
        steps=steps,
        machine_done=all(history.progress.machine_done for history in histories),
        searches=max(history.progress.searches for history in histories),
    )
    profile = replace(
        first.profile,
        tests=_intersect([history.profile.tests for history in histories]),
        effects=_intersect([history.profile.effects for history in histories]),
    )
    return replace(
        first,
        shard=Shard(),
        prints=replace(first.prints, files=files),
        profile=profile,
        needs=needs,
        import_leaks=import_leaks,
        progress=progress,
        findings=[each for history in histories for each in history.findings],
        alone=[alone for history in histories for alone in history.alone],
        lists=lists,
    )


def _intersect(mappings: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the entries that are equal in all of `mappings`."""
    common = dict(mappings[0])
    for mapping in mappings[1:]:
        common = {key: value for key, value in common.items() if mapping.get(key) == value}
    return common
