"""Limits a search to the test files that the changes since a git ref affect."""

from __future__ import annotations

from pathlib import Path

from isolation_suite.model.shape import file_of, folder_of, lies_in
from isolation_suite.project import git
from isolation_suite.project.canon import is_cache
from isolation_suite.search.bench import Bench
from isolation_suite.search.history.changes import AllTestsAffected, ChangeAnalysis


def find_affected_files(bench: Bench) -> frozenset[str] | None:
    """Return the test files that `bench.changed_paths` affect, or None if that may be any.

    The profile shows which tests execute a changed test file, or read a changed document.
    """
    suite = bench.suite
    if bench.options.guide and bench.known.start_up is None:
        return None
    analysis = ChangeAnalysis(bench, bench.known.needs, suite.files)
    try:
        for path in bench.changed_paths:
            _add_changed_path(analysis, bench, path)
    except AllTestsAffected:
        return None
    return frozenset(suite.by_file).intersection(map(file_of, analysis.list_affected()))


def _add_changed_path(analysis: ChangeAnalysis, bench: Bench, path: Path) -> None:
    project = Path(bench.options.project.folder)
    name = str(path.relative_to(project) if path.is_relative_to(project) else path)
    is_conftest = path.name == "conftest.py" and path.is_relative_to(project)
    if is_cache(Path(name)) or path.name == "isolation-accepted.toml":
        return
    if not path.exists():
        raise AllTestsAffected(f"{name} is deleted, so the profile cannot show who used it")
    if name in bench.suite.by_file or is_conftest:
        if analysis.is_imported_by_others(str(path)):
            raise AllTestsAffected(f"other modules import {name}")
        analysis.add_test_file(str(path))
        if is_conftest:
            analysis.add_tests(test for test in bench.suite.tests if lies_in(test, folder_of(name)))
    elif git.is_prose(name):
        analysis.add_data_file(str(path))
    else:
        raise AllTestsAffected(f"{name} has changed")
