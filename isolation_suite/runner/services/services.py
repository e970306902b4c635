"""Which servers each run has, and what data they start on.

A run's first connection to an address starts a server. Its workers share that one. A fork gets the
data that its parent had when it was held, and a second run takes over the servers of the first.
"""

from __future__ import annotations

import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from isolation_suite.errors import Stopped, UsageError
from isolation_suite.model.credentials import Credential, CredentialKind
from isolation_suite.model.exchange import SERVER_PREFIX
from isolation_suite.model.finding import Project
from isolation_suite.model.routes import ALLOWED, CHROMA, LOCAL, Route, is_local, route_to
from isolation_suite.model.secrets import mask
from isolation_suite.plugin import proc
from isolation_suite.plugin.chroma import SERVER_MODULE
from isolation_suite.plugin.settings import Service, host_and_port
from isolation_suite.runner.services import names
from isolation_suite.runner.services.addresses import routes_of
from isolation_suite.runner.services.fleet import Fleet, homes_of
from isolation_suite.runner.services.instance import Instance, Template
from isolation_suite.runner.services.logins import LoginContext, LoginMode, LoginPolicy
from isolation_suite.runner.services.programs import KINDS
from isolation_suite.runner.services.switchboard import Switchboard
from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.inside.sockets import Endpoint, unix_endpoint
from isolation_suite.sandbox.inside.switch import Call
from isolation_suite.sandbox.interface import Job, Process, Sandbox, Switching

_SHELL = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1], shell=True))"
_SECONDS_TO_BEGIN = 5.0
_NOTICEABLE_DELAY_SECONDS = 0.05
_OF_THE_SYSTEM = ("/nscd/", "/systemd/", "/dev/log", "/dbus/", "/sss/")
_NO_FILTER = (
    "a private server would answer it, but that needs Linux and a sandbox, and no other filter of "
    "system calls (inside pytest, pass --no-kernel-guard)"
)


@dataclass
class _Run:
    folder: Path
    watched: bool
    keeps_requests: bool
    """Keep what clients send, from which the line of a write is found."""
    logins: LoginContext
    data: dict[str, Template]
    """By server, what it starts on, unless that is an empty one."""
    kinds: set[str] = field(default_factory=set)
    live: dict[str, Instance] = field(default_factory=dict)
    attached: set[str] = field(default_factory=set)
    frozen: list[Template] = field(default_factory=list)
    outside: set[str] = field(default_factory=set)
    waited: float = 0
    error: UsageError | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Served:
    """What a run has had of servers."""

    kinds: tuple[str, ...]
    outside: tuple[str, ...]
    """The real services that it reached."""
    waited: float
    refused_login: bool


class Services:
    def __init__(self, project: Project, declared: Sequence[Service], logins: LoginPolicy) -> None:
        self.logins = logins
        self._declared, self._network = declared, project.network
        found = {name: kind.program() for name, kind in KINDS.items()}
        self._programs = {name: str(path) for name, path in found.items() if path}
        self.has_chroma = bool(find_spec(SERVER_MODULE))
        self._programs[CHROMA] = sys.executable if self.has_chroma else project.python
        self._programs |= {each.name: each.command for each in declared if each.command}
        wanted = [] if project.network else routes_of(Path(project.folder), declared, project.allow)
        self.routes = tuple(r for r in wanted if r.kind in (ALLOWED, *self._programs))
        self.unserved = tuple(
            (r, KINDS[r.kind].how_to_install) for r in wanted if r not in self.routes
        )
        """The other routes, each with the reason."""
        self._board = Switchboard(self._connect)
        self.switching = Switching(self._board.far_end.fileno(), self.routes)
        self.shown = homes_of(self._programs)
        self._is_on = False
        self._endpoints: frozenset[Endpoint] = frozenset()
        self._data: dict[str, Template] = {}
        self._runs: dict[str, _Run] = {}
        self._begun = threading.Condition()

    def open(self, sandbox: Sandbox, endpoints: frozenset[Endpoint]) -> None:
        """`endpoints` are where the user's own services listen."""
        self._sandbox, self._endpoints = sandbox, endpoints
        self._fleet = Fleet(sandbox, self._programs)
        self._is_on = self._board.start()
        if not self._is_on:
            self.unserved += tuple((route, _NO_FILTER) for route in self.routes)
            self.routes = ()

    def close(self) -> None:
        self._board.close()
        self._fleet.close()

    def set_up(self, wait: Callable[[Process], int]) -> None:
        """Run each `setup` command. All runs then start on what these have left."""
        kinds = {route.kind for route in self.routes}
        for service in self._declared:
            if service.setup and (service.kind or service.name) in kinds:
                job = Job(b"", self._sandbox.site.hash_seed, argv=("-c", _SHELL, service.setup))
                process = self._sandbox.start(job)
                self.begin(process, LoginContext(LoginMode.ADMIT))
                status, what = (
                    wait(process),
                    f"the setup of [tool.isolation.services.{service.name}]",
                )
                served = self.end(process, held=True)
                if status or not served.kinds:
                    how = f"exited with {status}" if status else "connected to no private server"
                    raise UsageError(
                        f"{what} {how}. Make `{mask(service.setup)}` work on an empty server "
                        f"at the tests' address. It printed:\n\n{mask(process.output().strip())}"
                    )
                run = self._runs[str(process.folder)]
                self._data, run.frozen = run.data, []
                process.close()

    def begin(
        self,
        process: Process,
        logins: LoginContext,
        *,
        watched: bool = False,
        keeps_requests: bool = False,
        parent: Process | None = None,
        after: Process | None = None,
    ) -> None:
        run = _Run(process.folder, watched, keeps_requests, logins, dict(self._data))
        if earlier := self._runs.get(str(source.folder)) if (source := parent or after) else None:
            run.data, run.kinds = dict(earlier.data), set(earlier.kinds)
            run.live, earlier.live = earlier.live, {}
        with self._begun:
            self._runs[str(process.folder)] = run
            self._begun.notify_all()
        process.on_gone(partial(self._forget, run))

    def check(self, process: Process) -> None:
        """Raises `UsageError` if one of its servers has died or would not start."""
        run = self._runs[str(process.folder)]
        if run.error:
            raise run.error
        for instance in list(run.live.values()):
            instance.check()

    def end(self, process: Process, *, held: bool) -> Served:
        self.check(process)
        run = self._runs[str(process.folder)]
        while held and run.live:
            server, instance = run.live.popitem()
            run.data[server] = instance.freeze()
            run.frozen.append(run.data[server])
        unseen = ["the network"] * (self._network and not self._is_on)
        outside = tuple(sorted({*run.outside, *unseen}))
        return Served(tuple(sorted(run.kinds)), outside, run.waited, run.logins.has_refusal)

    def _forget(self, run: _Run) -> None:
        self._runs.pop(str(run.folder), None)
        if run.live or run.frozen:
            self._fleet.end(list(run.live.values()), run.frozen)

    def _connect(self, call: Call, caller: int) -> socket.socket | None:
        with self._begun:
            run = self._begun.wait_for(lambda: self._runs.get(call.exchange), _SECONDS_TO_BEGIN)
        if run is None:
            raise ConnectionRefusedError
        if (route := route_to(self.routes, call.host, call.port)) is None:
            if self._is_outside(call):
                run.outside.add(f"{call.host}:{call.port}" if call.port else call.host)
            return None
        if route.kind == ALLOWED:
            run.outside.add(route.server)
            return socket.create_connection(host_and_port(route.server))
        with run.lock:
            if route.server not in run.live and _is_starting_its_own(caller, route):
                raise ConnectionRefusedError
            instance = self._instance(run, route)
        theirs, ours = self._board.pair(call)
        arguments = instance.serve(ours), run, route.server
        threading.Thread(target=self._answer_logins, args=arguments, daemon=True).start()
        return theirs

    def _answer_logins(self, channel: socket.socket, run: _Run, server: str) -> None:
        """Serve the `LoginClient` of one connection."""
        with channel, suppress(OSError, EOFError):
            while True:
                (request, *arguments), _ = wire.receive(channel)
                start, answer = time.monotonic(), False
                if request == "is_accepted":
                    kind, name, secret = arguments
                    credential = Credential(CredentialKind(kind), name, secret)
                    answer = self.logins.is_accepted(run.logins, server, credential)
                elif request == "is_password_required":
                    answer = self.logins.is_password_required(run.logins, server, *arguments)
                else:
                    run.logins.was_interrupted = True
                seconds = time.monotonic() - start
                run.waited += seconds
                wire.send(channel, (answer, seconds > _NOTICEABLE_DELAY_SECONDS))

    def _instance(self, run: _Run, route: Route) -> Instance:
        server, start = route.server, time.monotonic()
        if server in run.attached:
            return run.live[server]
        try:
            if server not in run.live:
                run.live[server] = self._fleet.start(route.kind, run.data.get(server))
            name = f"{SERVER_PREFIX}{len(run.attached)}"
            run.live[server].attach(
                run.folder,
                name,
                _where(route),
                watched=run.watched,
                keeps_requests=run.keeps_requests,
            )
        except UsageError as error:
            run.error = error
            raise ConnectionRefusedError from None
        except (RuntimeError, ValueError, Stopped):  # The search is over.
            raise ConnectionRefusedError from None
        finally:
            if self._runs.get(str(run.folder)) is not run:  # It was killed meanwhile.
                self._forget(run)
        run.attached.add(server)
        run.kinds.add(route.kind)
        run.waited += time.monotonic() - start
        return run.live[server]

    def _is_outside(self, call: Call) -> bool:
        if call.port:
            return not is_local(call.host) or ("tcp", call.port) in self._endpoints
        of_the_system = any(word in call.host for word in _OF_THE_SYSTEM)
        return not of_the_system and unix_endpoint(call.host) in self._endpoints


def _where(route: Route) -> str:
    """What tells this server from the usual one of its kind."""
    if route.kind not in KINDS or route.server == f"{LOCAL}:{KINDS[route.kind].port}":
        return ""
    host, colon, port = route.server.rpartition(":")
    usual = port == str(KINDS[route.kind].port)
    return f" on {names.names.get(host, host)}" + f"{colon}{port}" * (not usual)


def _is_starting_its_own(caller: int, route: Route) -> bool:
    """The caller has just started such a server, and is asking whether it is up yet."""
    kind = KINDS.get(route.kind)
    if kind is None or not route.server.startswith(f"{LOCAL}:"):
        return False
    port = route.server.rpartition(":")[2]
    for child in proc.read(f"{caller}/task/{caller}/children").split():
        words = proc.read(f"{child}/cmdline").replace("\0", " ").replace(":", " ").split()
        is_such = any(Path(word).name in kind.programs for word in words)
        if is_such and (port in words or not any(word.isdecimal() for word in words)):
            return True
    return False
