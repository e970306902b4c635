"""Whom a change belongs to: a test, a wider fixture, an import, or nobody."""

import pytest
from state_runs import watched

from isolation_suite.model.state import ABSENT, Harm

TESTS = """
import copy, logging, os, tempfile, threading, unittest, warnings
from unittest import mock
import pytest, app
from app import table as alias

@pytest.fixture(scope="class")
def tidy():
    os.environ["TIDY"] = "1"
    yield {"rows": []}
    del os.environ["TIDY"]
    app.log.clear()

@pytest.fixture(scope="class")
def sloppy():
    os.environ["SLOPPY"] = "1"
    yield
    app.closed = True

@pytest.fixture(scope="class")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")

class TestWider:
    def test_first(self, monkeypatch, tidy, sloppy, folder): monkeypatch.setenv("OWN", "1")
    def test_edits(self, tidy, folder):
        tidy["rows"].append(1)
        app.log.append(1)
        (folder / "left.txt").touch()
    def test_last(self): pass

class TestUnit(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.enterClassContext(mock.patch("app.closed", 5))
    def test_clean_unittest(self):
        self.value = 1
        with self.subTest(), self.assertLogs("app"): logging.getLogger("app").error("x")

def test_clean_tools(monkeypatch, tmp_path, caplog, capsys, recwarn):
    monkeypatch.setattr(app, "closed", 1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    os.environ["ISOLATION_SUITE_CHROMA_SERVERS"] = "1"  # As `chroma_server` sets it.
    os.putenv("ISOLATION_SUITE_OWNER", "1")  # As the guards tell child processes whose they are.
    caplog.set_level(10, "app")
    (tmp_path / "own.txt").write_text("x")
    warnings.simplefilter("always")
    warnings.warn("x")
    with tempfile.TemporaryDirectory(): pass

def test_clean_failure(): assert app.table == {}

def test_clean_copy():
    saved = copy.deepcopy(app.private)
    app.private["a"].append(1)
    app.private = saved

def test_clean_rewrite():
    with open("data.txt", "w") as file: file.write("same")

def test_alias(): alias["x"] = 1
def test_reset(): del alias["x"]
def test_copy_of_shared(): app.table = dict(app.table)
def test_secret(): os.environ["API_TOKEN"] = "hunter2hunter2"; app.url = "db://me:s3cret@host"
def test_temp_name(): os.close(tempfile.mkstemp(prefix="report-")[0])
def test_thread(): threading.Thread(target=app.stop.wait, name="heartbeat", daemon=True).start()

@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("basket", [[]])
def test_parameter(basket, n): basket.append(n)
"""
APP = """
import threading
table, private, log, closed, url = {"a": 1}, {"a": []}, [], False, None
stop = threading.Event()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = {"app.py": APP, "test_a.py": TESTS, "data.txt": "same"}
    return watched(tmp_path_factory.mktemp("owners"), files)


@pytest.mark.parametrize("test", ["unittest", "tools", "failure", "copy", "rewrite"])
def test_tidy_test_leaks_nothing(run, test):
    assert any(name.endswith(f"test_clean_{test}") for name in run.passed)
    assert [x for x in run.of(f"test_clean_{test}").values() if x.harm > Harm.LOW] == []


def test_wider_fixture_is_named_for_its_setup(run):
    assert list(run.of("test_first", "tidy")) == ["os.environ['TIDY']"]
    assert list(run.of("test_first", "sloppy")) == ["os.environ['SLOPPY']"]


def test_what_teardown_leaves_falls_to_the_test_that_asked_for_the_fixture(run):
    left = {name for name, leak in run.of("test_first").items() if leak.harm > Harm.LOW}
    assert left == {"os.environ['SLOPPY']", "app.closed", "<tmp>/shared"}
    assert run.of("test_last") == {}


def test_value_and_folder_of_a_wider_fixture_are_state(run):
    assert set(run.of("test_edits")) == {
        "fixture('tidy')['rows']",
        "app.log",
        "<tmp>/shared/left.txt",
    }


def test_reset_has_the_name_and_the_texts_of_the_leak(run):
    leak, reset = run.of("test_alias")["app.table['x']"], run.of("test_reset")["app.table['x']"]
    assert (leak.before, leak.after, leak.holder) == (ABSENT, "1", "app.table")
    assert (reset.before, reset.after) == ("1", ABSENT)


def test_equal_copy_is_a_leak_where_the_original_is_still_held(run):
    assert list(run.of("test_copy_of_shared")) == ["app.table"]


def test_secrets_are_masked(run):
    text = repr(run.of("test_secret"))
    assert "API_TOKEN" in text and "db://me:" in text
    assert "hunter2" not in text and "s3cret" not in text


def test_random_file_name_is_left_out(run):
    assert list(run.of("test_temp_name")) == ["<tmp>/report-*"]


def test_thread_is_named_but_cannot_be_put_back(run):
    leak = run.of("test_thread")["thread 'heartbeat'"]
    assert "Event.wait" in leak.after
    assert (leak.harm, leak.restorable) == (Harm.HIGH, False)


def test_shared_parameter_has_one_name(run):
    name = "parameter('test_a.py::test_parameter', 'basket')"
    assert [leak.after for leak in run.leaks if leak.name == name] == ["[1]", "[1, 2]"]


@pytest.mark.parametrize("scope", ["session", "module", "class"])
def test_what_a_wider_fixture_sets_up_and_tears_down_is_no_leak(tmp_path, scope):
    files = {
        "app.py": "mode, hooks = 'off', []",
        "test_a.py": f"""
            import os, pathlib, pytest, app
            @pytest.fixture(scope="{scope}")
            def wider():
                app.mode = os.environ["MODE"] = "on"
                app.hooks.append(print)
                pathlib.Path("lock").touch()
                yield
                app.mode = "off"
                del os.environ["MODE"], app.hooks[0]
                os.remove("lock")
            class TestIt:
                def test_first(self, wider): pass
                def test_last(self): pass
        """,
        "test_b.py": "def test_after(): pass",
    }
    run = watched(tmp_path, files)
    assert len(run.of("test_first", "wider")) == 4
    assert [leak.name for leak in run.leaks if leak.fixture is None] == []


IMPORTS = {
    "app/__init__.py": "",
    "app/formats.py": "registry = {}\nmode = 'plain'",
    "app/tsv.py": "from app.formats import registry\nregistry['tsv'] = 1",
    "one/test_a.py": """
        import sys, types
        from app import formats, tsv
        formats.mode = "fancy"
        sys.modules["heavy"] = types.ModuleType("heavy")
        own = []
        def test_a(): pass
    """,
    "two/test_b.py": """
        from app import formats
        MODE = formats.mode
        def test_b(): assert (MODE, formats.registry) == ("plain", {"tsv": 1})
    """,
}


def test_import_is_blamed_on_its_file_and_undone_at_once(tmp_path):
    run = watched(tmp_path / "seen", IMPORTS, imports=True, tests=False)
    leaks = run.of("one/test_a.py")
    assert {name: leak.harm for name, leak in leaks.items()} == {
        "app.formats.mode": Harm.HIGH,
        "app.formats.registry['tsv']": Harm.MEDIUM,
        "sys.modules['heavy']": Harm.HIGH,
        "sys.modules['app']": Harm.LOW,
        "sys.modules['app.formats']": Harm.LOW,
        "sys.modules['app.tsv']": Harm.LOW,
    }
    assert run.of("two/test_b.py") == {}
    assert run.failed == ["two/test_b.py::test_b"]

    put_back = "two/test_b.py::test_b", [leaks["app.formats.mode"]]
    undone = watched(tmp_path / "undone", IMPORTS, tests=False, put_back=put_back)
    assert (undone.failed, undone.leaks) == ([], [])


def test_only_the_named_owner_is_undone(tmp_path):
    files = {
        "test_a.py": """
            log = []
            def test_a(): log.append("a")
            def test_b(): log.append("b")
            def test_c(): assert log == ["b"]
        """
    }
    leaks = watched(tmp_path / "seen", files).of("test_a").values()
    assert watched(tmp_path / "undone", files, put_back=("test_a.py::test_c", leaks)).failed == []


def test_lazily_bound_module_outlives_the_undoing_of_its_import(tmp_path):
    files = {
        "app.py": "import types\nmoves = types.ModuleType('app.moves')",
        "test_a.py": """
            import sys, app
            def test_a(): sys.modules["app.moves"] = app.moves; app.moves.x = 1
            def test_b(): assert "app.moves" not in sys.modules and not hasattr(app.moves, "x")
        """,
    }
    leaks = watched(tmp_path / "seen", files).leaks
    assert watched(tmp_path / "undone", files, put_back=("test_a.py::test_b", leaks)).failed == []


def test_large_suite_still_sees_what_test_files_hold(tmp_path):
    files = {
        "app.py": "handlers = []",
        "test_a.py": "ballast = [[{} for _ in range(400)] for _ in range(2)]\ndef test_a(): pass",
        "test_b.py": "own = [[[[]]]]\ndef test_own(): own[0][0][0].append(1)",
        "test_c.py": """
            import app
            calls = [[[[]]]]
            app.handlers.append(lambda: calls[0][0][0].append(1))
        """,
        "test_d.py": "lent = [[[[]]]]",
        "test_e.py": """
            import app
            from test_d import lent
            def test_calls(): app.handlers[0]()
            def test_borrows(): lent[0][0][0].append(1)
        """,
    }
    for imports in (False, True):
        run = watched(tmp_path / str(imports), files, imports=imports)
        assert [leak.name for leak in run.leaks if "::" in leak.owner] == [
            "test_b.own[0][0][0]",
            "test_c.calls[0][0][0]",
            "test_d.lent[0][0][0]",
        ]


def test_what_a_class_sets_up_on_itself_is_no_leak(tmp_path):
    source = """
        import unittest
        class TestRows(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.rows = [1]
            def test_reads(self): assert self.rows
        def test_later(): pass
    """
    assert watched(tmp_path, {"test_a.py": source}).of("test_reads") == {}
