"""Finds who broke an invariant that no outcome shows, such as by a write.

One subject is one finding. Its first writer is the culprit, and the others are listed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from isolation_suite.model.finding import Finding, ShrinkStep, State
from isolation_suite.model.request import Method
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import Fault, RunShape, file_of, is_test
from isolation_suite.model.wording import Wording
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Check, Invariant, Rechecked, Status, Violation
from isolation_suite.search.investigate.recheck import fixed_if_run, worst
from isolation_suite.search.investigate.reduce import reduce, weaken
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import WHOLE, WHOLE_AND_FRESH, Runs
from isolation_suite.search.ledger import MOST_STATES, finding_id
from isolation_suite.search.news import Found, Listed, Section, Stream
from isolation_suite.search.tasks import each, halves

_WITHOUT_TEST_FILES = Method(finish=True, fresh=True, skip_files=True)


def blaming_the_writer(name: str, check: Check, kind: str, wording: Wording) -> Invariant:
    """An invariant whose violations each have a `state`, and an `owner` if one was seen."""

    async def investigate(bench: Bench, violations: Sequence[Violation]) -> Stream:
        # In the suite's order, so that every run of the same writers picks the same culprit.
        place = bench.suite.position.get
        for v in sorted(
            violations, key=lambda v: (not v.owner, bool(v.during), place(v.owner, -1))
        ):
            inquiry = _Inquiry(bench.to(f"who changed {v.subject}"), check, kind, v)
            async for news in inquiry.follow_owner() if v.owner else inquiry.find_unseen():
                yield news

    return Invariant(name, check, investigate, {kind: wording}, partial(_recheck, check))


async def _recheck(
    check: Check, runs: Runs, known: Knowledge, folder: Path, finding: Finding
) -> Rechecked:
    """Mending the culprit is not enough while another writer is left."""
    others = RunShape.of(*(n for n in finding.also_leaking if (folder / file_of(n)).exists()))
    shapes = [finding.shape, *[replace(others, fault=finding.shape.fault)] * bool(others.paths)]
    made = await each(lambda shape: runs.once(shape, WHOLE_AND_FRESH), shapes)
    for found in (found for run in made for found in check(run, known)):
        if found.state:
            by = f", by {found.owner}" if found.owner in finding.also_leaking else ""
            detail = f"{known.canon.shown(found.state.name)}: {found.state.after}{by}"
            return Rechecked(Status.HAPPENS, detail)
    return worst(map(fixed_if_run, made, (finding.culprits, ())))


@dataclass(frozen=True)
class _Inquiry:
    bench: Bench
    check: Check
    kind: str
    violation: Violation

    async def follow_owner(self) -> Stream:
        violation = self.violation
        owner, run = violation.owner, violation.run
        if owner in self._blamed():
            return
        if (earlier := self._finding(run.shape.fault)) and not violation.during:
            yield self._joined(earlier, [owner], [violation])
            return
        ahead = run.earlier(owner) if is_test(owner) else []
        found = await self._found(await self._smallest([*run.files, *ahead], [owner]))
        if not found and violation.during:
            found = await self._late_write()
        if found or not self._finding(None):
            yield found or self._unrepeated()

    async def find_unseen(self) -> Stream:
        """Python saw no write by these, so only runs without the known writers can show them."""
        run, tried = self.violation.run, None
        setting = RunShape(fault=run.shape.fault)
        while tried != (blamed := self._blamed()):
            tried = blamed
            files = [file for file in run.files if file not in blamed]
            tests = [test for test in run.results if blamed.isdisjoint((test, file_of(test)))]
            if blamed:
                if not (files and await self._shown(_shape(setting, [*files, *tests]))):
                    return
                earlier = self._finding(setting.fault)
                if earlier and not await self._shown(_shape(setting, files)):
                    yield self._joined(earlier, await self._lone(setting, tests), [self.violation])
                    if blamed != self._blamed():
                        continue
            # Backwards, as shrinking keeps the last writer and the suite's first is wanted.
            steps = [*sorted(files, reverse=True), *self.bench.suite.sorted(tests)[::-1]]
            steps = steps if await self._shown(_shape(setting, steps)) else [*files, *tests]
            found = await self._found(await self._smallest(steps, []))
            if found or not blamed:
                yield found or self._unrepeated()

    def _about(self, subject: str, fault: Fault | None) -> str:
        return f"{subject} under {fault.name}" if fault else subject

    def _finding(self, fault: Fault | None) -> Finding | None:
        ledger, about = self.bench.ledger, self._about(self.violation.subject, fault)
        found = (f for f in ledger.filed.values() if about in ledger.about[f.id])
        return next((finding for finding in found if finding.kind == self.kind), None)

    def _blamed(self) -> set[str]:
        findings = filter(None, map(self._finding, (None, self.violation.run.shape.fault)))
        return {name for finding in findings for name in (*finding.culprits, *finding.also_leaking)}

    async def _late_write(self) -> Found | None:
        """A later test may have asked the owner's thread for it, or only have given it time."""
        owner, during, run = self.violation.owner, self.violation.during, self.violation.run
        setting = RunShape(fault=run.shape.fault)
        anyone = replace(self, violation=replace(self.violation, owner=""))
        if await anyone._shown(_shape(setting, [during])):
            return await anyone._found(_shape(setting, [during]))
        ahead = run.earlier(during)
        for between in ([], ahead[ahead.index(owner) + 1 :] if owner in ahead else ahead):
            if found := await self._found(_shape(setting, [owner, *between, during]), (owner,)):
                return found
        return None

    async def _lone(self, setting: RunShape, tests: Sequence[str]) -> list[str]:
        if not (tests and await self._shown(_shape(setting, tests))):
            return []
        if len(tests) == 1:
            return list(tests)
        found = await each(partial(self._lone, setting), halves(tests))
        return [test for half in found for test in half]

    async def _smallest(self, steps: list[str], last: list[str]) -> RunShape | None:
        # The plainest setting first: the fault, workers and earlier runs may be beside the point.
        seen = self.violation.run.shape
        for setting in dict.fromkeys([RunShape(), RunShape(fault=seen.fault), seen]):

            async def shows(chosen: Sequence[str], setting: RunShape = setting) -> bool:
                return bool(await self._shown(_shape(setting, [*chosen, *last])))

            # A shape with no paths imports every test file, unless the method keeps it from that.
            if await self._shown(_shape(setting, last), WHOLE if last else _WITHOUT_TEST_FILES):
                return _shape(setting, last)
            if steps and await shows(steps):
                needed = await weaken(await reduce(steps, shows), file_of, shows)
                return _shape(setting, [*needed, *last])
        return None

    async def _shown(self, shape: RunShape, method: Method = WHOLE) -> list[Violation]:
        """All that this shape shows of the same owner, the violation's subject first."""
        run, wanted = await self.bench.runs.once(shape, method), self.violation
        found = [v for v in self.check(run, self.bench.known) if wanted.owner in ("", v.owner)]
        same = [other for other in found if other.subject == wanted.subject]
        return same and [*same, *found]

    async def _found(self, shape: RunShape | None, culprits: tuple[str, ...] = ()) -> Found | None:
        if shape is None or not (shown := await self._shown(shape, WHOLE_AND_FRESH)):
            return None
        culprits = culprits or self._culprits(shape)
        id_ = finding_id(self.kind, culprits, *([shape.fault.name] if shape.fault else []))
        finding = self._finding(shape.fault) or Finding(
            id=id_,
            kind=self.kind,
            culprits=culprits,
            affected=(),
            state=(),
            reproduce=None,
            control=None,
            shape=shape,
            fixture=shown[0].fixture,
            line=self.bench.suite.line_of(culprits[0]),
            shrinking=(
                ShrinkStep("first seen", len(self.violation.run.results)),
                ShrinkStep("minimal", sum(map(is_test, culprits))),
            ),
        )
        return self._joined(finding, culprits[-1:], shown if finding.id == id_ else shown[:1])

    def _joined(self, finding: Finding, writers: Sequence[str], seen: list[Violation]) -> Found:
        states: dict[str, State] = {}
        for state in (self._displayed(violation.state) for violation in seen if violation.state):
            states.setdefault(state.name, state)
        more = replace(
            finding,
            state=tuple(states.values())[:MOST_STATES],
            also_leaking=tuple(name for name in writers if name not in finding.culprits),
        )
        return Found(more, tuple(self._about(v.subject, finding.shape.fault) for v in seen))

    def _unrepeated(self) -> Listed:
        assert self.violation.state
        state = self._displayed(self.violation.state)
        reason = f"one run changed it ({state.after}) and no repeat did; nobody is blamed"
        return Listed(Section.UNCHECKED, state.name, reason)

    def _culprits(self, shape: RunShape) -> tuple[str, ...]:
        """With no test or test file to blame, it happened as pytest started or ended."""
        tests = self.bench.suite.tests_of(shape)
        imported = [file for file in shape.paths if file not in map(file_of, tests)]
        return (*imported, *tests) or self.bench.suite.setup.conftests[-1:] or (".",)

    def _displayed(self, state: State) -> State:
        shown = self.bench.known.canon.shown
        name, before, after = (mask(shown(t)) for t in (state.name, state.before, state.after))
        return replace(state, name=name, before=before, after=after)


def _shape(setting: RunShape, steps: Sequence[str]) -> RunShape:
    """These steps, with the setting's fault, workers and earlier runs."""
    serial = RunShape.of(*steps)
    wanted = set(serial.order or ())
    workers = tuple(tuple(test for test in own if test in wanted) for own in setting.workers)
    order = None if workers else serial.order
    return replace(setting, paths=serial.paths, order=order, workers=workers)
