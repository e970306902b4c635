"""The fewest tests and imports that turn a test's outcome."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape, file_of, files_of, is_test
from isolation_suite.search.ledger import finding_id

SERIAL_KINDS = (Kind.VICTIM, Kind.BRITTLE, Kind.COLLECTION, Kind.SECOND_RUN)


@dataclass(frozen=True)
class Cause:
    steps: tuple[str, ...]
    """The tests to run and the files to import before the affected test."""
    brittle: bool = False
    before: tuple[tuple[str, ...], ...] = ()
    """The steps of earlier runs on the same files."""

    @classmethod
    def of(cls, finding: Finding) -> Cause | None:
        """None unless a test turns in a serial run."""
        if finding.kind not in SERIAL_KINDS or not is_test(finding.affected[0]):
            return None
        if finding.kind != Kind.SECOND_RUN:
            return cls(finding.culprits, finding.kind == Kind.BRITTLE)
        before = tuple(map(_steps_of, finding.shape.before))
        return cls(_steps_of(finding.shape)[:-1], before=before)

    @property
    def culprits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step for run in (*self.before, self.steps) for step in run))

    @property
    def kind(self) -> Kind:
        if self.before:
            return Kind.SECOND_RUN
        if self.brittle:
            return Kind.BRITTLE
        return Kind.VICTIM if any(map(is_test, self.steps)) else Kind.COLLECTION

    @property
    def id(self) -> str:
        return finding_id(self.kind, self.culprits)

    def shape(self, *tests: str) -> RunShape:
        before = tuple(RunShape.of(*run) for run in self.before)
        return replace(RunShape.of(*self.steps, *tests), before=before)

    def smaller(self) -> Iterator[Cause]:
        """With one step left out, or with one test's file merely imported."""
        for index, step in enumerate(() if self.before else self.steps):
            stand_ins: list[list[str]] = [[file_of(step)]] * is_test(step)
            # Where a file is imported can matter, so a test may also have to go with its file.
            for stand_in in stand_ins + [[]] * (len(self.steps) > 1 or not stand_ins):
                steps = (*self.steps[:index], *stand_in, *self.steps[index + 1 :])
                yield replace(self, steps=tuple(dict.fromkeys(steps)))

    def with_last(self, culprit: str) -> Cause:
        return replace(self, steps=(*self.steps[:-1], culprit))


def _steps_of(shape: RunShape) -> tuple[str, ...]:
    tests = shape.order or ()
    return (*(file for file in shape.paths if file not in files_of(tests)), *tests)
