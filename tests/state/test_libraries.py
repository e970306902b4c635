"""State that lies in libraries: what a test leaves there, and what a plugin sets up."""

import pytest
from state_runs import watched


def test_state_deep_in_a_library_is_seen_once_a_test_calls_it(tmp_path, monkeypatch):
    library = tmp_path / "site-packages/vendor"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text(
        "def tune(level):\n    from vendor import inner\n    return inner.tune(level)\n"
    )
    (library / "inner.py").write_text(
        "class Box: pass\n"
        "box = Box()\n"
        "box.options = {'a': {'b': {'level': 1}}}\n"
        "def tune(level):\n"
        "    found = box.options['a']['b']\n"
        "    found['level'] = level or found['level']\n"
        "    return found['level']\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(library.parent), prepend=":")
    files = {
        "test_a.py": """
            import vendor
            def test_leak(): vendor.tune(2)
            def test_victim(): assert vendor.tune(None) == 1
        """
    }
    run = watched(tmp_path / "seen", files)
    leak = run.of("test_leak")["vendor.inner.box.options['a']['b']['level']"]
    assert (leak.before, leak.after, leak.own, leak.warm_up) == ("1", "2", False, False)
    undone = watched(tmp_path / "undone", files, put_back=("test_a.py::test_victim", [leak]))
    assert (run.failed, undone.failed) == (["test_a.py::test_victim"], [])


DJANGO = {
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = site_settings\npythonpath = .",
    "site_settings.py": """
        SECRET_KEY, ROOT_URLCONF = "x", "site_urls"
        INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    """,
    "site_urls.py": """
        from django.urls import include, path
        urlpatterns = [path("shop/", include([path("cart/", print, name="cart")]))]
    """,
    "test_a.py": """
        import site_urls
        from django.contrib.auth.models import User
        from django.core.cache import cache
        from django.core.signals import setting_changed
        from django.test import TestCase
        from django.urls import reverse
        def test_clean_first(): pass
        def test_clean_database(db): User.objects.create(username="a")
        def test_clean_settings(settings): settings.USE_TZ = False
        def test_clean_urls(): assert reverse("cart") == "/shop/cart/"
        class TestUsers(TestCase):
            @classmethod
            def setUpTestData(cls): User.objects.create(username="b")
            def test_clean_class(self): assert User.objects.count() == 1
        def test_leak(): cache.set("plan", "gold")
        def test_victim(): assert cache.get("plan") is None
        def test_clears(): cache.clear()
        def receiver(**_): pass
        def test_connects(): setting_changed.connect(receiver)
        def test_clean_last(): pass
    """,
}
PLUGIN = "-p", "pytest_django.plugin"


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    pytest.importorskip("pytest_django")
    return watched(tmp_path_factory.mktemp("django"), DJANGO, *PLUGIN)


def test_djangos_local_memory_cache_is_seen_and_put_back(tmp_path, django):
    leaks = [leak for leak in django.of("test_leak").values() if "plan" in leak.name + leak.after]
    # What looks like a warm-up is told from one by the test that removes it.
    emptied = {leak.holder for leak in django.of("test_clears").values() if leak.overwrites}
    assert "django.core.cache.backends.locmem._caches['']" in emptied & {x.holder for x in leaks}
    undone = watched(tmp_path, DJANGO, *PLUGIN, put_back=("test_a.py::test_victim", leaks))
    assert (django.failed, undone.failed) == (["test_a.py::test_victim"], [])
    assert django.incomplete is None


def test_what_pytest_django_sets_up_and_tears_down_is_no_tests_leak(django):
    charged = [x for x in django.leaks if "clean" in x.owner and not (x.fixture or x.warm_up)]
    assert [(x.owner, x.name, x.before, x.after) for x in charged] == []
    assert "django.core.signals.setting_changed.receivers" in django.of("test_connects")
    assert all(leak.warm_up for leak in django.of("test_leak").values() if "_wrapped" in leak.name)


def test_a_syntax_tree_leaks_its_nodes_but_not_their_positions(tmp_path):
    source = """
        import ast
        tree = ast.parse("x = 1")
        def test_moves(): ast.increment_lineno(tree)
        def test_edits(): tree.body[0].value.value = 2
    """
    run = watched(tmp_path, {"test_a.py": source})
    assert not run.of("test_moves")
    assert list(run.of("test_edits")) == ["test_a.tree.body[0].value.value"]


def test_an_object_is_named_by_where_it_is_now(tmp_path):
    app = "shelves = {'old': {'box': {}}, 'new': {}}"
    source = """
        from app import shelves
        def test_fills(): shelves["old"]["box"]["a"] = 1
        def test_moves(): shelves["new"]["shelf"] = shelves.pop("old")
        def test_fills_again(): shelves["new"]["shelf"]["box"]["b"] = 2
    """
    files = {"pytest.ini": "[pytest]\npythonpath = .", "app.py": app, "test_a.py": source}
    run = watched(tmp_path, files)
    assert list(run.of("test_fills")) == ["app.shelves['old']['box']['a']"]
    assert list(run.of("test_fills_again")) == ["app.shelves['new']['shelf']['box']['b']"]


def test_the_idle_thread_of_a_pool_is_a_warm_up_and_a_busy_one_is_a_leak(tmp_path):
    tests = """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor

        idle, busy = (ThreadPoolExecutor(thread_name_prefix=name) for name in ("idle", "busy"))
        started = threading.Event()

        def work():
            started.set()
            time.sleep(1)

        def test_idle():
            idle.submit(int).result()

        def test_busy():
            busy.submit(work)
            started.wait()
    """
    run = watched(tmp_path, {"test_pools.py": tests})
    assert run.of("test_idle")["thread 'idle_0'"].warm_up
    assert not run.of("test_busy")["thread 'busy_0'"].warm_up


def test_a_database_that_is_replaced_by_one_of_the_same_size_is_seen(tmp_path):
    tests = """
        import sqlite3

        def holding(value):
            db = sqlite3.connect(":memory:")
            db.executescript(f"create table t (a); insert into t values ({value})")
            return db

        db = holding(1)

        def test_replaces():
            db.deserialize(holding(2).serialize())
    """
    assert "test_db.db" in watched(tmp_path, {"test_db.py": tests}).of("test_replaces")
