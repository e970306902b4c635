"""Looking changes nothing, and nothing that a test does stops the looking."""

import pytest
from state_runs import watched

APP = """
import importlib.util, sys, threading, types
calls = []
def trap(name, result=None):
    def method(*arguments):
        calls.append(name)
        return result
    return method
TRAPS = {f"__{n}__": trap(n) for n in "eq repr str iter len bool getattr".split()}
Meta = type("Meta", (type,), {**TRAPS, "__hash__": trap("__hash__", 1)})
def hostile(*bases):
    lazy = {name: property(trap(name)) for name in ("value", "__class__", "keys", "items")}
    return Meta("Hostile", bases, {**TRAPS, **lazy, "__hash__": trap("__hash__", 1)})
things = [hostile(*bases)() for bases in [(), (dict,), (list,), (set,), (tuple,), (str,), (int,)]]
keyed = {things[0]: 1}
spec = importlib.util.find_spec("sleepy")
spec.loader = importlib.util.LazyLoader(spec.loader)
sleepy = sys.modules["sleepy"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sleepy)
cycle = []
cycle.append(cycle)
deep = node = []
for _ in range(5000): node.append(node := [])
huge = list(range(300_000))
busy, stop, slot = {}, threading.Event(), None
class Thing: pass
def churn():
    while not stop.wait(0.0005):
        busy.update(dict.fromkeys(range(300))); busy.clear()
calls.clear()
"""
TESTS = """
import builtins, gc, json, os, sys, threading, time, weakref
import app
def test_moves_hostile_objects():
    app.slot = list(app.things)
    app.keyed[app.things[0]] = 2
    dict.__setitem__(app.things[1], "a", app.things[0])
    list.append(app.things[2], type(app.things[0]))
    app.cycle.append(app.cycle); app.huge.append(1)
    app.calls.clear()
def test_replaces_them(): app.slot = [type(app.things[0])()]
def test_no_user_code_ran(): assert app.calls == [] and "SLEEPY" not in os.environ

def test_stores(): app.slot = app.Thing(); app.gone = weakref.ref(app.slot)
def test_drops(): app.slot = None
def test_dropped_object_died(): assert app.gone() is None

def test_starts_thread(): threading.Thread(target=app.churn, daemon=True).start()
def test_meanwhile(): time.sleep(0.01)
def test_stops_thread(): app.stop.set()

def test_fake_disk(fs): fs.create_file("/fake/file")

def broken(*arguments, **options): raise RuntimeError
def test_patches_tools():
    global modules
    os.lstat = os.scandir = os.umask = json.dumps = builtins.open = builtins.min = broken
    modules = set(sys.modules)
def test_still_seen(): app.slot = 5; os.mkdir("made")
def test_nothing_was_imported(): assert set(sys.modules) == modules
def test_restores(): os.lstat, os.scandir, builtins.open, builtins.min = REAL
REAL = os.lstat, os.scandir, open, min
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    files = {"app.py": APP, "test_a.py": TESTS, "sleepy.py": "import os\nos.environ['SLEEPY'] = ''"}
    folder = tmp_path_factory.mktemp("undisturbed")
    return watched(folder, files, "-p", "pyfakefs.pytest_plugin", imports=True)


def test_every_test_passes_as_it_would_unwatched(run):
    assert len(run.passed) == TESTS.count("def test_")
    assert run.failed == [], run.output


def test_hostile_and_huge_objects_are_still_watched(run):
    assert set(run.of("test_moves_hostile_objects")) == {
        "app.slot",
        "app.keyed[<Hostile>]",
        "app.things[1]['a']",
        "app.things[2]",
        "app.cycle",
        "app.huge",
    }


def test_patched_tools_do_not_blind_the_watch(run):
    assert "builtins.open" in run.of("test_patches_tools")
    assert {"app.slot", "made"} <= set(run.of("test_still_seen"))


def test_one_container_past_the_limit_leaves_room_for_other_state(tmp_path):
    files = {
        "conftest.py": "from isolation_suite.probe.state import graph\ngraph.MOST_OBJECTS = 50_000",
        "test_a.py": """
            rows = [{} for _ in range(60_000)]
            settings = {"outer": {"inner": {}}}
            def test_a(): settings["outer"]["inner"]["key"] = 1
        """,
    }
    run = watched(tmp_path, files)
    assert run.incomplete == "the state has more than 50,000 objects"
    assert list(run.of("test_a")) == ["test_a.settings['outer']['inner']['key']"]


def test_state_beyond_the_budget_is_admitted(run, tmp_path):
    files = {
        "conftest.py": "from isolation_suite.probe.state import graph\ngraph.MOST_OBJECTS = 50_000",
        "test_a.py": "rows = [[{} for _ in range(1000)] for _ in range(51)]\ndef test_a(): pass",
    }
    assert watched(tmp_path, files).incomplete
    assert not run.incomplete
