"""Finds the tests whose recorded code or inputs were edited. In doubt, that is all of them.

The profile shows only what a test does when it runs clean. These records also cover what it
executed and read after a leak.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePath

from isolation_suite.model.events import VARIABLE, unpacked, word_number
from isolation_suite.project.git import is_prose
from isolation_suite.project.prints import ABSENT, UNKNOWN, Print, Prints
from isolation_suite.search.bench import Bench
from isolation_suite.search.needs import EVERY_TEST, Needs, need
from isolation_suite.search.progress import ANYTHING

_CONFIGURATION_FILES = (
    "conftest.py",
    "pyproject.toml",
    "pytest.ini",
    "pytest.toml",
    "setup.cfg",
    "tox.ini",
)
_READ_NATIVELY = re.compile(
    r"(TZ|LANG|LANGUAGE|HOME)$|LC_|PYTHON(?!HASHSEED)|PYTEST_(?!CURRENT_TEST)|LD_|PG|MYSQL_"
)
"""C code or pytest reads these variables before any read can be recorded."""
_SPECIFIC_TO_SESSION = re.compile(
    r"(_|PWD|OLDPWD|SHLVL|HOSTNAME|WINDOWID|COLUMNS|LINES|INVOCATION_ID|JOURNAL_STREAM"
    r"|PYTHONHASHSEED|PYTEST_CURRENT_TEST|ImageVersion)$"
    r"|(GITHUB|RUNNER|ACTIONS|CI|BUILD|SSH|XDG_SESSION|TERM|TMUX|SYSTEMD|VSCODE)(_|$)"
)
"""These differ in each shell or CI job, and count only for a test that reads them by name."""


class AllTestsAffected(Exception):
    """The message is the reason."""


class ChangeAnalysis:
    """Each `add_` method raises `AllTestsAffected` if it cannot limit a change to some tests."""

    def __init__(self, bench: Bench, needs: Needs, test_files: Iterable[str]) -> None:
        self.has_changes = False
        """Something has changed, even if no test was seen to use it."""
        self.has_edited_functions = False
        self.has_edited_imports = False
        """The module-level code of a test file has changed."""
        self._bench = bench
        self._needs = needs
        self._test_files = set(test_files)
        self._affected_names: set[str] = set()
        """Tests, test files and session-scoped fixtures."""

    def list_affected(self) -> set[str]:
        """Return the affected tests, and the edited test files."""
        affected = set(self._affected_names)
        if affected or self.has_changes:  # What a child process uses is not recorded.
            affected |= self._needs.users([need(ANYTHING)])
        audience = self._bench.known.audience()
        for fixture in affected.intersection(audience.session_fixtures):
            affected.update(audience.members(audience.users[fixture]))
        return affected - {EVERY_TEST}

    def add_tests(self, tests: Iterable[str]) -> None:
        self._affected_names.update(tests)

    def add_differences(self, old: Prints, new: Prints) -> None:
        for path in sorted(old.files.keys() | new.files.keys()):
            old_print, new_print = old.files.get(path, ABSENT), new.files.get(path, ABSENT)
            if old_print.whole != new_print.whole:
                self._add_file(path, old_print, new_print)
        for name in sorted(old.variables.keys() | new.variables.keys()):
            if old.variables.get(name) != new.variables.get(name):
                self._add_variable(name)

    def add_test_file(self, path: str) -> None:
        """Its own tests are affected, and those that execute its code or import it."""
        name, audience = self._get_name(path), self._bench.known.audience()
        self._mark_changed(name)
        self._affected_names |= {name, *self._bench.suite.by_file.get(name, ())}
        self._affected_names |= self._needs.users([need(path)])
        self._affected_names.update(audience.members(audience.using([PurePath(path).stem])))

    def add_data_file(self, path: str) -> None:
        name = self._get_name(path)
        if not (path in self._needs.paths or is_prose(name)):
            raise AllTestsAffected(f"{name} has changed, and no test was seen to read it")
        self._mark_changed(name)
        self._add_users(name, [need(path)])

    def is_imported_by_others(self, path: str) -> bool:
        """Return whether other code that runs during start-up names this file's module."""
        module_word = word_number(PurePath(path).stem)
        for code in self._bench.known.start_up or ():
            if code.path != path and module_word in unpacked(code.words):
                return True
        return False

    def _add_variable(self, name: str) -> None:
        if _READ_NATIVELY.match(name):
            raise AllTestsAffected(f"the variable {name} has changed")
        dependencies = [need(VARIABLE + name)]
        if not _SPECIFIC_TO_SESSION.match(name):
            dependencies += need(VARIABLE), need(ANYTHING)
        self._add_users(f"the variable {name}", dependencies)

    def _add_file(self, path: str, old: Print, new: Print) -> None:
        name = self._get_name(path)
        if name.startswith("isolation-accepted."):
            return
        if UNKNOWN in (old, new) or PurePath(name).name in _CONFIGURATION_FILES:
            raise AllTestsAffected(f"{name} has changed")
        edited_functions = {
            function for function, _ in old.functions.items() ^ new.functions.items()
        }
        function_needs = [need(path, function) for function in edited_functions]
        if name in self._test_files:
            self.add_test_file(path)
            runs_on_import = EVERY_TEST in self._needs.users(function_needs)
            self.has_edited_imports |= old.frame != new.frame or not new.frame or runs_on_import
            if not self.is_imported_by_others(path):
                return
        if not name.endswith(".py"):
            self.add_data_file(path)
            return
        self._mark_changed(name)
        self.has_edited_functions = True
        is_used = path in self._needs.paths
        if self._bench.has_setup and not is_used:
            raise AllTestsAffected(f"{name} has changed, and the setup of a server may run it")
        if ABSENT in (old, new) or (is_used and old.frame != new.frame):
            raise AllTestsAffected(f"{name} has changed outside the bodies of its functions")
        self._add_users(f"a function of {name}", function_needs)

    def _mark_changed(self, name: str) -> None:
        self.has_changes = True
        self._add_users(name, [need(ANYTHING)])

    def _add_users(self, description: str, dependencies: Iterable[int]) -> None:
        users = self._needs.users(dependencies)
        if EVERY_TEST in users:
            raise AllTestsAffected(
                f"{description} has changed, and all tests share what it is used for"
            )
        self._affected_names |= users

    def _get_name(self, path: str) -> str:
        return path.removeprefix(f"{self._bench.options.project.folder}/")
