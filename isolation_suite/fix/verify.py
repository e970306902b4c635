"""Runs the suite with a patch in place. Only the sandbox's files are edited."""

from __future__ import annotations

import asyncio
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from isolation_suite.fix.patch import Patch
from isolation_suite.fix.regressions import (
    Comparison,
    Data,
    Regression,
    RegressionKind,
    find_broken_tests,
    has_passed,
    is_worse,
    list_written_targets,
)
from isolation_suite.model.finding import Finding
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.shape import (
    RunShape,
    file_of,
    folder_of,
    function_of,
    lies_in,
    parent_of,
)
from isolation_suite.search.cases import Status
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.recheck import recheck_outcomes
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import FRESH, QUICK, Runs
from isolation_suite.search.tasks import each, first

_AT_ONCE = 4
_DEFAULT_ORDER = RunShape()
_FORKED_EFFECTS = Method(effects=True, finish=True)
_FRESH_EFFECTS = Method(effects=True, finish=True, fresh=True)
_LISTING = Method(items=True)


@dataclass(frozen=True)
class Verifier:
    runs: Runs
    known: Knowledge
    folder: Path
    flaky: Container[str]
    allows_real_services: bool
    _random_data: set[Data] = field(default_factory=set)
    """What was written under a name that a repeat did not use. Forks inherit it from a parent."""

    async def list_test_files(self) -> set[str]:
        """Return the files in which pytest collects a test function."""
        listing = await self.runs.once(RunShape(order=()), _LISTING)
        return {file_of(item.test) for item in listing.items if item.is_function}

    async def run_baseline(self) -> Observation:
        """Run the default order with no patch, once."""
        return await self.runs.once(_DEFAULT_ORDER, _FRESH_EFFECTS)

    async def status(self, finding: Finding, patch: Patch) -> Status:
        """Of its first test, as `replay` would give it."""
        one = replace(finding, affected=finding.affected[:1])
        return (await recheck_outcomes(self._with(patch), self.known, self.folder, one)).status

    async def cures(self, finding: Finding, patch: Patch) -> bool:
        """Return whether each affected test passes after each culprit, and no culprit breaks."""
        cause, (head, *others) = Cause.of(finding), finding.affected
        assert cause
        if await self.status(finding, patch) is not Status.FIXED:
            return False
        fellows = () if cause.brittle or cause.before else _one_of_each(finding.also_leaking)
        shapes = [cause.shape(head), *cause.shape(head).before]
        shapes += (cause.with_last(fellow).shape(head) for fellow in fellows)
        shapes += ((Cause(()) if cause.brittle else cause).shape(test) for test in others)
        patched = self._with(patch)

        async def has_failure(shape: RunShape, method: Method) -> bool:
            run = await patched.again(shape, method)
            failed = [test for test in shape.order or () if not has_passed(run, test)]
            if not failed:
                return False
            if failed[-1] in finding.affected and shape not in cause.shape(head).before:
                return True
            old = await self.runs.once(shape, method)  # A culprit may fail without the patch too.
            return any(
                test in old.results and is_worse(old.results[test], run.results.get(test))
                for test in failed
            )

        async def fails(shape: RunShape) -> bool:
            # Forking can change an outcome.
            return await has_failure(shape, QUICK) and await has_failure(shape, FRESH)

        return await first(fails, shapes, _AT_ONCE) is None

    async def find_regression(self, patch: Patch, named_tests: Sequence[str]) -> Regression | None:
        """Check each edited test alone, `named_tests` first, and then the default order."""
        baseline = await self.run_baseline()
        if not baseline.finished:
            return Regression(RegressionKind.UNFINISHED_BASELINE, "")
        all_tests = list(dict.fromkeys([*named_tests, *baseline.results]))
        tests = _list_edited_tests(patch, all_tests, baseline)
        for start in range(0, len(tests), _AT_ONCE):
            batch = tests[start : start + _AT_ONCE]
            for regression in await each(lambda test: self._check_alone(patch, test), batch):
                if regression:
                    return regression
        return await self._check_shape(patch, _DEFAULT_ORDER, _FRESH_EFFECTS)

    async def _check_alone(self, patch: Patch, test: str) -> Regression | None:
        shape = RunShape.of(test)
        regression = await self._check_shape(patch, shape, _FORKED_EFFECTS)
        if regression and regression.kind is RegressionKind.OUTCOME:  # Forking can change it.
            return await self._check_shape(patch, shape, _FRESH_EFFECTS)
        return regression

    async def _check_shape(
        self, patch: Patch, shape: RunShape, method: Method
    ) -> Regression | None:
        """If their effects differ, both runs are repeated in new sessions to rule out chance."""
        line_maps = {source.file: patch.map_lines(source) for source in patch.files()}
        comparison = Comparison(
            (), (), line_maps, str(self.folder), self.known.canon, self._random_data
        )
        regression = None
        for repeat, run_method in enumerate([method, _FRESH_EFFECTS]):
            old, new = await asyncio.gather(
                self.runs.once(shape, run_method, repeat),
                self._with(patch).once(shape, run_method, repeat),
            )
            comparison = replace(
                comparison,
                old_runs=(*comparison.old_runs, old),
                new_runs=(*comparison.new_runs, new),
            )
            regression = await self._find_changed_effect(comparison)
            broken_tests = find_broken_tests(old, new, self.flaky)
            # A new write is the more important fact, even if the test then fails.
            if broken_tests and not (regression and regression.kind is RegressionKind.MUTATION):
                return Regression(RegressionKind.OUTCOME, broken_tests[0])
            if regression is None:
                self._random_data.update(comparison.list_random_data())
                break
        return regression

    async def _find_changed_effect(self, comparison: Comparison) -> Regression | None:
        old, new = comparison.old_runs[0], comparison.new_runs[0]
        baseline = await self.run_baseline()
        passing_runs = {}
        for test in new.results:
            if old.failed(test) and not new.failed(test):
                is_brittle = old.shape != _DEFAULT_ORDER
                passing_runs[test] = baseline if is_brittle else await self._run_alone(test)
        for regression in comparison.find_new_mutations(
            passing_runs, list_written_targets(baseline)
        ):
            return regression
        for regression in (*comparison.find_new_blocks(), *comparison.find_unclosed_resources()):
            return regression
        for regression in comparison.find_lost_work():
            if old.shape != _DEFAULT_ORDER or await self._does_alone(regression):
                return regression
        return None

    async def _does_alone(self, lost: Regression) -> bool:
        """Return False if the test did the lost work only because of a leak."""
        run = await self._run_alone(lost.test)
        if not has_passed(run, lost.test):
            return True
        if lost.kind is RegressionKind.LOST_INPUT:
            return any(read.path == lost.subject for read in run.inputs)
        return any(
            f"{executed.file}:{line}" == lost.subject
            for executed in run.executed_lines
            for line in executed.lines
        )

    async def _run_alone(self, test: str) -> Observation:
        return await self.runs.once(RunShape.of(test), _FORKED_EFFECTS)

    def _with(self, patch: Patch) -> Runs:
        edits = tuple((source.file, data) for source, data in patch.files().items())
        return replace(self.runs, edits=edits)


def _list_edited_tests(patch: Patch, tests: Sequence[str], baseline: Observation) -> list[str]:
    """Return the tests in an edited file or below an edited conftest, and those that run one."""
    files = {source.file for source in patch.files()}
    scopes = [folder_of(file) if Path(file).name == "conftest.py" else file for file in files]
    callers = {executed.test for executed in baseline.executed_lines if executed.file in files}
    return [
        test for test in tests if test in callers or any(lies_in(test, scope) for scope in scopes)
    ]


def _one_of_each(tests: Sequence[str]) -> list[str]:
    """Of each function. Those that are least alike come first, to turn a patch down soon."""
    by_function = {function_of(test): test for test in tests}.values()
    by_file = {file_of(test): test for test in by_function}.values()
    by_parent = {parent_of(test): test for test in by_function}.values()
    return list(dict.fromkeys([*by_file, *by_parent, *by_function]))
