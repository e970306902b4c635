"""What Python 3.15 adds: lazy imports and `frozendict`."""

import sys

import pytest
from state_runs import watched

from isolation_suite.model.state import Harm

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="it needs Python 3.15")
FILES = {
    "config.py": "MODE = 'live'\nRATE = 2",
    "app.py": """
        lazy import os.path
        lazy import colorsys
        lazy from config import MODE, RATE
        LIMITS = frozendict(users=[])
        def mode(): return MODE
        def use(): return os.path, RATE
    """,
    "test_a.py": """
        import sys, app, config
        def test_uses(): app.use()
        def test_binds_a_fake(monkeypatch):
            monkeypatch.setattr(config, "MODE", "fake")
            app.mode()
        def test_appends(): app.LIMITS["users"].append(1)
        def test_nothing_was_woken(): assert "colorsys" not in sys.modules
    """,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return watched(tmp_path_factory.mktemp("newest"), FILES)


def test_a_lazy_import_is_harmless_unless_it_binds_a_fake(run):
    assert {name: leak.harm for name, leak in run.of("test_uses").items()} == {
        "app.os": Harm.LOW,
        "app.RATE": Harm.LOW,
    }
    assert run.of("test_binds_a_fake")["app.MODE"].harm is Harm.HIGH
    assert run.failed == []


def test_what_a_frozendict_holds_is_watched(run):
    assert list(run.of("test_appends")) == ["app.LIMITS['users']"]


def test_a_patch_of_the_environment_that_ends_leaves_nothing(tmp_path):
    """Ending it calls `os.environ.clear()`, which from Python 3.15 unsets no variable by name."""
    source = """
        import os
        from unittest import mock
        @mock.patch.dict(os.environ, {"REGION": "north"})
        def test_patches(): pass
    """
    assert not watched(tmp_path, {"test_a.py": source}).of("test_patches")
