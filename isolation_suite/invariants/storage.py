"""Each declared path resolves inside its own worker's folder, so no two workers share one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isolation_suite.invariants.guarded import caught
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import function_of
from isolation_suite.model.wording import Wording
from isolation_suite.search.cases import Violation
from isolation_suite.search.investigate.writers import blaming_the_writer
from isolation_suite.search.knowledge import Knowledge


def check(run: Observation, known: Knowledge) -> Iterator[Violation]:
    if not run.shape.under_fault:
        for seen, state in caught(run, Kind.WORKER_SCOPE, "(in the worker's folder)"):
            yield replace(
                seen, subject=f"{state.name} in {seen.fixture or function_of(seen.owner)}"
            )


INVARIANT = blaming_the_writer(
    "storage_is_worker_scoped",
    check,
    Kind.WORKER_SCOPE,
    Wording("a path resolves outside its worker's storage in {culprit}", "moved"),
)
