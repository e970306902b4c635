"""The pytest plugin's entry point. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import sys
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec, PathFinder

import pytest

pytest_plugins = [
    "isolation_suite.plugin.chroma.fixtures",
    "isolation_suite.plugin.snapshots.fixtures",
]

_NAMES = ("isolation_suite", __name__)
_OWN_MODULES = ("isolation_suite.plugin.", "isolation_suite.model", "isolation_suite.errors")
_REPORTER = "isolation-suite-reporter"


class _Unrewritten:
    """Keeps pytest from rewriting our modules' asserts, of which they have none.

    That would parse them all at every start where bytecode cannot be saved, as in many containers.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith(_OWN_MODULES) else None


sys.meta_path.insert(0, _Unrewritten)


class _Alias:
    """Holds the plugin's other name, since pluggy will not register one module under two."""


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    parser.getgroup("isolation-suite").addoption(
        "--no-kernel-guard",
        dest="kernel_guard",
        action="store_false",
        help="let tests use sudo; writes by shells and C code are then witnessed, not refused",
    )
    for name in _NAMES:
        if not pluginmanager.has_plugin(name):
            pluginmanager.register(_Alias(), name)


# A wrapper, so that it comes before plugins that import the application, such as pytest-django.
@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    start(early_config)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    start(config)  # For a plugin that a conftest loads, too late for the hook above.


def start(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin(_REPORTER):
        return
    with ExitStack() as stack:
        if _will_need_a_keeper(config):
            from isolation_suite.plugin.kernel import launch

            stack.enter_context(launch.ahead())
        from isolation_suite.plugin import session

        config.pluginmanager.register(session.start(config), _REPORTER)


def _will_need_a_keeper(config: pytest.Config) -> bool:
    """A quick guess. The keeper takes as long to start as all the rest, so it should not wait."""
    from isolation_suite.plugin.control import control
    from isolation_suite.plugin.run import active_run

    if sys.platform != "linux" or control.sandboxed or active_run():
        return False
    with suppress(OSError):
        table = (config.rootpath / "pyproject.toml").read_bytes().partition(b"[tool.isolation")[2]
        return b"protect" in table or b"production" in table
    return False
