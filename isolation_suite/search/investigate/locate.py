"""Adds to a finding the lines at which its state is set and read."""

from __future__ import annotations

import asyncio
import linecache
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from isolation_suite.model.events import Frames, Located
from isolation_suite.model.finding import Finding, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.secrets import any_masked, mask
from isolation_suite.model.shape import RunShape, file_and_line, file_of, is_test
from isolation_suite.model.state import Locate, PutBack, Store, overlap
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.trial import Trial
from isolation_suite.search.news import Amended, Stream

_GROWS = (Store.FILE, Store.SERVER, Store.CHROMA)
"""Here the first change is told. Elsewhere it is the last, which set the value that is left."""
_LONGEST_SOURCE = 160


async def locate(bench: Bench, finding: Finding) -> Stream:
    bench, cause = bench.to(f"the lines of finding {finding.id}"), Cause.of(finding)
    if cause is None:
        unseen = await _unseen_writes(bench, finding)
        yield Amended(finding.id, partial(_with_writes, unseen))
        return
    trial = Trial.of(bench.runs, cause, finding.affected[0])
    wanted = _wanted(finding.state, cause.culprits)
    if finding.proved and not (cause.before or finding.rates):
        wanted = replace(wanted, reader=trial.test)
        trial = replace(trial, shares_set_up=finding.fixture is None)
    if Store.GARBAGE in wanted.stores:
        run = await trial.swept()
    else:
        run = await trial.of_culprits(replace(trial.method, locate=wanted))
    written = {state.name: _set_at(state, run.located) for state in finding.state}
    yield Amended(finding.id, partial(_with_writes, written))
    if not finding.proved:
        opaque = tuple(dict.fromkeys(each.what for each in run.opaque))
        yield Amended(finding.id, lambda old: replace(old, opaque=opaque))
    elif bench.known.turned(run, trial.test):
        frames = await _read_at(bench, finding, trial, [each.frames for each in run.stretches])
        yield Amended(finding.id, partial(_with_read, frames))


def unlocated(finding: Finding) -> Finding:
    return replace(
        finding, state=tuple(replace(s, written_at=(), read_at=()) for s in finding.state)
    )


def with_source(finding: Finding, project: str) -> Finding:
    """A line that sets a secret may well spell it out."""
    if any_masked(state.before + state.after for state in finding.state):
        return finding
    texts = ((at, mask(_source(project, at))[:_LONGEST_SOURCE]) for at in finding.list_frames())
    return replace(finding, source=tuple(pair for pair in texts if pair[1]))


def _source(project: str, frame: str) -> str:
    file, line = file_and_line(frame)
    return linecache.getline(os.path.join(project, file), line).strip()


def _wanted(states: Sequence[State], owners: Iterable[str]) -> Locate:
    names = frozenset(name for state in states for name in (state.name, state.watched))
    return Locate(names, frozenset(state.store for state in states), frozenset(owners))


def _with_writes(written: dict[str, Frames], finding: Finding) -> Finding:
    """Where none of the project's lines was running, as in a plugin's teardown, it is the test."""
    states = [replace(s, written_at=written.get(s.name) or s.written_at) for s in finding.state]
    has_line = finding.line or (finding.affected and is_test(finding.affected[0]))
    if states and has_line and not any(state.written_at for state in states):
        test = f"{file_of(finding.culprits[0])}:{finding.line or 1}"
        states[0] = replace(states[0], written_at=(test,))
    return replace(finding, state=tuple(states))


def _with_read(frames: Frames, finding: Finding) -> Finding:
    return replace(finding, state=tuple(replace(s, read_at=frames) for s in finding.state))


def _set_at(state: State, changes: Sequence[Located]) -> Frames:
    """A change to the state itself says more than one to what holds it, or to a part of it."""
    for names in ([state.name], [state.watched], [c.name for c in changes]):
        found: Frames = ()
        for change in changes:
            # A cached result's name does not begin with that of its cache.
            is_result = state.store == Store.CACHE and change.name == state.name
            if change.name in names and (is_result or overlap(change.name, state.watched)):
                is_vaguer = change.frames == found[len(found) - len(change.frames) :]
                if change.restores or state.after.startswith("table "):
                    found = change.frames * (not change.restores)  # A flush may come last.
                elif not (is_vaguer or (found and change.store in _GROWS)):
                    found = change.frames
        if found:
            return found
    return ()


async def _read_at(bench: Bench, finding: Finding, trial: Trial, stretches: list[Frames]) -> Frames:
    """The last stretch of the test before which putting the state back still turns it."""
    names, owners = frozenset(bench.ledger.about[finding.id]), frozenset(trial.cause.steps)
    reading = Locate(frozenset(), frozenset(), reader=trial.test)

    async def is_in_time(at: int) -> bool:
        method = replace(
            trial.method, locate=reading, put_back=PutBack(trial.test, names, owners, at=at)
        )
        run = await bench.runs.once(trial.shape, method)
        return run.failed(trial.test) is bench.known.fails_alone(trial.test)

    # Of the stretches in a row that one line of the project has, the first will do.
    points = [n for n in range(1, len(stretches)) if stretches[n] != stretches[n - 1]]
    words = {word for name in names for word in re.findall(r"\w{3,}", name)[-2:]}
    project = bench.options.project.folder
    texts = ("".join(_source(project, at) for at in stretches[n][:1]) for n in points)
    lines = (set(re.findall(r"\w+", text)) for text in texts)
    guess = next((i for i, line in enumerate(lines) if line & words), None)
    low, high = -1, len(points)
    if guess is not None:
        tried = [i for i in (guess, guess + 1) if i < high]
        answers = await asyncio.gather(*(is_in_time(points[i]) for i in tried))
        high = next((i for i, yes in zip(tried, answers, strict=True) if not yes), high)
        low = max((i for i in tried if i < high), default=low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if await is_in_time(points[middle]) else (low, middle)
    return stretches[points[low]] if low >= 0 else ()


async def _unseen_writes(bench: Bench, finding: Finding) -> dict[str, Frames]:
    """For what no guard caught in the act: a child's write, a path that moved, a shared file."""
    states = [state for state in finding.state if not state.written_at]
    if not states or finding.kind == Kind.COLLECTION:
        return {}
    shape = RunShape.of(*finding.culprits) if finding.shape.workers else finding.shape
    trial = Trial(bench.runs, Cause(finding.culprits), "", replace(shape, before=()))
    if finding.kind == Kind.WORKER_SCOPE:
        leaks = await trial.leaks()
        moved = ((s, k) for s in states for k in leaks if os.path.basename(s.after) in k.after)
        states = [replace(s, address=k.name, store=k.store) for s, k in moved][:1]
        wanted = _wanted(states, finding.culprits)
    else:
        wanted = replace(_wanted(states, finding.culprits), stores=frozenset(_GROWS))
    run = await trial.of_culprits(replace(trial.method, locate=wanted))
    shown = bench.known.canon.shown
    changes = [Located(shown(each.target), Store.FILE, each.frames) for each in run.caught]
    changes += (change for change in run.located if not change.restores)
    served = next((c.frames for c in changes if c.store is Store.SERVER and c.frames), ())
    is_served = bool(finding.reproduce and finding.reproduce.servers)
    return {state.name: _set_at(state, changes) or served * is_served for state in states}
