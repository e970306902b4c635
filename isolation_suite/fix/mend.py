"""Finds one verified patch for some findings, and says what is to be done about the rest."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from isolation_suite.fix import advice
from isolation_suite.fix.candidates import candidates
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.regressions import Regression, RegressionKind
from isolation_suite.fix.source import Sources, Unpatchable
from isolation_suite.fix.verify import Verifier
from isolation_suite.model.finding import Finding
from isolation_suite.model.shape import is_test
from isolation_suite.model.state import Leak, Store
from isolation_suite.search.cases import Status
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.trial import Trial
from isolation_suite.search.tasks import in_background

_MOST_CANDIDATES, _MOST_REGRESSIONS = 12, 3


@dataclass(frozen=True)
class Answer:
    finding: Finding
    text: str
    patch: Patch | None = None
    """Its own part of the whole patch."""
    is_settled: bool = False
    """Nothing is left to do, once the whole patch is applied."""


def joined(answers: Sequence[Answer]) -> Patch:
    return Patch(*(answer.patch for answer in answers if answer.patch))


async def mend(verifier: Verifier, findings: Sequence[Finding]) -> list[Answer]:
    """Patches seldom cause a regression, so at first that is checked once for them all."""
    baseline = in_background(verifier.run_baseline())
    sources = Sources(verifier.folder, await verifier.list_test_files())
    if verifier.allows_real_services and (outside := (await baseline).outside):
        reason = advice.describe_real_service(outside[0])
        return [Answer(finding, advice.unpatched(finding, reason)) for finding in findings]

    statuses: dict[str, Status] = {}

    async def answer_all(*, checks_each: bool) -> list[Answer]:
        mender = _Mender(verifier, sources, statuses, checks_each)
        for finding in findings:
            mender.answers.append(await mender.answer_finding(finding))
        return mender.answers

    if len(findings) > 1:
        answers = await answer_all(checks_each=False)
        if not joined(answers).diff() or not await _find_regression(verifier, answers):
            return answers
    return await answer_all(checks_each=True)


async def _find_regression(verifier: Verifier, answers: Sequence[Answer]) -> Regression | None:
    """Check the patches of `answers` together. One may bring back another's finding."""
    patch = joined(answers)
    mended = [answer.finding for answer in answers if answer.patch]
    for finding in mended if len(mended) > 1 else ():
        if not await verifier.cures(finding, patch):
            return Regression(RegressionKind.OUTCOME, finding.affected[0])
    names = (name for finding in mended for name in (*finding.culprits, *finding.affected))
    return await verifier.find_regression(patch, list(filter(is_test, names)))


@dataclass
class _Mender:
    """One pass over the findings. Each patch must work together with those before it."""

    verifier: Verifier
    sources: Sources
    unpatched_statuses: dict[str, Status]
    """By the id of each finding. The passes share it."""
    checks_each: bool
    """A patch that cures its finding must also cause no regression."""
    answers: list[Answer] = field(default_factory=list)

    async def answer_finding(self, finding: Finding) -> Answer:
        verifier, cause = self.verifier, Cause.of(finding) if finding.affected else None
        if cause is None:
            return Answer(finding, advice.unpatched(finding))
        status, (culprits, leaks) = await asyncio.gather(
            self._get_unpatched_status(finding), _to_mend(verifier, cause, finding.affected[0])
        )
        if status is Status.GONE:
            text = "could not be run again, so it is not patched. `replay` says why."
            return Answer(finding, text)
        if status is Status.FIXED:
            return Answer(finding, "no longer happens, so it needs no patch.", is_settled=True)
        earlier_patch = joined(self.answers)
        if earlier_patch.diff() and await verifier.cures(finding, earlier_patch):
            return Answer(finding, "is mended by the patch for another finding.", Patch(), True)

        other_culprits = () if cause.brittle else finding.also_leaking
        attempts: list[tuple[Finding, Sequence[str]]] = []
        if other_culprits:  # Other tests may rely on what these leave, so they are optional.
            attempts.append((finding, ()))
        attempts.append((replace(finding, also_leaking=()), other_culprits))
        regressions: list[Regression] = []
        for target, unmended in attempts:
            drafts = candidates(self.sources, replace(target, culprits=tuple(culprits)), leaks)
            if answer := await self._try_drafts(target, drafts, unmended, regressions):
                return answer
        text = advice.describe_rejection(finding, regressions, verifier.known.canon)
        return Answer(finding, text)

    async def _get_unpatched_status(self, finding: Finding) -> Status:
        if finding.id not in self.unpatched_statuses:
            self.unpatched_statuses[finding.id] = await self.verifier.status(finding, Patch())
        return self.unpatched_statuses[finding.id]

    async def _try_drafts(
        self,
        target: Finding,
        drafts: Iterable[Patch],
        unmended: Sequence[str],
        regressions: list[Regression],
    ) -> Answer | None:
        """Return the answer with the first draft that holds, and add to `regressions` meanwhile."""
        max_regressions = len(regressions) + _MOST_REGRESSIONS
        for patch in islice(drafts, _MOST_CANDIDATES):
            if not await self._cures(target, patch):
                continue
            text = advice.patched(target, self.sources, patch.size(), unmended)
            answer = Answer(target, text, patch, is_settled=True)
            if not self.checks_each:
                return answer
            regression = await _find_regression(self.verifier, [*self.answers, answer])
            if regression is None:
                return answer
            regressions.append(regression)
            if len(regressions) == max_regressions:
                break
        return None

    async def _cures(self, target: Finding, patch: Patch) -> bool:
        try:
            return await self.verifier.cures(target, Patch(joined(self.answers), patch))
        except Unpatchable:  # It clashes with an earlier patch.
            return False


async def _to_mend(verifier: Verifier, cause: Cause, test: str) -> tuple[list[str], list[Leak]]:
    """The culprits and their leaks. One that fails is most likely an earlier one's victim."""
    if cause.brittle:
        return list(cause.culprits), []
    trial = Trial.of(verifier.runs, cause, test)
    excused = set(filter((await trial.watched()).failed, cause.culprits[1:]))

    def is_canonical(leak: Leak) -> bool:
        path = verifier.folder / os.path.expanduser(leak.name)
        return leak.store is Store.FILE and verifier.known.canon(str(path))

    leaks = [
        replace(k, restorable=False) if is_canonical(k) else k for k in await trial.leaks(excused)
    ]
    return [each for each in cause.culprits if each not in excused], leaks
