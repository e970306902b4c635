from textwrap import dedent, indent

import pytest

HEADER = """
import copy, dataclasses, json, os, shutil
from pathlib import Path
from unittest import mock
from app.config import DATA, TABLE, Bridge, Settings, get_options, settings
from isolation_suite import ConfigSnapshot

def test_it(config_snapshot, monkeypatch, tmp_path, request, unknown):
"""

BODIES = {
    "every form of assignment": """
        settings.debug = True  #! unnamed-leaf
        settings.never_heard_of = 1  #! unnamed-leaf
        settings.bridge.retries += 1  #! unnamed-leaf
        settings.debug: bool = True  #! unnamed-leaf
        a, settings.debug = 1, 2  #! unnamed-leaf
        del settings.debug  #! unnamed-leaf
        setattr(settings.bridge, "retries", 1)  #! unnamed-leaf
        setattr(settings.bridge, unknown, 1)  #! unnamed-leaf
        object.__setattr__(settings.limits, "size", 1)  #! unnamed-leaf
        vars(settings)["debug"] = 1  #! unnamed-leaf
        TABLE["db"]["host"] = "x"  #! unnamed-leaf
        TABLE["db"].update(host="x")  #! unnamed-leaf
        TABLE.pop("level")  #! unnamed-leaf
        settings.bridge.tags.append(1)  #! unnamed-leaf
        get_options().debug = True  #! unnamed-leaf
        request.addfinalizer(lambda: setattr(settings, "debug", 0))  #! unnamed-leaf
    """,
    "aliases": """
        import app.config
        import app.config as module
        from app import config, shared
        app.config.settings.debug = 1  #! unnamed-leaf
        module.settings.debug = 1  #! unnamed-leaf
        config.settings.debug = 1  #! unnamed-leaf
        shared.debug = 1  #! unnamed-leaf
        node, other = settings.bridge, unknown
        again = node
        again.retries = 1  #! unnamed-leaf
        other.retries = 1
        if db := TABLE.get("db"):
            db["host"] = 1  #! unnamed-leaf
        getattr(settings, "bridge").retries = 1  #! unnamed-leaf
        node = Bridge()
        node.retries = 1
    """,
    "private objects": """
        Settings().debug = True
        mine = copy.deepcopy(settings)
        mine.bridge.retries = 1
        mine.bridge = Bridge()
        unknown.settings.debug = settings.debug
        settings.plugin.add(1)
        [setattr(settings, "debug", 1) for settings in unknown]
    """,
    "only what is named, once it is": """
        settings.debug = 1  #! unnamed-leaf
        config_snapshot(settings, "debug", "limits")
        config_snapshot(settings.bridge, *["tags"])
        settings.debug = 1
        settings.bridge.tags[0] = 1
        settings.limits = dataclasses.replace(settings.limits, size=2)
        settings.bridge.retries = 1  #! unnamed-leaf
        get_options().debug = 1  #! unnamed-leaf
        with ConfigSnapshot(TABLE, ("db", "host")):
            TABLE["db"]["host"] = 1
        TABLE["db"]["host"] = 1  #! unnamed-leaf
    """,
    "names known only at run time are left to the census": """
        config_snapshot(settings, unknown)
        settings.bridge.retries = 1
    """,
    "patches": """
        monkeypatch.setattr(settings, "debug", True)
        monkeypatch.setattr("app.config.settings.bridge.retries", 1)
        monkeypatch.setattr(settings, "plugin", unknown)
        monkeypatch.setitem(TABLE["db"], "host", "x")
        with mock.patch.object(settings.bridge, "retries", 1), mock.patch.dict(TABLE, level=2):
            pass
        monkeypatch.setattr(settings.bridge, "snapshot_path", "x")  #! unnamed-leaf
        monkeypatch.setattr(settings, "bridge", Bridge())  #! replaced-subtree
        mock.patch("app.config.settings.bridge").start()  #! replaced-subtree
    """,
    "subtrees": """
        config_snapshot(settings, "bridge.retries")
        settings.bridge = unknown  #! replaced-subtree
        settings.bridge = dataclasses.replace(settings.bridge, retries=1)  #! replaced-subtree
        TABLE["db"] = {**TABLE["db"], "host": "x"}  #! replaced-subtree
        TABLE.update(db={})  #! replaced-subtree
        import app.config
        app.config.settings = Settings()  #! replaced-subtree
    """,
    "a subtree known from its use": """
        config_snapshot(settings, "plugin.name")
        settings.plugin = unknown  #! replaced-subtree
    """,
    "copies": """
        saved = copy.deepcopy(settings.bridge)
        settings.bridge = saved  #! restored-from-copy
        settings.bridge.retries = saved.retries  #! restored-from-copy
        settings.bridge.__dict__.update(saved.__dict__)  #! restored-from-copy
        state = dict(vars(settings.bridge))
        vars(settings.bridge).update(state)  #! restored-from-copy
        for key, value in state.items():
            setattr(settings.bridge, key, value)  #! restored-from-copy
        db = TABLE["db"].copy()
        TABLE["db"].update(**db)  #! restored-from-copy
        unknown.addCleanup(TABLE["db"].update, db)  #! restored-from-copy
        assert saved == settings.bridge
        unknown.update(db)
    """,
    "bytes saved and put back": """
        live = Path(__file__).resolve().parent.parent / "var" / "snapshot.json"
        saved = live.read_bytes()
        try:
            live.write_text("{}")
        finally:
            live.write_bytes(saved)  #! restored-file
    """,
    "open, copy and rename": """
        with open(os.path.join("var", "a.json")) as file:
            saved = json.load(file)
        with open("tests/../var/a.json", mode="w") as file:  #! restored-file
            json.dump(saved, file)
        shutil.copy2(DATA / "b", tmp_path / "b")
        shutil.move(tmp_path / "b", f"{DATA}/b")  #! restored-file
        backup = (DATA / "c").rename(tmp_path / "c")
        backup.replace(DATA / "c")  #! restored-file
    """,
    "a leaf that points at a protected file": """
        unbound = Path(settings.bridge.state_path)
        saved = unbound.read_text()
        unbound.write_text(saved)  #! restored-file
        bound = Path(settings.bridge.snapshot_path)
        bound.write_text(bound.read_text())
    """,
    "files that are only read, or not protected": """
        shutil.copy("var/a", tmp_path / "var" / "a")
        (tmp_path / "var" / "a").write_text(Path("var/a").read_text())
        Path("variants/a").write_text(Path("variants/a").read_text())
        open("\\ud800"), open("\\0")
        monkeypatch.chdir(tmp_path)
        Path("var/a").write_text(Path("var/a").read_text())
    """,
    "suppressions": """
        settings.debug = 1  # isolation: ignore
        settings.debug = 1  # noqa  # isolation: ignore[restored-file, unnamed-leaf] on purpose
        settings.debug = 1  # isolation: ignore[restored-file]  #! unnamed-leaf
        settings.debug = "# isolation: ignore"  #! unnamed-leaf
        setattr(
            settings, "debug", 1
        )  # isolation: ignore
        settings.debug = [
            1,
        ]  # isolation: ignore
    """,
}


@pytest.mark.parametrize("name", BODIES)
def test_body(expect, name):
    expect({"tests/test_it.py": HEADER + indent(dedent(BODIES[name]), "    ")})


def test_fixtures_give_aliases_and_snapshots(expect):
    conftest = """
        import pytest
        from app.config import settings

        @pytest.fixture(name="bridge")
        def _bridge(config_snapshot):
            config_snapshot(settings, "bridge.retries")
            yield settings.bridge

        @pytest.fixture(autouse=True)
        def debugging(config_snapshot):
            config_snapshot(settings, "debug")
    """
    tests = """
        import pytest
        from app.config import *

        def test_requested(bridge):
            bridge.retries = settings.debug = 1
            bridge.snapshot_path = 1  #! unnamed-leaf

        @pytest.mark.usefixtures("bridge")
        class TestMarked:
            def test_it(self):
                settings.bridge.retries = 1

        def test_not_requested():
            settings.bridge.retries = 1  #! unnamed-leaf

        def test_shadowed(settings):
            settings.bridge.retries = 1
    """
    expect({"tests/conftest.py": conftest, "tests/deep/test_it.py": tests})


def test_classes(expect):
    tests = """
        import copy, shutil, unittest
        from app.config import settings
        from isolation_suite import ConfigSnapshot

        class Base(unittest.TestCase):
            def tearDown(self):
                settings.bridge = self.saved  #! restored-from-copy
                shutil.copy(self.backup, "var/a")  #! restored-file

            def setUp(self):
                self.enterContext(ConfigSnapshot(settings, "debug"))
                self.config = settings
                self.saved = copy.copy(settings.bridge)
                shutil.copy("var/a", self.backup)

        class TestIt(Base):
            def test_it(self):
                self.config.debug = 1
                self.config.bridge.retries = 1  #! unnamed-leaf
    """
    expect({"tests/test_it.py": tests})


def test_helpers_are_judged_by_their_callers(expect):
    helpers = """
        from pathlib import Path
        from app.config import settings

        def always_named():
            settings.debug = 1

        def once_unnamed():
            settings.debug = 1  #! unnamed-leaf

        def slow_down(node):
            node.retries = 9  #! unnamed-leaf

        def swap(path):
            saved = Path(path).read_text()
            yield
            Path(path).write_text(saved)  #! restored-file
    """
    tests = """
        from .helpers import always_named, once_unnamed, settings, slow_down, swap

        def test_named(config_snapshot):
            config_snapshot(settings, "debug")
            always_named()
            once_unnamed()

            def inner():
                settings.debug = 1
                settings.bridge.retries = 1  #! unnamed-leaf

        def test_unnamed():
            once_unnamed()
            slow_down(settings.bridge)
            swap("var/a")
    """
    expect({"tests/__init__.py": "", "tests/helpers.py": helpers, "tests/test_it.py": tests})


def test_application_code_is_not_linted(expect):
    source = "from app.config import settings\ndef start():\n    settings.debug = 1\n    return 1"
    expect({"app/main.py": source, "tests/test_it.py": "from app.main import start\nstart()"})


def test_config_declared_by_a_reexport(expect):
    source = """
        from app.config import settings
        settings.debug = 1  #! unnamed-leaf
        settings.bridge = None  #! replaced-subtree
    """
    expect({"pyproject.toml": '[tool.isolation]\nconfigs = ["app:shared"]', "test_it.py": source})


def test_holder_of_a_declared_path_is_a_config(expect):
    table = '[tool.isolation.paths.X]\nunder = "x"\nresolved = "app.config:settings.bridge.x"'
    source = "from app.config import settings\nsettings.debug = 1  #! unnamed-leaf"
    expect({"pyproject.toml": table, "test_it.py": source})


def test_what_a_patcher_will_undo_may_be_assigned(expect):
    tests = """
        from unittest import mock
        from app.config import TABLE, settings

        def test_patched_first(monkeypatch):
            monkeypatch.setattr(settings, "debug", 1)
            settings.debug = 2
            with mock.patch.dict(TABLE):
                TABLE["level"] = 2
            TABLE["level"] = 2  #! unnamed-leaf

        @mock.patch.dict("app.config.TABLE")
        def test_decorated():
            TABLE["level"] = 2

        def test_next():
            TABLE["level"] = 2  #! unnamed-leaf
    """
    expect({"tests/test_it.py": tests})


def test_django_overrides(expect):
    tests = """
        from django.conf import settings
        from django.test import override_settings

        @override_settings()
        class TestOverridden:
            def test_it(self):
                del settings.DEBUG

        def test_plain():
            del settings.DEBUG  #! unnamed-leaf
    """
    table = '[tool.isolation]\nconfigs = ["django.conf:settings"]'
    expect({"pyproject.toml": table, "tests/test_it.py": tests})
