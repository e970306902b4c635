"""Compares patched runs with unpatched ones: outcomes, data written, files read and lines run.

Equal outcomes prove too little. A leak is often what keeps a test away from real data, and a test
that finds no input passes. Each function takes one run of each side, or two. With two, it ignores
what differs between repeats, such as random file names.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from isolation_suite.model.events import Outcome, Result
from isolation_suite.model.files import database_of
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import file_of, function_of, is_test
from isolation_suite.project.canon import Canon
from isolation_suite.sandbox.inside.temp import temp_folders

Member = TypeVar("Member")
SESSION = ""
"""The owner of what imports and hooks do, and of changes that only the sandbox has seen."""
_DELETIONS = ("DELETE", "DROP", "TRUNCATE", "FLUSH")


class RegressionKind(Enum):
    UNFINISHED_BASELINE = auto()
    OUTCOME = auto()
    MUTATION = auto()
    BLOCKED = auto()
    """The sandbox stops the patched test, so its real effect is unknown."""
    LOST_INPUT = auto()
    LOST_LINE = auto()
    UNCLOSED_RESOURCE = auto()


@dataclass(frozen=True)
class Regression:
    kind: RegressionKind
    test: str
    subject: str = ""
    """The data, the `file:line` or the message."""
    operation: str = ""
    """For a mutation in a database, what is written."""


class Data(NamedTuple):
    """See `events.Mutation`."""

    target: str
    operation: str = ""

    @property
    def is_file(self) -> bool:
        return not self.operation and self.target.startswith("/")

    @property
    def container(self) -> str:
        return os.path.dirname(self.target) if self.is_file else self.target


def _rank_by_severity(data: Data) -> tuple[bool, bool, Data]:
    """A deletion comes first, and a database before its file, whose entry has no operation."""
    return not data.operation.startswith(_DELETIONS), not data.operation, data


def has_passed(run: Observation, test: str) -> bool:
    return run.outcome(test) in (Outcome.PASSED, Outcome.XFAILED)


def is_worse(old: Result, new: Result | None) -> bool:
    """A test that failed in its body is worse off if it now fails before that."""
    if new is None:
        return True
    if new.outcome is Outcome.SKIPPED:
        return old.outcome is not Outcome.SKIPPED
    if old.outcome.failed:
        return new.outcome.failed and new.in_setup and not old.in_setup
    return new.outcome.failed


def find_broken_tests(old: Observation, new: Observation, flaky: Container[str]) -> list[str]:
    """Return the tests that fail, are skipped or are missing only in `new`."""
    # Some ids differ in every run, so a missing test is judged by its function's count.
    old_counts, new_counts = (Counter(map(function_of, run.results)) for run in (old, new))
    old_passes, new_passes = (
        Counter(function_of(test) for test in run.results if has_passed(run, test))
        for run in (old, new)
    )
    broken = []
    for test, result in old.results.items():
        function = function_of(test)
        is_renamed = (
            test not in new.results
            and new_counts[function] >= old_counts[function]
            and new_passes[function] >= old_passes[function]
        )
        if test not in flaky and not is_renamed and is_worse(result, new.results.get(test)):
            broken.append(test)
    return broken


def list_written_targets(run: Observation) -> set[str]:
    """Return every file and database that anything in `run` wrote."""
    changed = {database_of(change.path) for change in run.changes}
    return changed | {mutation.target for mutation in run.mutations}


@dataclass(frozen=True)
class Comparison:
    """Runs of one shape, without and with a patch."""

    old_runs: Sequence[Observation]
    new_runs: Sequence[Observation]
    line_maps: Mapping[str, Mapping[int, int]]
    """For each edited file, relative to the project, the new number of each unchanged line."""
    project: str
    canon: Canon
    random_data: Container[Data]
    """Earlier results of `list_random_data`, which are left out."""

    def list_random_data(self) -> set[Data]:
        """Return what imports wrote in the first patched run, and not in the last."""
        first, last = (
            {Data(m.target, m.operation) for m in run.mutations if not is_test(m.owner)}
            for run in (self.new_runs[0], self.new_runs[-1])
        )
        return first - last

    def find_new_mutations(
        self, passing_runs: Mapping[str, Observation], suite_targets: Container[str]
    ) -> Iterator[Regression]:
        """Yield the data that a test writes only with the patch.

        A test that failed without the patch never reached its own writes. `passing_runs` has, for
        each, an unpatched run that shows them. They are allowed only where plain pytest loses
        nothing more: a path that does not exist, or one of `suite_targets`, which it writes anyway.
        """
        allowed = self._merge(self._group_mutations, self.old_runs)
        for test, run in passing_runs.items():
            for data in self._list_own_mutations(run, test):
                if data.target in suite_targets or self._is_absent_file(data.target):
                    allowed[self._get_owner(test)].add(data)
                    allowed[SESSION].add(data)
        old_inputs = self._merge(self._group_inputs, self.old_runs)
        new_groups = [self._group_mutations(run) for run in self.new_runs]
        temporary_directories = set(map(str, temp_folders()))
        for owner, mutations in self._merge(self._group_mutations, self.new_runs).items():
            known_containers = {data.container for data in allowed[owner]} | temporary_directories
            repeated_containers = set.intersection(
                *({data.container for data in groups[owner]} for groups in new_groups)
            )
            for data in sorted(mutations - allowed[owner], key=_rank_by_severity):
                if data.is_file and self._is_own_file(
                    data.target, allowed[owner], old_inputs[owner]
                ):
                    continue
                is_repeated = all(data in groups[owner] for groups in new_groups)
                if is_repeated or (data.is_file and os.path.lexists(data.target)):
                    yield Regression(RegressionKind.MUTATION, owner, *data)
                elif data.container in repeated_containers - known_containers:
                    yield Regression(RegressionKind.MUTATION, owner, data.container)

    def find_new_blocks(self) -> Iterator[Regression]:
        old_owners = {blocked.owner for run in self.old_runs for blocked in run.blocked}
        for blocked in self.new_runs[-1].blocked:
            if blocked.owner not in old_owners:
                yield Regression(RegressionKind.BLOCKED, blocked.owner, blocked.reason)

    def find_unclosed_resources(self) -> Iterator[Regression]:
        """Only a run of one test records these."""
        old, new = (
            [Counter(resource.message for resource in run.unclosed_resources) for run in runs]
            for runs in (self.old_runs, self.new_runs)
        )
        for message in new[0]:
            if min(counts[message] for counts in new) > max(counts[message] for counts in old):
                test = next(iter(self.new_runs[0].results), SESSION)
                yield Regression(RegressionKind.UNCLOSED_RESOURCE, test, message)

    def find_lost_work(self) -> Iterator[Regression]:
        """Yield the existing files that a test no longer reads, and the lines it no longer runs."""
        old_inputs = [self._group_inputs(run) for run in self.old_runs]
        new_inputs = self._merge(self._group_inputs, self.new_runs)
        old_lines = [self._group_lines(run) for run in self.old_runs]
        new_lines = self._merge(self._group_lines, self.new_runs)
        for test in self.old_runs[0].results:
            if not all(run.outcome(test) is Outcome.PASSED for run in self.old_runs):
                continue
            owner = self._get_owner(test)
            paths = set.intersection(*(groups[owner] for groups in old_inputs))
            for path in sorted(paths - new_inputs[owner] - new_inputs[SESSION], reverse=True):
                if self._is_existing_input(path):
                    yield Regression(RegressionKind.LOST_INPUT, test, path)
            for file, line in sorted(set.intersection(*(groups[owner] for groups in old_lines))):
                new_line = self.line_maps[file].get(line) if file in self.line_maps else line
                if new_line and (file, new_line) not in new_lines[owner]:
                    yield Regression(RegressionKind.LOST_LINE, test, f"{file}:{line}")

    def _get_owner(self, name: str) -> str:
        """Return the key under which all runs are compared for a test or an imported file."""
        tests = self.old_runs[0].shape.order
        if tests and len(tests) == 1:  # All that happens is on behalf of that test.
            return tests[0]
        if not is_test(name):
            return SESSION
        is_stable = all(name in run.results for run in (*self.old_runs, *self.new_runs))
        return name if is_stable else function_of(name)

    def _list_own_mutations(self, run: Observation, test: str) -> set[Data]:
        """Return what `test` and its file wrote in `run`. If it ran alone, that is everything."""
        if len(run.results) == 1:
            return set().union(*self._group_mutations(run).values())
        owners = test, file_of(test)
        return {Data(m.target, m.operation) for m in run.mutations if m.owner in owners}

    def _group_mutations(self, run: Observation) -> dict[str, set[Data]]:
        groups: dict[str, set[Data]] = defaultdict(set)
        for mutation in run.mutations:
            data = Data(mutation.target, mutation.operation)
            if data not in self.random_data:
                groups[self._get_owner(mutation.owner)].add(data)
        for caught in run.caught:  # A guard has stopped these.
            groups[self._get_owner(caught.owner)].add(Data(caught.target, caught.kind.value))
        # Native code and other programs raise no audit event, so their writes have no owner.
        edited_files = {os.path.join(self.project, file) for file in self.line_maps}
        attributed = {mutation.target for mutation in run.mutations} | edited_files
        for change in run.changes:
            path = database_of(change.path)
            if path not in attributed and (not change.temporary or os.path.lexists(path)):
                groups[self._get_owner(SESSION)].add(Data(path))
        return groups

    def _group_inputs(self, run: Observation) -> dict[str, set[str]]:
        groups: dict[str, set[str]] = defaultdict(set)
        for read in run.inputs:
            groups[self._get_owner(read.owner)].add(read.path)
        return groups

    def _group_lines(self, run: Observation) -> dict[str, set[tuple[str, int]]]:
        groups: dict[str, set[tuple[str, int]]] = defaultdict(set)
        for executed in run.executed_lines:
            lines = groups[self._get_owner(executed.test)]
            lines.update((executed.file, line) for line in executed.lines)
        return groups

    @staticmethod
    def _merge(
        group: Callable[[Observation], dict[str, set[Member]]], runs: Sequence[Observation]
    ) -> dict[str, set[Member]]:
        merged: dict[str, set[Member]] = defaultdict(set)
        for run in runs:
            for owner, members in group(run).items():
                merged[owner] |= members
        return merged

    def _is_absent_file(self, path: str) -> bool:
        return path.startswith("/") and not os.path.lexists(path) and not self.canon(path)

    def _is_own_file(self, path: str, written: set[Data], read: set[str]) -> bool:
        """Return whether `path` holds nobody's data, and the test has always dealt with it."""
        if not self._is_absent_file(path):
            return False
        parent = os.path.dirname(path)
        return path in read or (Data(parent) in written and self._is_absent_file(parent))

    def _is_existing_input(self, path: str) -> bool:
        """The system's own files are read by whichever test first needs them."""
        roots = (self.project, os.path.realpath(os.path.expanduser("~")))
        return any(f"{path}/".startswith(f"{root}/") for root in roots) and os.path.exists(path)
