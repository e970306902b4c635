"""Runs a shape with pytest, by the cheapest way that is sound."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from isolation_suite.model.events import Setup
from isolation_suite.model.finding import Project
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Outside, Priority, Request, Stage
from isolation_suite.model.secret_sources import NO_SECRET_SOURCES, SecretSources
from isolation_suite.model.shape import Command, RunShape, is_test
from isolation_suite.plugin.lookup import tables_around
from isolation_suite.runner.hangs import HangHistory
from isolation_suite.runner.launcher import ENTRY, Launched, Launcher
from isolation_suite.runner.preload import shared_imports
from isolation_suite.runner.servers import Servers
from isolation_suite.runner.services.logins import LoginContext, LoginPolicy, Requester
from isolation_suite.runner.services.services import Services
from isolation_suite.runner.slots import Slots
from isolation_suite.runner.startup import startup_key
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.inside.sockets import all_endpoints
from isolation_suite.sandbox.interface import Busy, Process, Site

_MOST_USED_FILE_SETS = 6
_SLOW_SET_UP, _LOOK_EVERY = 0.3, 0.1
_WHOLE = Method(finish=True)


class _UsedFiles(NamedTuple):
    process: Process
    seconds: float
    """How long the run took that left them."""


class Runner:
    """Safe to call from several threads. Raises `Stopped` once `slots.stop` has been called."""

    def __init__(
        self,
        project: Project,
        *,
        jobs: int,
        timeout: float,
        hash_seed: int,
        sandbox: str | None = None,
        unconfined: bool = False,
        secret_sources: SecretSources = NO_SECRET_SOURCES,
    ) -> None:
        self._secret_sources = secret_sources
        self.project = project
        self.hash_seed = hash_seed
        self.folder = Path(project.folder)
        self.tables = tables_around(self.folder)
        declared = (path for table in self.tables for path in table.guarded)
        self.protect = tuple(
            self.folder / Path(path).expanduser() for path in (*project.protect, *declared)
        )
        services = [service for table in self.tables for service in table.services]
        self.services = Services(project, services, LoginPolicy(self._examine_logins))
        site = Site(
            self.folder,
            Path(project.python),
            f"{ENTRY}:main",
            self.protect,
            project.network,
            hash_seed=hash_seed,
            switching=self.services.switching,
            shown=self.services.shown,
        )
        with ThreadPoolExecutor(1) as thread:  # The kernel is slow to list them.
            endpoints = thread.submit(all_endpoints)
            self.sandbox = open_sandbox(site, sandbox, unconfined)
        self.services.open(self.sandbox, endpoints.result())
        self.slots = Slots(jobs, exclusive=project.is_open)
        self.launcher = Launcher(self.sandbox, self.services, self.slots, hash_seed, timeout)
        self.unstable: frozenset[str] = frozenset()
        self.session_fixtures: dict[str, tuple[str, ...]] = {}
        self._slow: set[tuple[str, ...]] = set()
        """The sets of session fixtures that are worth forking after."""
        self._outside = None
        if self.sandbox.confines and not project.network:
            shared = self.sandbox.shares_ports
            routes = self.services.routes, self.services.unserved, self.services.has_chroma
            self._outside = Outside(endpoints.result(), shared, sys.platform == "linux", *routes)
        self._left_out: tuple[str, ...] = ()
        self._options = project.pytest_args
        self._roots: tuple[str, ...] = ()
        self._files: tuple[str, ...] = ()
        self._preloads: dict[str, tuple[str, ...]] = {}
        self._hangs = HangHistory()
        self._servers = Servers()
        self._lock = threading.Lock()
        self._used_files: dict[tuple[RunShape, ...], _UsedFiles] = {}

    def close(self) -> None:
        self.services.close()
        self.sandbox.close()

    def set_up_servers(self) -> None:
        def wait(process: Process) -> int:
            while (status := process.wait(_LOOK_EVERY)) is None:
                self.slots.check()
            return status

        self.services.set_up(wait)

    @property
    def options(self) -> tuple[str, ...]:
        """The user's pytest arguments without their paths, and those that leave files out."""
        return (*self._options, *(f"--ignore={file}" for file in self._left_out))

    def leave_out(self, file: str) -> None:
        """From now on, collect this file only in shapes that name it."""
        self._left_out += (file,)

    def learn(self, setup: Setup, files: Sequence[str]) -> None:
        """Take note of what the first collection showed."""
        options = list(reversed(self.project.pytest_args))
        for path in setup.given_paths:
            with suppress(ValueError):  # It came from addopts.
                options.remove(path)
        self._options = tuple(reversed(options))
        unknown = self._startup_key(RunShape())
        self._roots, self._files = setup.roots, tuple(files)
        self._servers.rename(Stage.CONFIGURED, unknown, self._startup_key(RunShape()))

    def share_imports(self, files: Sequence[str]) -> None:
        """Worth it where collecting is slow. Proofs that put back an import still make it."""
        self._preloads = shared_imports(self.folder, files)

    def warm_up(self) -> None:
        """Make the commonest of the shared imports now, before a run has to wait for them."""
        preloads = self._preloads
        shared = Counter(filter(None, preloads.values()))
        if shared and not self.slots.exclusive:
            ((commonest, _),) = shared.most_common(1)
            file = next(path for path, names in preloads.items() if names == commonest)
            self._launch(self._request(RunShape((file,), ()), Method())).process.close()

    def run(
        self, shape: RunShape, method: Method, priority: Priority = Priority.BACKGROUND
    ) -> Observation:
        with self.slots.one(_tests_of(shape), priority, forked=not (method.fresh or shape.workers)):
            request = self._request(shape, method)
            launched = self._launch(request)
            try:
                observation = launched.observation(request)
            except BaseException:
                launched.process.close()
                raise
        self.slots.learn(observation.results.values(), launched.served.waited)
        self._hangs.add_results(observation.results.values())
        self._learn_set_up(observation)
        is_true = not (method.put_back or method.edits or method.earlier or method.effects)
        if observation.may_leave_data and method.finish and is_true:
            self._keep_files((*shape.before, replace(shape, before=())), launched)
        else:
            launched.process.close()
        return observation

    def expect_commands(self) -> None:
        """Get interpreters ready for the first finding's two commands."""
        if self.sandbox.name == "overlay":  # Elsewhere each would hold a copy of the project.
            self.launcher.start_spares(_plain_env(), 2)

    def run_command(self, command: Command, priority: Priority) -> Observation:
        """Run plain pytest in a new interpreter. The changes are those of its earlier runs too."""
        env, runs = _plain_env() | dict(command.env), []
        steps = [*((args, None) for args in command.before), (command.args, command.order)]
        with (
            self.slots.one(command.order or command.args, priority, forked=False),
            ExitStack() as cleanup,
        ):
            process = None
            for args, order in steps:
                request = self._request(RunShape(order=order), _WHOLE)
                # The printed command must hang for the full timeout, or nobody is blamed.
                timeouts = self._hangs.list_timeouts(self.launcher.timeout, shorten=False)
                request = replace(
                    request, args=args, plain=True, left_out=(), hang_timeouts=timeouts
                )
                launched = self.launcher.launch(request, env, after=process)
                process = launched.process
                cleanup.callback(process.close)
                runs.append(launched.observation(request))
        return replace(runs[-1], changes=[change for run in runs for change in run.changes])

    def _examine_logins(self, requester: Requester, logins: LoginContext) -> None:
        """It takes no slot, since the run that waits for it holds one."""
        request = self._request(requester.shape, Method(edits=requester.edits, finish=True))
        self.launcher.launch(request, {}, logins=logins).process.close()

    def _request(self, shape: RunShape, method: Method) -> Request:
        args = (*self._options, *shape.paths) if shape.paths else self.project.pytest_args
        return Request(
            args=(*(shape.fault.args if shape.fault else ()), *args),
            shape=shape,
            method=method,
            protect=self.project.protect,
            network=self.project.network,
            outside=self._outside,
            roots=self._roots,
            left_out=self._left_out,
            unstable=self.unstable,
            hang_timeouts=self._hangs.list_timeouts(self.launcher.timeout, shorten=True),
            secret_sources=self._secret_sources,
        )

    def _launch(self, request: Request) -> Launched:
        shape, method = request.shape, request.method
        env = dict(shape.fault.env) if shape.fault else {}
        if shape.before:
            return self.launcher.launch(request, env, after=self._files_after(shape.before, method))
        if method.fresh or shape.workers or shape.fault or self.project.is_open:
            return self.launcher.launch(request, env)
        if shape.paths and not (method.watch_imports and method.watch_tests):
            request = replace(request, preload=self._preloads.get(shape.paths[0], ()))
        stages = [Stage.CONFIGURED, *[Stage.PRELOADED] * bool(request.preload)]
        if method.watch_imports:
            return self._fork(request, [*stages, Stage.WATCHING_IMPORTS])
        if self._collects_everything(shape):
            request = replace(request, shape=replace(shape, paths=()))
        stages += [Stage.COLLECTED, *[Stage.WATCHING] * method.tracks_state]
        first = shape.order[0] if shape.order and method.shares_set_up else ""
        if (fixtures := self.session_fixtures.get(first)) and fixtures in self._slow:
            names = (fixture.partition(" ")[0] for fixture in fixtures)
            request = replace(request, method=replace(method, set_up=(first, *names)))
        return self._fork(request, [*stages, *[Stage.SET_UP] * bool(request.method.set_up)])

    def _learn_set_up(self, run: Observation) -> None:
        first = next(iter(run.results.values()), None)
        if first and first.seconds > _SLOW_SET_UP and self.session_fixtures.get(first.test):
            self._slow.add(self.session_fixtures[first.test])

    def _collects_everything(self, shape: RunShape) -> bool:
        """It starts up and imports as plain pytest does, so the two can share their forks."""
        # Node ids among the user's arguments select less than their files hold.
        named = shape.paths == self._files and not any(map(is_test, self._roots))
        return named and self._startup_key(shape) == self._startup_key(replace(shape, paths=()))

    def _fork(self, request: Request, stages: Sequence[Stage]) -> Launched:
        """Fork from the last of these stages at which pytest can wait."""
        for count in range(len(stages), 0, -1):
            with self._server(request, stages[:count]) as server, suppress(Busy):
                if server and server.hung:  # So would this run, as it starts in the same way.
                    return server
                if server:
                    return self.launcher.launch(request, {}, parent=server)
        return self.launcher.launch(request, {})

    @contextmanager
    def _server(self, request: Request, stages: Sequence[Stage]) -> Iterator[Launched | None]:
        *earlier, stage = stages
        shape = RunShape(request.shape.paths, hash_seed=request.shape.hash_seed)
        key: Hashable = shape, self._left_out
        if stage is Stage.CONFIGURED:
            key = self._startup_key(shape)
        elif stage < Stage.COLLECTED:
            key = self._startup_key(shape), request.preload
        method = Method(edits=request.method.edits, effects=request.method.effects)
        if method != Method():
            key = key, method
        if stage is Stage.SET_UP:
            (test, *names), watched = request.method.set_up, request.method.tracks_state
            key = key, self.session_fixtures.get(test), tuple(names), watched
            method = replace(method, watch_tests=watched, traced=None, set_up=request.method.set_up)
        holding = replace(request, shape=shape, method=method, hold=stage)
        with self._servers.use(stage, key, lambda: self._fork(holding, earlier)) as server:
            yield server

    def _startup_key(self, shape: RunShape) -> Hashable:
        paths = shape.paths or self._roots
        return shape.hash_seed, paths and startup_key(self.folder, paths)

    def _files_after(self, history: tuple[RunShape, ...], later: Method) -> Process:
        method = replace(later.earlier or _WHOLE, earlier=later.earlier, edits=later.edits)
        with self._lock:
            used_files = self._used_files.pop(history, None) if method == _WHOLE else None
        if used_files:
            return used_files.process
        last = replace(history[-1], before=history[:-1])
        return self._launch(self._request(last, method)).process

    def _keep_files(self, history: tuple[RunShape, ...], launched: Launched) -> None:
        """A later run may want to start on them. Those that are quickest to make again go first."""
        with self._lock:
            kept = self._used_files
            dropped = [kept.pop(history, None)]
            if len(kept) == _MOST_USED_FILE_SETS:
                dropped.append(kept.pop(min(kept, key=lambda key: kept[key].seconds)))
            kept[history] = _UsedFiles(launched.process, launched.seconds)
        for old in filter(None, dropped):
            old.process.close()


def _plain_env() -> dict[str, str]:
    """The hash seed that the user's own pytest would get."""
    return {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "random")}


def _tests_of(shape: RunShape) -> list[str]:
    """Those that it names; a run of unnamed tests is taken to keep a core busy."""
    return [test for run in (*shape.before, shape) for test in run.order or ()]
