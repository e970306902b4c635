import subprocess
import sys

import pytest

PRELUDE = """
import os, pytest
from isolation_suite.plugin.snapshots.fixtures import config_snapshot

class Settings:
    def __init__(self):
        self.retries, self.level, self._path, self.db = 3, "info", None, {"host": {"name": "a"}}
    path = property(lambda self: self._path or os.environ.get("FIXTURE_TEST_PATH", "default"),
                    lambda self, value: setattr(self, "_path", value))

settings = Settings()

@pytest.fixture
def patched(monkeypatch):
    monkeypatch.setattr(settings, "retries", 7)
    monkeypatch.setenv("FIXTURE_TEST_PATH", "patched")
"""
AFTERWARDS = """
def test_afterwards():
    assert vars(settings) == vars(Settings())
    assert settings.path == "default"
"""


def run(pytester, tests):
    pytester.makepyfile(PRELUDE + tests + AFTERWARDS)
    return pytester.runpytest()


@pytest.mark.parametrize("order", ["config_snapshot, monkeypatch", "monkeypatch, config_snapshot"])
def test_patches_that_are_undone_are_no_leak(pytester, order):
    tests = f"""
def test_patch_after_capture({order}):
    config_snapshot(settings, "level")
    settings.level = "debug"
    monkeypatch.setattr(settings, "retries", 9)
    monkeypatch.setenv("FIXTURE_TEST_PATH", "other")

def test_patch_on_both_sides({order}, patched):
    config_snapshot(settings, "level")
    monkeypatch.setattr(settings, "retries", 9)

def test_named_leaf_was_patched_before({order}, patched):
    config_snapshot(settings, "retries", "path")
    settings.retries, settings.path = 9, "other"

def test_undo_would_pin_the_leaf({order}):
    config_snapshot(settings, "path")
    monkeypatch.setattr(settings, "path", "other")
"""
    run(pytester, tests).assert_outcomes(passed=5)


def test_calls_add_up_and_a_failing_test_is_restored(pytester):
    tests = """
def test_fails(config_snapshot):
    config_snapshot(settings, "level")
    settings.level = "warning"
    config_snapshot(settings, "retries")
    settings.level, settings.retries = "debug", 9
    assert False
"""
    run(pytester, tests).assert_outcomes(passed=1, failed=1)


def test_the_culprit_fails_and_has_no_victim(pytester):
    tests = """
def test_unnamed(config_snapshot):
    config_snapshot(settings, "level")
    settings.path = "other"

def test_variable(config_snapshot):
    config_snapshot(settings)
    os.environ["FIXTURE_TEST_PATH"] = "other"

def test_subtree(config_snapshot, monkeypatch):
    config_snapshot(settings)
    monkeypatch.setitem(settings.db, "host", {"name": "b"})
"""
    result = run(pytester, tests)
    result.assert_outcomes(passed=4, errors=3)
    result.stdout.fnmatch_lines(
        [
            "*teardown of test_unnamed*",
            "*path changed, but no snapshot names it. Add 'path' to the snapshot.",
            "*teardown of test_variable*",
            "*path changed*",
            "*teardown of test_subtree*",
            "*the subtree db.host was replaced*",
        ]
    )


def test_importing_the_fixture_loads_no_machinery():
    code = (
        "import sys, isolation_suite.plugin.snapshots.fixtures\n"
        "print(*[m.rpartition('.')[2] for m in sys.modules if '.snapshots.' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "fixtures\n"
