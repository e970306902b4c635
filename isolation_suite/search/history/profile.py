"""Reduces this search's profile to checksums, which a later search compares with its own."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from isolation_suite.model.events import PORT, checksum
from isolation_suite.model.observation import Observation
from isolation_suite.model.secrets import strip_mask_digests
from isolation_suite.model.state import SERVER, Leak, strip_addresses
from isolation_suite.search.bench import Bench
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.pinning.writes import list_leaks_by_test, list_values
from isolation_suite.search.sources.import_leaks import FORWARDS, list_harmful_leaks

_PSEUDO_FILE_SYSTEMS = ("/proc/", "/sys/", "/dev/", "/run/")


@dataclass(frozen=True)
class ProfileChecksums:
    tests: dict[str, str]
    """By test, a checksum of its outcome, executed lines, inputs and leaked values, and those of
    its fixtures. A test whose lines were not all recorded has no entry."""
    effects: dict[str, str]
    """By test, a checksum of what it and its fixtures leave. With a secret among that, it differs
    in each search, since an edit may have changed the secret alone."""
    imports: dict[str, str]
    """By location, a checksum of the texts of the values that importing all test files assigns."""
    import_contents: dict[str, str]
    """Likewise of all parts of those values. A part such as a timestamp differs in each search."""


def compute_profile_checksums(bench: Bench) -> ProfileChecksums:
    known = bench.known
    leaks_by_test = list_leaks_by_test(list(known.usual), known.clean)
    input_filter = InputFilter(bench.options.project.folder)
    test_checksums: dict[str, str] = {}
    fixture_checksums: dict[str, str | None] = {}
    for run, clean_tests in known.clean:
        # A run that forked after a session fixture relies on an earlier run's record of it.
        fixture_checksums |= _compute_fixture_checksums(run)
        if not clean_tests:
            continue
        inputs_by_test = _list_inputs(run, input_filter)
        for ran in run.ran:
            if ran.session_fixture or ran.test not in clean_tests:
                continue
            fixtures = sorted(ran.fixtures)
            shared = [fixture_checksums.get(fixture, "") for fixture in fixtures]
            if ran.line_checksum is not None and None not in shared:
                values = _list_values(leaks_by_test[ran.test])
                inputs = sorted(inputs_by_test[ran.test])
                parts = run.outcome(ran.test), ran.line_checksum, inputs, values, fixtures, shared
                test_checksums[ran.test] = _compute_checksum(parts)
    import_leaks = group_import_leaks(known)
    return ProfileChecksums(
        tests=test_checksums,
        effects=_compute_effect_checksums(known, leaks_by_test),
        imports={
            name: _compute_checksum([strip_addresses(leak.after) for leak in leaks])
            for name, leaks in import_leaks.items()
        },
        import_contents={
            name: _compute_checksum(_list_values(leaks)) for name, leaks in import_leaks.items()
        },
    )


def group_import_leaks(known: Knowledge) -> dict[str, list[Leak]]:
    """Return what importing all test files leaves, by a name that is the same in every search."""
    leaks_by_name: dict[str, list[Leak]] = defaultdict(list)
    for leak in list_harmful_leaks(known.on_import.get(FORWARDS, ())):
        leaks_by_name[strip_addresses(strip_mask_digests(leak.name))].append(leak)
    return leaks_by_name


def compute_effect_checksums(known: Knowledge) -> dict[str, str]:
    """See `ProfileChecksums.effects`."""
    return _compute_effect_checksums(known, list_leaks_by_test(list(known.usual), known.clean))


def _compute_effect_checksums(
    known: Knowledge, leaks_by_test: Mapping[str, Sequence[Leak]]
) -> dict[str, str]:
    set_up_leaks: dict[str, list[Leak]] = defaultdict(list)
    fixtures_by_test: dict[str, set[str]] = defaultdict(set)
    for run, clean_tests in known.clean:
        for leak in run.leaks:
            if leak.fixture and not leak.warm_up:
                set_up_leaks[leak.fixture].append(leak)
        for ran in run.ran:
            if ran.test in clean_tests:
                fixtures_by_test[ran.test].update(ran.fixtures)
    fixture_checksums = {}
    for fixture, leaks_of_fixture in set_up_leaks.items():
        fixture_checksums[fixture] = _compute_exact_checksum(_list_values(leaks_of_fixture))
    checksums = {}
    for test, leaks in leaks_by_test.items():
        fixtures = [(name, fixture_checksums.get(name)) for name in sorted(fixtures_by_test[test])]
        if not any(leak.left_by_fixture for leak in leaks):  # Another user may stand in for it.
            checksums[test] = _compute_exact_checksum((_list_values(leaks), fixtures))
    return checksums


class InputFilter:
    """Tells the files that can be edited between searches from scratch and kernel files."""

    def __init__(self, project_directory: str) -> None:
        self._included = f"{project_directory}/", f"{Path.home()}/"
        self._excluded = *_PSEUDO_FILE_SYSTEMS, f"{os.path.realpath(tempfile.gettempdir())}/"

    def is_input(self, path: str) -> bool:
        return path.startswith(self._included) or not path.startswith(self._excluded)


def _list_inputs(run: Observation, input_filter: InputFilter) -> dict[str, set[str]]:
    """Return, by test, the variables and files that it read and did not write."""
    written = {(touch.owner, touch.resource) for touch in run.touches if touch.changes}
    inputs: dict[str, set[str]] = defaultdict(set)
    for touch in run.touches:
        if (touch.owner, touch.resource) in written or touch.resource.startswith((PORT, SERVER)):
            continue
        if input_filter.is_input(touch.resource):
            inputs[touch.owner].add(touch.resource)
    return inputs


def _compute_fixture_checksums(run: Observation) -> dict[str, str | None]:
    """Return a checksum for each shared fixture, or None if its lines were not all recorded."""
    leaks_by_fixture: dict[str, list[Leak]] = defaultdict(list)
    for leak in run.leaks:
        if leak.fixture and not leak.warm_up:
            leaks_by_fixture[leak.fixture].append(leak)
    line_checksums: dict[str, list[int | None]] = defaultdict(list)
    for ran in run.ran:
        if ran.session_fixture:
            line_checksums[ran.session_fixture].append(ran.line_checksum)
    checksums: dict[str, str | None] = {}
    for fixture in {*leaks_by_fixture, *line_checksums}:
        parts = line_checksums[fixture], _list_values(leaks_by_fixture[fixture])
        checksums[fixture] = None if None in line_checksums[fixture] else _compute_checksum(parts)
    return checksums


def _list_values(leaks: Iterable[Leak]) -> list[tuple[str, str]]:
    values: set[tuple[str, str]] = set()
    for leak in leaks:
        if leak.random:  # A generator is seeded anew in each process.
            values.add((leak.name, ""))
        else:
            for location, digest in list_values(leak):
                values.add((strip_addresses(location), digest))
    return sorted(values)


def _compute_exact_checksum(value: object) -> str:
    return checksum([ascii(value).encode()])


def _compute_checksum(value: object) -> str:
    """Masked secrets count as equal, since their masks differ in each search."""
    return checksum([strip_mask_digests(ascii(value)).encode()])
