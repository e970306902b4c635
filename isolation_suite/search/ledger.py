"""The verdicts so far, and the count of work done and left. Only the loop adds to it."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from isolation_suite.model.finding import Finding, Work
from isolation_suite.search.news import (
    Amended,
    Drawn,
    Found,
    Listed,
    Omitted,
    Retried,
    Sampled,
    Section,
)

Item = TypeVar("Item")
MOST_STATES = 5


def finding_id(kind: str, culprits: Sequence[str], *more: str) -> str:
    """Depends on nothing that a seed, a machine or an unrelated edit changes."""
    return hashlib.sha256(ascii([str(kind), *culprits, *more]).encode()).hexdigest()[:8]


class Ledger:
    def __init__(self) -> None:
        self.filed: dict[str, Finding] = {}
        self.about: dict[str, tuple[str, ...]] = {}
        self.lists: dict[Section, dict[str, str]] = {section: {} for section in Section}
        self.omitted: dict[str, str | None] = {}
        self.sampled_out: Counter[str] = Counter()
        self.retried: set[str] = set()
        self.suspected: set[str] = set()
        """The subjects of the cases that have no verdict yet."""
        self.confirming: set[str] = set()
        """The ids of the causes whose rounds are running."""
        self.drawn = 0
        self.planned: Counter[str] = Counter()
        self.done: Counter[str] = Counter()
        self.units: Counter[str] = Counter()
        self.units_left: dict[str, float] = defaultdict(float)

    def take(self, news: Found | Amended | Listed | Omitted | Sampled | Drawn | Retried) -> None:
        match news:
            case Found(finding, about):
                old = self.filed.get(finding.id)
                self.filed[finding.id] = _grown(old, finding) if old else finding
                self.about[finding.id] = joined(self.about.get(finding.id, ()), about)
            case Amended(id_, change):
                self.filed[id_] = change(self.filed[id_])
            case Listed(section, name, reason):
                self.lists[section].setdefault(name, reason)
            case Omitted(what, incomplete):
                self.omitted[what] = incomplete
            case Sampled(what, count):
                self.sampled_out[what] += count
            case Drawn():
                self.drawn += 1
            case Retried(name):
                self.retried.add(name)

    def finished(self, *sources: str) -> bool:
        return all(self.done[source] == self.planned[source] for source in sources)

    def work(self) -> tuple[Work, ...]:
        return tuple(Work(what, count, self.done[what]) for what, count in self.planned.items())

    def affecting(self, test: str) -> list[Finding]:
        return [finding for finding in self.filed.values() if test in finding.affected]

    def findings(self) -> list[Finding]:
        """One for each cause: culprits that break the same tests by the same state share one."""
        kept: dict[str, Finding] = {}
        for new in self.filed.values():
            same = next((old for old in kept.values() if self._covers(old, new)), None)
            if same:
                fellows = joined(same.also_leaking, new.culprits)
                kept[same.id] = replace(same, also_leaking=fellows)
            else:
                kept[new.id] = new
        return list(kept.values())

    def _covers(self, old: Finding, new: Finding) -> bool:
        return (
            (old.kind, self.about[old.id]) == (new.kind, self.about[new.id])
            and bool(old.proved and new.proved)
            and len(old.culprits) == len(new.culprits) == 1
            and set(new.affected) <= set(old.affected)
        )


def joined(*parts: Iterable[Item]) -> tuple[Item, ...]:
    return tuple(dict.fromkeys(item for part in parts for item in part))


def _grown(old: Finding, new: Finding) -> Finding:
    """Where no test fails, the state is what was written, and there can be more of it."""
    if old.is_proof_pending and not new.is_proof_pending:
        old, new = new, old
    named = {state.name for state in old.state}
    more = [] if old.affected else [state for state in new.state if state.name not in named]
    return replace(
        old,
        affected=joined(old.affected, new.affected),
        also_leaking=joined(old.also_leaking, new.also_leaking),
        state=(*old.state, *more[: max(0, MOST_STATES - len(old.state))]),
    )
