"""Victims that only pinned values can show: cleaners surround them, and the machine is off."""

import pytest
from projects import Project

from isolation_suite.search.pinning.planner import Phase


def find_pairs(tmp_path, files, *args):
    ran = Project(tmp_path, files).fuzz("--rounds", 0, *args)
    return [(finding["culprits"], finding["affected"]) for finding in ran.findings]


def test_an_entry_of_a_bounded_cache_is_pinned(tmp_path):
    app = """
        import functools, os
        @functools.lru_cache(maxsize=8)
        def get_mode(): return os.environ.get("APP_MODE", "live")
    """
    tests = """
        import app
        def test_cleaner_before(): app.get_mode.cache_clear()
        def test_victim(): assert app.get_mode() == "live"
        def test_cleaner_after(): app.get_mode.cache_clear()
        def test_culprit(monkeypatch):
            monkeypatch.setenv("APP_MODE", "debug")
            app.get_mode()
    """
    assert find_pairs(tmp_path, {"app.py": app, "test_a.py": tests}) == [
        (["test_a.py::test_culprit"], ["test_a.py::test_victim"])
    ]


@pytest.mark.slow
def test_a_doctest_is_executed_under_each_value(tmp_path):
    app = '''
        level = 0
        def describe():
            """
            >>> describe()
            'usual'
            """
            return "odd" if level == 3 else "usual"
    '''
    tests = """
        import pytest, app
        def test_cleaner_before(): app.level = 0
        @pytest.mark.parametrize("level", range(1, 6))
        def test_sets(level): app.level = level
        def test_cleaner_after(): app.level = 0
    """
    files = {"app.py": app, "test_a.py": tests}
    files["pytest.ini"] = "[pytest]\npythonpath = .\naddopts = --doctest-modules\n"
    assert find_pairs(tmp_path, files) == [(["test_a.py::test_sets[3]"], ["app.py::app.describe"])]


@pytest.mark.slow
def test_a_value_inside_a_parametrized_module_fixture_is_pinned(tmp_path):
    tests = """
        import pytest
        @pytest.fixture(scope="module", params=["small", "large"])
        def store(request): return {"size": request.param, "mode": 0}
        def test_cleaner_before(store): store["mode"] = 0
        def test_victim(store): assert (store["size"], store["mode"]) != ("large", 2)
        def test_cleaner_after(store): store["mode"] = 0
        def test_sets_one(store): store["mode"] = 1
        def test_sets_two(store): store["mode"] = 2
    """
    assert find_pairs(tmp_path, {"test_a.py": tests}) == [
        (["test_a.py::test_sets_two[large]"], ["test_a.py::test_victim[large]"])
    ]


@pytest.mark.slow
def test_a_test_that_passes_only_once_in_a_process_is_not_blamed(tmp_path):
    tests = """
        import ctypes, pytest, app
        libc = ctypes.CDLL(None)
        libc.getenv.restype = ctypes.c_char_p
        def test_passes_once():
            assert libc.getenv(b"EXECUTED") is None and app.level < 9
            libc.setenv(b"EXECUTED", b"1", 1)
        @pytest.mark.parametrize("level", range(1, 4))
        def test_sets(level): app.level = level
    """
    ran = Project(tmp_path, {"app.py": "level = 0\n", "test_a.py": tests}).fuzz()
    assert (ran.status, ran.findings, ran.listed("flaky")) == (0, [], {})


@pytest.mark.slow
def test_a_database_with_an_open_write_ahead_log_is_not_restored(tmp_path):
    """Restoring it under its connection would make each later test wait for a lock, and fail."""
    tests = """
        import sqlite3, pytest
        connections = []
        @pytest.mark.parametrize("number", range(3))
        def test_saves(number):
            connections.append(sqlite3.connect("app.db"))
            connections[-1].executescript("pragma journal_mode = wal")
            connections[-1].executescript("create table if not exists t (x)")
            connections[-1].executescript("insert into t values (1)")
    """
    ran = Project(tmp_path, {"test_a.py": tests, "app.db": ""}).fuzz("--verbose")
    run_lines = [line for line in ran.output.splitlines() if line.startswith("run ")]
    assert any(Phase.FIRST_VALUES in line or Phase.FURTHER_VALUES in line for line in run_lines)
    assert all(" 0 failed" in line for line in run_lines)


@pytest.mark.slow
def test_a_pinned_private_variable_is_reported_under_its_public_name(tmp_path):
    pytest.importorskip("numpy")
    tests = """
        import numpy
        def test_cleaner_before(): numpy.seterr(invalid="warn")
        def test_victim(): numpy.zeros(1) / 0
        def test_cleaner_after(): numpy.seterr(invalid="warn")
        def test_culprit(): numpy.seterr(invalid="raise")
    """
    finding = Project(tmp_path, {"test_a.py": tests}).fuzz("--rounds", 0).only("victim")
    assert [state["name"] for state in finding["state"]] == ["numpy.geterr()['invalid']"]


def test_a_variable_of_child_processes_is_pinned_beside_one_in_os_environ(tmp_path):
    tests = """
        import os, subprocess
        def test_sets_another(): os.environ["OTHER"] = "1"
        def test_cleaner_before(): os.unsetenv("REGION")
        def test_culprit(): os.putenv("REGION", "north")
        def test_cleaner_after(): os.unsetenv("REGION")
        def test_victim(): assert subprocess.getoutput("echo $REGION") == ""
    """
    assert find_pairs(tmp_path, {"test_a.py": tests}) == [
        (["test_a.py::test_culprit"], ["test_a.py::test_victim"])
    ]
