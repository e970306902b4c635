"""Chooses the leaks with no victim that a maintainer would fix, one entry for each cause."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable

from isolation_suite.model.kind import Kind
from isolation_suite.model.state import ABSENT, ANEW, Harm, Leak, Store
from isolation_suite.search.audience import Audience
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.libraries import has_public_name

_LAST_ATTRIBUTE = re.compile(r"\.\w+(?=(\[[^]]*\]|\(\))*$)")
_GENERATED_NUMBER = re.compile(r"[0-9a-f]{8,}")
_CODE_PREFIXES = (
    "<function ",
    "<class ",
    "<module ",
    "<stub ",
    "<Mock",
    "<MagicMock",
    "<AsyncMock",
)


def list_leaks(bench: Bench) -> tuple[Leak, ...]:
    """Return the project's own state first, and within that the likeliest harm."""
    known = bench.known
    explained = {name for about in bench.ledger.about.values() for name in about}
    blocking_exit: set[str] = set()
    for finding in bench.ledger.filed.values():
        if finding.kind == Kind.BLOCKED_EXIT:
            blocking_exit.update(finding.culprits, finding.also_leaking)
    # The tracker also sees what other programs write meanwhile; the sandbox does not.
    written = {known.canon.shown(c.path) for run in known.first_runs[:1] for c in run.changes}
    listed: list[Leak] = []
    seen_causes: set[Hashable] = set()
    for leak in sorted(known.leaks(), key=lambda leak: bench.suite.position.get(leak.owner, -1)):
        if leak.store is Store.THREAD and leak.owner in blocking_exit:
            continue
        is_real = not leak.on_disk or leak.in_server or leak.name in written
        is_new = leak.name not in explained and bench.is_changed(leak.owner)
        if is_real and is_new and _is_worth_fixing(leak, known.audience()):
            causes = _list_causes(leak)
            if seen_causes.isdisjoint(causes):
                listed.append(leak)
            seen_causes.update(causes)
    ranked = sorted(listed, key=lambda k: (not k.own, -k.harm, k.owner, k.name))
    # The many attributes of one object must not crowd other objects out of the first few entries.
    counts: Counter[str] = Counter()
    index_in_holder = {}
    for leak in ranked:
        index_in_holder[leak.name] = counts[leak.holder]
        counts[leak.holder] += 1
    return tuple(sorted(ranked, key=lambda leak: (not leak.own, index_in_holder[leak.name])))


def _is_worth_fixing(leak: Leak, audience: Audience) -> bool:
    if leak.fixture or leak.warm_up:
        return False
    if leak.own:
        return leak.harm >= Harm.MEDIUM and (leak.on_disk or audience.is_meant(leak))
    # A library's private data is its own bookkeeping, unless a test has patched code into it.
    is_private = "._" in leak.name and not has_public_name(leak.name)
    return leak.harm >= Harm.HIGH and (not is_private or leak.after.startswith(_CODE_PREFIXES))


def _list_causes(leak: Leak) -> list[Hashable]:
    """Leaks that have any of these in common get one entry."""
    causes: list[Hashable] = [_GENERATED_NUMBER.sub("", leak.name)]
    if leak.store is Store.ITEM and leak.before == ABSENT:
        causes.append(("entries added to", leak.holder))
    is_in_an_object = leak.module and leak.holder != leak.module
    if is_in_an_object or not leak.own or leak.after.endswith(ANEW):
        causes.append(("one test's changes to", leak.owner, leak.holder))
    path_in_module = leak.name.removeprefix(f"{leak.module}.")
    if is_in_an_object and (attribute := _LAST_ATTRIBUTE.search(path_in_module)):
        causes.append(("the same attribute of other objects", attribute[0]))
    return causes
