"""Steers the everyday plugin, and lends it to a project that does not have it."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from isolation_suite.model.request import Request
from isolation_suite.model.routes import CHROMA
from isolation_suite.plugin import hooks, owners, run, session  # noqa: F401 (loaded before any fork)
from isolation_suite.plugin.chroma import standin
from isolation_suite.plugin.control import control
from isolation_suite.plugin.kernel.restart import restart_interrupted_calls
from isolation_suite.plugin.lookup import tables_around
from isolation_suite.probe.names import Names


class Protection:
    def __init__(self, request: Request, names: Names) -> None:
        run.remember_variables()
        control.sandboxed, control.name_of = True, names
        owners.follow()
        restart_interrupted_calls()  # The copy sandbox pauses them too.
        self._request = request
        fault = request.shape.fault
        extra = (os.path.realpath(os.path.expanduser(path)) for path in request.protect)
        control.protect = tuple(extra)
        control.unbound = fault.unbound if fault else ()
        declared = (path for table in tables_around(Path.cwd()) for path in table.canonical)
        self.protect = (*control.protect, *declared)
        if not request.network:
            outside = request.outside
            routed = bool(outside and any(route.kind == CHROMA for route in outside.routes))
            standin.enable(routed=routed, lent=bool(outside and outside.has_chroma))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        if not early_config.pluginmanager.is_registered(hooks):
            # A confirming run must be the user's plain pytest, which would bind nothing.
            control.enforce, control.bind = False, not self._request.plain
            hooks.start(early_config)
        return (yield)
