"""The probe: carries one request through a pytest session.

Loaded with `-p`, so that xdist workers load it too. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import gc
import os
from collections.abc import Generator
from importlib import import_module
from pathlib import Path

import pytest

from isolation_suite.model.events import Finished, Unwatched
from isolation_suite.model.request import Request, Stage
from isolation_suite.model.secrets import register_secret_sources
from isolation_suite.model.shape import file_of
from isolation_suite.plugin.run import remember_variables
from isolation_suite.probe import options, ordering
from isolation_suite.probe.blocks import Blocks
from isolation_suite.probe.exit_blockers import ExitBlockerTracker
from isolation_suite.probe.folders import OutputNamedFolders
from isolation_suite.probe.hangs import HangWatchdog
from isolation_suite.probe.journal import Journal, read_request
from isolation_suite.probe.leaving import exit_check, leave_soon
from isolation_suite.probe.names import Names
from isolation_suite.probe.network import Network
from isolation_suite.probe.pinning.plugin import PinningPlugin
from isolation_suite.probe.protection import Protection
from isolation_suite.probe.recorder import Recorder
from isolation_suite.probe.scheduler import PinnedScheduler
from isolation_suite.probe.server_skips import ServerSkipDetector
from isolation_suite.probe.state.watch import StateWatch
from isolation_suite.probe.touches import Touches
from isolation_suite.probe.turns import Turns
from isolation_suite.probe.writes import WriteLog
from isolation_suite.sandbox.inside.server import hold


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """The earliest hook, called before installed plugins and conftests are loaded."""
    Probe(read_request()).register(pluginmanager)


class Probe:
    def __init__(self, request: Request) -> None:
        self._request = request
        register_secret_sources(request.secret_sources)
        self._worker = os.environ.get("PYTEST_XDIST_WORKER")
        self._exit = (os._exit,)
        self._project = project = Path.cwd()
        self._names = Names(project)
        self._recorder = Recorder(self._names, self._journal(), self._worker)
        self._recorder.under_fault = bool(request.shape.fault)
        self._touches = Touches(self._recorder, lambda: self._watch.is_restoring)
        self._watch = StateWatch(project, self._names, lambda e: self._recorder.journal.add(e))

    def register(self, plugins: pytest.PytestPluginManager) -> None:
        if self._request.method.start_up:
            self._watch.hear_start_up(True)
        protection = Protection(self._request, self._names)
        blocks = Blocks(self._recorder)
        if self._request.outside:
            Network(blocks, self._request.outside)
            plugins.register(ServerSkipDetector(blocks))
        WriteLog(self._recorder, blocks, protection.protect)
        self._exit_blockers = ExitBlockerTracker(self._recorder, str(self._project))
        plugins.register(self._exit_blockers)
        # The recorder wraps the watch, so that a test's leaks are journalled before its result.
        for part in (self._watch, blocks, self._recorder, self._touches, protection, self):
            plugins.register(part, f"isolation-probe-{type(part).__name__}")
        if self._request.method.effects:
            from isolation_suite.probe.effects.data import DataAccessRecorder

            plugins.register(DataAccessRecorder(self._recorder))
        if not self._request.plain:
            plugins.register(OutputNamedFolders())
        if self._request.shape.workers and not self._worker:
            plugins.register(PinnedScheduler(len(self._request.shape.workers)))
        if self._request.shape.overlap and self._worker:
            turns = Turns(self._request.shape.overlap, self._recorder.worker)
            self._touches.on_touch = turns.on_touch
            plugins.register(turns)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        if not self._request.plain:
            options.override_early(early_config.known_args_namespace)
        if self._request.method.start_up:
            self._touches.listen()
            self._touches.listen_to_variables()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        if not self._request.plain:
            self._recorder.journal.write(options.describe(config, self._names))
            options.override(config.option, 0 if self._worker else len(self._request.shape.workers))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        started_for = self._request.shape.paths
        self._wait_at(Stage.CONFIGURED)
        if self._request.hold is Stage.PRELOADED:
            for package in self._request.preload:
                import_module(package)
            self._wait_at(Stage.PRELOADED)
        if self._request.hold is Stage.WATCHING_IMPORTS:
            self._watch.prepare()
            self._wait_at(Stage.WATCHING_IMPORTS)
        paths, left_out = self._request.shape.paths, self._request.left_out
        if paths or started_for:
            session.config.args = list(paths or self._request.roots)
        if left_out and not paths:
            named = {
                arg: self._names.path(Path(file_of(arg)).absolute()) for arg in session.config.args
            }
            session.config.args = [arg for arg, file in named.items() if file not in left_out]
        self._steer_watch()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        left_out = self._request.left_out
        return True if left_out and self._names.path(collection_path) in left_out else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        skipped = self._request.method.skip_files and isinstance(collector, pytest.File)
        return pytest.CollectReport(collector.nodeid, "passed", None, []) if skipped else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._request.method.start_up:
            self._watch.hear_start_up(False)
        self._names.learn(session.items)
        if self._request.hold is Stage.COLLECTED and not self._request.shape.paths:
            options.cache_locations(session.items)
        self._wait_at(Stage.COLLECTED)
        if self._request.hold is Stage.WATCHING:
            self._watch.prepare()
            self._wait_at(Stage.WATCHING)
        if self._request.hold is Stage.SET_UP:
            test, *names = self._request.method.set_up
            first = self._names.find([test])
            if not (first and self._watch.set_up(self._request.method, first[0], names)):
                self._exit[0](0)
            self._wait_at(Stage.SET_UP)
        self._steer_watch()
        request, shape = self._request, self._request.shape
        self._names.number(request.unstable)
        if swept := request.method.sweep:
            from isolation_suite.probe.garbage import Sweeper

            tests = {item: self._names(item) for item in self._names.find(list(swept))}
            sweeper = Sweeper(str(self._project), tests, self._recorder.journal.add)
            session.config.pluginmanager.register(sweeper)
        if timeouts := dict(request.hang_timeouts):
            watchdog = HangWatchdog(self._recorder, str(self._project), timeouts)
            session.config.pluginmanager.register(watchdog)
        if request.method.exit_timeout:
            exit_check.timeout = request.method.exit_timeout
            exit_check.on_timeout = self._exit_blockers.record_exit_blockers
        if request.method.effects:
            self._record_execution(session)
        if request.method.items:
            self._recorder.journal.write(*ordering.describe_items(session, self._names))
        if job := request.method.pinned_job:
            pinning = PinningPlugin(job, self._names, self._watch, self._recorder)
            session.config.pluginmanager.register(pinning)
        order = shape.workers[self._recorder.worker] if shape.workers else shape.order
        if order is not None:
            ordering.impose(session, self._names.find(order))
        if not (request.plain or request.method.finish):
            options.skip_progress(session.config)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            result = yield
        finally:
            self._recorder.journal.write()
        if reason := self._watch.incomplete:
            self._recorder.journal.write(Unwatched(reason))
        if not self._worker:
            self._recorder.journal.write(Finished())
            if not self._request.method.finish:
                self._exit[0](0)
        return result

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        if self._worker:
            leave_soon(0)

    def _record_execution(self, session: pytest.Session) -> None:
        from isolation_suite.probe.effects.lines import LineRecorder
        from isolation_suite.probe.effects.resources import ResourceRecorder

        plugins = session.config.pluginmanager
        plugins.register(LineRecorder(self._recorder, str(self._project), session.items))
        if len(self._request.shape.order or ()) == 1:
            plugins.register(ResourceRecorder(self._recorder))

    def _journal(self) -> Journal:
        return Journal(self._worker or "main")

    def _wait_at(self, stage: Stage) -> None:
        if self._request.hold is stage:
            gc.freeze()  # Or the first garbage collection in each fork would copy every page.
            if not hold():
                self._exit[0](0)
            self._request = read_request()
            remember_variables()
            self._recorder.journal = self._journal()

    def _steer_watch(self) -> None:
        method = self._request.method
        self._watch.steer(method)
        if method.touches or method.uses or self._request.shape.overlap:
            self._touches.listen()
        self._touches.asks_servers = method.reads
        if method.reads or method.uses:
            self._touches.listen_to_variables()
