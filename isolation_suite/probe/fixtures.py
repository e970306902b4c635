"""Sets fixtures up and tears them down out of pytest's own order, and repeats tests.

pytest has no public way to do this.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import pytest

_DJANGO_DATABASE = "django_db_setup"
_DOCTEST_GLOBALS = pytest.StashKey[dict[str, Any]]()


def session_fixtures(item: pytest.Item) -> tuple[str, ...]:
    """Those that its set-up begins with, each as `name where`. Empty if one has parameters."""
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    used = (known[name][-1] for name in getattr(item, "fixturenames", ()) if name in known)
    wide = [fixture for fixture in used if fixture.scope == "session"]
    if _requests_django_database(item):
        manager: Any = item.session._fixturemanager
        node = item if pytest.version_tuple >= (8, 1) else item.nodeid
        wide += manager.getfixturedefs(_DJANGO_DATABASE, node)[-1:]
    given = getattr(getattr(item, "callspec", None), "params", {})
    if any(fixture.argname in given for fixture in wide):
        return ()
    return tuple(dict.fromkeys(f"{fixture.argname} {fixture.baseid}" for fixture in wide))


def _requests_django_database(item: pytest.Item) -> bool:
    """pytest-django asks for its slowest fixture only while it sets the test up."""
    if not item.config.pluginmanager.has_plugin("django"):
        return False
    test_cases = sys.modules.get("django.test.testcases")
    test_class = getattr(item, "cls", None)
    if test_cases and test_class and issubclass(test_class, test_cases.SimpleTestCase):
        return bool(test_class.databases)
    return item.get_closest_marker("django_db") is not None


def list_shared_parameters(item: pytest.Item) -> tuple[tuple[str, int], ...]:
    """Return the name and index of each parameter that is wider than a function."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return ()
    shared = []
    for name, scope in callspec._arg2scope.items():
        if scope.value != "function":
            shared.append((name, callspec.indices[name]))
    return tuple(shared)


def get_scope_name(node: Any, name_of: Callable[[Any], str]) -> str:
    """Return the id of a class, file or package, or "" for the session."""
    if isinstance(node, pytest.Session):
        return ""
    _, separator, classes = str(node.nodeid).partition("::")
    return name_of(node) + separator + classes


def tear_down_to(node: Any) -> None:
    """Tear down every fixture but those of `node` and its ancestors."""
    node.session._setupstate.teardown_exact(node)


def prepare_repeat(item: Any) -> None:
    """Reset what an earlier execution has left on `item`."""
    item._report_sections.clear()
    if doctest := getattr(item, "dtest", None):  # Running it clears its globals.
        doctest.globs.update(item.stash.setdefault(_DOCTEST_GLOBALS, dict(doctest.globs)))


def set_up_for(item: Any, names: Sequence[str]) -> bool:
    """Whether they could all be set up."""
    item.session._setupstate.setup(item.session)
    try:
        for name in names:
            item._request.getfixturevalue(name)
    except (Exception, pytest.skip.Exception, pytest.fail.Exception):
        return False
    item._initrequest()
    return True
