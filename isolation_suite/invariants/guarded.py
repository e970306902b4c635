"""The violations that the plugin's guards catch."""

from __future__ import annotations

from collections.abc import Iterator

from isolation_suite.model.finding import State
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.search.cases import Violation


def caught(run: Observation, kind: Kind, untouched: str) -> Iterator[tuple[Violation, State]]:
    """Under a fault, a catch by the project's own guard is no violation."""
    for event in run.caught:
        if event.kind == kind and not (run.shape.fault and event.own_guard):
            state = State(
                event.target, event.before or untouched, event.after, written_at=event.frames
            )
            yield Violation(state.name, run, state, event.owner, event.fixture, event.during), state
