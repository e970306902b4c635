"""Runs in which one test's leak stays, and what the others do is undone."""

import sys
from contextlib import closing

import pytest
from projects import Project

from isolation_suite.model import finding
from isolation_suite.model.request import Method
from isolation_suite.model.secrets import strip_mask_digests
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import UNKNOWN_CONTAINER, PutBack
from isolation_suite.runner.runner import Runner
from isolation_suite.search.audience import Audience

DRAINED = """
    import app, pytest
    def test_leaves(): app.jobs = ["job"]
    @pytest.mark.parametrize("n", range(4))
    def test_drains(n):
        jobs = app.jobs
        del app.jobs
        assert jobs.pop() == "job"
"""


@pytest.fixture
def run_once(tmp_path, monkeypatch):
    def run_once(app, tests, method):
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        project = Project(tmp_path, {"app.py": app, "test_a.py": tests})
        given = finding.Project(str(project.folder), sys.executable)
        with closing(Runner(given, jobs=1, timeout=60, hash_seed=1)) as runner:
            return runner.run(RunShape(), method)

    return run_once


def test_a_leak_that_each_reader_uses_up_is_whole_for_the_next(run_once):
    readers = [f"test_a.py::test_drains[{n}]" for n in range(4)]
    method = Method(
        watch_tests=True,
        expected=frozenset([("test_a.py::test_leaves", ("Globals", "app"))]),
        put_back=PutBack(None, None, frozenset(readers)),
    )
    run = run_once("", DRAINED, method)
    assert [run.failed(test) for test in readers] == [False] * 4


def test_both_parts_of_one_holder_are_restored_by_scans_that_cover_only_known_leaks(run_once):
    app = "class Registry(dict): pass\nregistry = Registry()"
    source = """
        from app import registry
        def test_adds_item(): registry["key"] = 1
        def test_adds_attribute(): registry.flag = True
        def test_reads(): assert not registry and not vars(registry)
    """
    expected = {
        ("test_a.py::test_adds_item", ("Mapping", "app.registry")),
        ("test_a.py::test_adds_attribute", ("InstanceAttributes", "app.registry")),
    }
    put_back = PutBack(None, None, frozenset(test for test, _ in expected))
    run = run_once(app, source, Method(True, expected=frozenset(expected), put_back=put_back))
    assert run.failed("test_a.py::test_reads") is False


def test_what_evaluated_code_names_counts_as_named(run_once):
    source = """
        import app
        def test_leaves(): app.level = 2
        def test_reads(): eval("app.le" + "vel", {"app": app})
        def test_reads_nothing(): exec("x = 1", {})
    """
    run = run_once("level = 1", source, Method(watch_tests=True, traced=None, reads=True))
    audience = Audience(list(run.results), [(run, frozenset(run.results))])
    readers = audience.readers(leak for leak in run.leaks if leak.name == "app.level")
    assert audience.members(readers) == ["test_a.py::test_leaves", "test_a.py::test_reads"]


def test_the_keys_that_tests_add_to_a_caches_list_can_be_in_place_together(run_once):
    source = """
        import app
        def test_one(): app.cache_order.append("a"), app.stack.append("a")
        def test_other(): app.cache_order.append("b"), app.stack.append("b")
    """
    run = run_once("cache_order, stack = [], []", source, Method(watch_tests=True, reads=True))
    assert {place for leak in run.leaks for place, _ in leak.digests if not leak.warm_up} == {
        "app.cache_order{'a'}",
        "app.cache_order{'b'}",
        "app.stack",
    }


def test_a_module_that_each_test_imports_anew_is_tracked_once_a_fixture_keeps_it(run_once):
    source = """
        import sys, pytest

        @pytest.mark.parametrize("n", range(3))
        def test_imports(n):
            assert "app" not in sys.modules
            import app
            app.items.append(n)

        @pytest.fixture(scope="module")
        def module():
            import app
            return app

        @pytest.mark.parametrize("n", range(3))
        def test_appends(module, n):
            assert not module.items
            module.items.append(n)
    """
    tests = [f"test_a.py::test_{name}[{n}]" for name in ("imports", "appends") for n in range(3)]
    expected = frozenset((test, UNKNOWN_CONTAINER) for test in tests)
    method = Method(expected=expected, put_back=PutBack(None, None, frozenset(tests)))
    run = run_once("items = []", source, method)
    assert [run.failed(test) for test in tests] == [False] * 6


@pytest.mark.parametrize(
    ("opener", "use"),
    [
        ("sqlite3.connect(':memory:')", "execute('select 1')"),
        ("socket.socket()", "getsockname()"),
        ("open(__file__)", "read()"),
        ("asyncio.new_event_loop()", "run_until_complete(asyncio.sleep(0))"),
    ],
)
def test_a_handle_that_a_test_has_closed_and_dropped_is_not_brought_back(run_once, opener, use):
    app = f"""
        import asyncio, socket, sqlite3
        def connect(): return {opener}
        handle = connect()
    """
    source = f"""
        import asyncio, app
        def test_closes():
            app.handle.close()
            app.handle = None
        def test_reopens():
            app.handle = app.handle or app.connect()
            app.handle.{use}
    """
    method = Method(True, put_back=PutBack(None, None, frozenset(["test_a.py::test_closes"])))
    run = run_once(app, source, method)
    assert run.failed("test_a.py::test_reopens") is False
    assert [k.name for k in run.leaks if k.lasts and "closes" in k.owner] == ["app.handle"]


def test_an_object_of_the_project_that_calls_itself_closed_is_restored(run_once):
    app = "class Ticket: pass\nticket = Ticket()\nticket.closed = True"
    source = """
        import app
        def test_drops(): app.ticket = None
        def test_reads(): assert app.ticket.closed
    """
    method = Method(True, put_back=PutBack(None, None, frozenset(["test_a.py::test_drops"])))
    assert run_once(app, source, method).failed("test_a.py::test_reads") is False


def test_each_test_that_runs_a_command_is_blamed_only_for_its_own_files(run_once):
    """Adjacent tests share a survey of the files. A write by native code must end that."""
    source = """
        import ctypes, subprocess
        def test_quiet(): subprocess.run("true")
        def test_writes(): subprocess.run("echo > by-command", shell=True)
        def test_quiet_again(): subprocess.run("true")
        def test_native(): ctypes.CDLL(None).creat(b"by-native-code", 0o600)
        def test_bystander(): subprocess.run("true")
    """
    run = run_once("", source, Method(watch_tests=True))
    files = {(leak.owner, leak.name) for leak in run.leaks if leak.on_disk}
    assert files == {("test_a.py::test_writes", "by-command")}


def test_digests_tell_secrets_apart_only_by_a_salted_mask(run_once):
    source = """
        import app
        def test_one(): app.client = {"options": [{"password": "1234"}]}
        def test_other(): app.client = {"options": [{"password": "5678"}]}
    """
    run = run_once("client = None", source, Method(watch_tests=True, reads=True))
    digests = [leak.digests[0][1] for leak in run.leaks if leak.name == "app.client"]
    assert len(set(digests)) == 2
    assert len(set(map(strip_mask_digests, digests))) == 1


def test_a_counter_inside_a_value_does_not_make_it_another_value(run_once):
    source = """
        import app
        def test_one(): app.one = app.Field()
        def test_same(): app.same = app.Field()
        def test_other(): app.other = app.Field(size=2)
    """
    app = """
        import itertools
        class Field:
            numbers = itertools.count()
            def __init__(self, size=1):
                self.size, self.creation_counter = size, next(self.numbers)
    """
    run = run_once(app, source, Method(watch_tests=True, reads=True))
    digests = {leak.name: leak.digests[0][1] for leak in run.leaks if leak.digests}
    assert digests["app.one"] == digests["app.same"] != digests["app.other"]
