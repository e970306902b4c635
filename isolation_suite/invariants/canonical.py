"""Canonical files keep their hash and mtime. A write counts even if it is put back."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from isolation_suite.invariants.guarded import caught
from isolation_suite.model.events import Frames
from isolation_suite.model.files import FileEffect
from isolation_suite.model.finding import State
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.wording import Wording
from isolation_suite.search.cases import Violation
from isolation_suite.search.investigate.writers import blaming_the_writer
from isolation_suite.search.knowledge import Knowledge

_UNTOUCHED = "(canonical)"


def check(run: Observation, known: Knowledge) -> Iterator[Violation]:
    """A change that landed also gets a violation with no owner: Python may not see every writer."""
    canon = known.canon

    def about(data: str, how: str, before: str = _UNTOUCHED, frames: Frames = ()) -> Violation:
        # New files of one type in one folder are one store.
        store = f"{os.path.dirname(data)}/*{os.path.splitext(data)[1]}"
        subject = canon.shown(store if canon.is_new_file(data) else data)
        return Violation(subject, run, State(data, before, how, written_at=frames))

    for seen, state in caught(run, Kind.PROTECTED_WRITE, _UNTOUCHED):
        violation = about(canon.data_of(state.name), state.after, state.before, state.written_at)
        yield replace(seen, subject=violation.subject, state=violation.state)
    # A refused rename or recursive delete touches none of its paths, whichever the guard names.
    refused = {c.owner for c in run.caught if c.kind == Kind.PROTECTED_WRITE}
    changed: dict[str, str] = {}
    for change in sorted(run.changes, key=lambda change: change.path):
        if change.change is not FileEffect.UNKNOWN and canon(change.path):
            data = canon.data_of(change.path)
            changed.setdefault(data, change.change if data == change.path else FileEffect.CONTENT)
    # A folder that was made only to hold a file is not worth a name of its own.
    holders = {str(folder) for path in changed for folder in PurePath(path).parents}
    changed = {p: str(c) for p, c in changed.items() if p not in holders or c != FileEffect.CREATED}
    for write in run.writes:
        if write.certain and canon(write.path):
            data = canon.data_of(write.path)
            if data in changed or not (write.owner in refused or data in holders):
                seen = about(data, changed.get(data, write.action), frames=write.frames)
                yield replace(seen, owner=write.owner, fixture=write.fixture, during=write.during)
    yield from map(about, changed, changed.values())


INVARIANT = blaming_the_writer(
    "canonical_files_are_unchanged",
    check,
    Kind.PROTECTED_WRITE,
    Wording("canonical data is written by {culprit}", "wrote"),
)
