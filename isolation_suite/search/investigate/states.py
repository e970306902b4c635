"""Words leaks as the state of a finding: the part that differs, under the name that users know."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

from isolation_suite.model.files import FileChange, FileEffect
from isolation_suite.model.finding import State
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import ABSENT, Harm, Leak, Store, outer_names
from isolation_suite.project.canon import Canon
from isolation_suite.search.investigate.libraries import in_public_words
from isolation_suite.search.investigate.trial import Trial
from isolation_suite.search.ledger import MOST_STATES

_MOST_PROVED = 50
_MODULE = re.compile(r"^sys\.modules\['([\w.]+)'\](?=\.)")


async def proved(needed: Sequence[Leak], trial: Trial) -> tuple[State, ...]:
    folders = {str(p) for leak in needed if leak.on_disk for p in PurePath(leak.name).parents}
    needed = [leak for leak in needed if leak.name not in folders]  # A file implies its folders.
    found: dict[str, State] = {}
    # What was cached comes last, as it often only repeats what was changed.
    for leak in sorted(needed, key=lambda leak: leak.harm is Harm.LOW)[:_MOST_PROVED]:
        parts = await _unlike_the_usual(leak, trial) if len(needed) <= MOST_STATES else []
        for state in map(in_public_words, parts or _states(leak)):
            before = f"{state.before} (when the test runs alone)" if parts else state.before
            found.setdefault(state.name, replace(state, before=before, proved=True))
    return tuple(found.values())


def suspects(leaks: Iterable[Leak]) -> tuple[State, ...]:
    return tuple(in_public_words(_states(leak)[0]) for leak in leaks)[:MOST_STATES]


def from_nothing(leak: Leak) -> Leak:
    return replace(leak, before=ABSENT, differing=())


def files_left(
    canon: Canon, changes: Iterable[FileChange], leaks: Sequence[Leak], failure: str
) -> tuple[State, ...]:
    """The sandbox also sees the files that the watch does not."""
    by_name = {leak.name: leak for leak in leaks}

    def state(change: FileChange) -> State:
        name = canon.shown(change.path)
        if (leak := by_name.get(name)) and leak.after.startswith("table "):
            return _states(leak)[0]
        before = ABSENT if change.change is FileEffect.CREATED else "(as checked out)"
        return State(name, before, f"({change.change.value})", store=Store.FILE)

    files = sorted(map(state, changes), key=lambda s: (s.name not in failure, s.name))
    named = [s for s in files if s.name in failure]
    served = suspects(leak for leak in leaks if leak.in_server)
    return (*reversed(named), *served, *files[len(named) :])[:MOST_STATES]


def _states(leak: Leak) -> list[State]:
    parts = leak.differing or [(leak.name, leak.before, leak.after)]
    return [_state(leak, *part) for part in parts]


def _state(leak: Leak, name: str, before: str, after: str) -> State:
    return State(name, before, after, store=leak.store, address=leak.name * (name != leak.name))


async def _unlike_the_usual(leak: Leak, trial: Trial) -> list[State]:
    """Where the victim would fill the same place itself, only the contents matter."""
    is_filled = leak.before in (ABSENT, "None") or leak.store is Store.CACHE
    if trial.cause.brittle or trial.cause.before or len(leak.contents) < 2 or not is_filled:
        return []
    by_import = leak.store is Store.MODULE
    method = Method(watch_tests=True, watch_imports=by_import, traced=None, contents=True)
    shape = RunShape.of(trial.test) if by_import else replace(trial.shape, order=(trial.test,))
    alone = await trial.runs.once(shape, method)
    usual = dict(part for own in alone.leaks if own.name == leak.name for part in own.contents)
    unlike = {name: text for name, text in leak.contents if usual and usual.get(name) != text}
    parts = [
        _state(leak, _MODULE.sub(r"\1", name), usual.get(name, ABSENT), text)
        for name, text in unlike.items()
        if unlike.keys().isdisjoint(outer_names(name))
    ]
    return parts[: MOST_STATES - 1]
