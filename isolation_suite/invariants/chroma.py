"""No test tries to change a production Chroma store, whether or not it swallows the refusal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isolation_suite.invariants.guarded import caught
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.wording import Wording
from isolation_suite.search.cases import Violation
from isolation_suite.search.investigate.writers import blaming_the_writer
from isolation_suite.search.knowledge import Knowledge


def check(run: Observation, known: Knowledge) -> Iterator[Violation]:
    for violation, state in caught(run, Kind.CHROMA_WRITE, "(production store)"):
        yield replace(violation, subject=known.canon.shown(state.name))


INVARIANT = blaming_the_writer(
    "production_chroma_is_unchanged",
    check,
    Kind.CHROMA_WRITE,
    Wording("a write is aimed at a production Chroma store by {culprit}", "wrote"),
)
