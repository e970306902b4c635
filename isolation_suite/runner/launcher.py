"""Starts one request in the sandbox and sees it through."""

from __future__ import annotations

import pickle
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from isolation_suite.model.events import Outcome
from isolation_suite.model.exchange import SPARE_PIPE
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method, Request, Stage
from isolation_suite.model.shape import RunShape, file_of, is_test
from isolation_suite.runner import journal
from isolation_suite.runner.services.logins import LoginContext, LoginMode, Requester
from isolation_suite.runner.services.services import Served, Services
from isolation_suite.runner.slots import Slots
from isolation_suite.runner.spares import Spares
from isolation_suite.sandbox.interface import Job, Process, Sandbox

ENTRY = "isolation_suite.probe.entry"
_LOOK_EVERY = 0.1
_MOST_ATTEMPTS = 5
"""Each PostgreSQL user that has no password interrupts one attempt."""


@dataclass(frozen=True)
class Launched:
    """A process that has ended or is held, with its events and those of its ancestors."""

    process: Process
    events: list[object]
    status: int | None
    seconds: float
    hung: bool
    served: Served

    def observation(self, request: Request) -> Observation:
        seen = journal.observe(request.shape, self.events)
        changes = self.process.changes() if request.method.finish else ()
        seen = replace(seen, changes=changes, status=self.status, seconds=self.seconds)
        seen = replace(seen, servers=self.served.kinds, outside=self.served.outside)
        seen = replace(seen, refused_login=self.served.refused_login)
        if seen.finished and not request.plain and not request.method.items:
            return seen
        return journal.with_output(seen, self.process.output())


class Launcher:
    def __init__(
        self, sandbox: Sandbox, services: Services, slots: Slots, hash_seed: int, timeout: float
    ) -> None:
        self._sandbox, self._services = sandbox, services
        self._slots = slots
        self._hash_seed = hash_seed
        self.timeout = timeout
        """How long a process may go without starting or ending a test or an import."""
        self._spares: Spares | None = None
        self._going: dict[
            tuple[RunShape, Method] | None, tuple[journal.JournalReader, list[object], LoginContext]
        ] = {}

    def glimpse(self, shape: RunShape, method: Method) -> Observation | None:
        try:
            reader, inherited, logins = self._going[shape, method]
            events = reader.read_events(None)
        except (KeyError, OSError):  # It has not begun, or is over.
            return None
        if logins.waiting_count or logins.was_interrupted:
            return None
        return journal.observe(shape, inherited + events)

    def start_spares(self, env: dict[str, str], count: int) -> None:
        job = Job(b"", self._hash_seed, env, ("-m", ENTRY, SPARE_PIPE))
        self._spares = Spares(self._sandbox, job, count)

    def launch(
        self,
        request: Request,
        env: dict[str, str],
        *,
        parent: Launched | None = None,
        after: Process | None = None,
        logins: LoginContext | None = None,
    ) -> Launched:
        """Run `request`, again if the login policy made one of its clients disconnect."""
        if logins is None:
            logins = LoginContext(
                LoginMode.ADMIT if request.shape.under_fault else LoginMode.ENFORCE
            )
        attempt_count = 0
        while True:
            launched = self._launch_once(request, env, parent, after, logins)
            attempt_count += 1
            is_valid = not (logins.was_interrupted or logins.waiting_count)
            # The files of `after` have been used, so that run cannot start again.
            if is_valid or after or attempt_count == _MOST_ATTEMPTS:
                return launched
            launched.process.close()
            self._services.logins.wait_for_decisions(logins)
            logins.was_interrupted = False

    def _launch_once(
        self,
        request: Request,
        env: dict[str, str],
        parent: Launched | None,
        after: Process | None,
        logins: LoginContext,
    ) -> Launched:
        seed = request.shape.hash_seed
        job = Job(
            payload=pickle.dumps(request),
            hash_seed=self._hash_seed if seed is None else seed,
            env=env,
            argv=("-m", ENTRY) if request.plain else None,
        )
        start = time.monotonic()
        spares = self._spares if request.plain and after is None else None
        process = spares.take(request) if spares and spares.env == env else None
        if process is None:
            process = self._sandbox.start(
                job, parent=parent.process if parent else None, after=after
            )
        inherited = parent.events if parent else []
        # Nobody glimpses an examination, whose shape and method may be those of another run.
        is_examination = logins.mode in (LoginMode.GRANT, LoginMode.SURVEY)
        key = None if is_examination else (request.shape, request.method)
        reader = journal.JournalReader(process.folder, process.aliases)
        self._going[key] = reader, inherited, logins
        if logins.mode is not LoginMode.GRANT:
            logins.find_requesters = partial(_find_requesters, request, process.folder)
        try:
            method, held = request.method, parent.process if parent else None
            watched = method.tracks_state or method.watch_imports or method.effects
            self._services.begin(
                process,
                logins,
                watched=watched,
                keeps_requests=method.locate is not None,
                parent=held,
                after=after,
            )
            status = self._wait(process, logins, request.method.exit_timeout)
            hung = status is None and not process.held
            if hung:
                process.kill()
            served = self._services.end(process, held=process.held)
            events = reader.read_events(Outcome.HUNG if hung else Outcome.CRASHED)
        except BaseException:
            process.close()
            raise
        finally:
            self._going.pop(key, None)
        if request.hold is Stage.SET_UP:  # They have no test to fall to, and whole runs show them.
            events = []
        return Launched(process, inherited + events, status, time.monotonic() - start, hung, served)

    def _wait(self, process: Process, logins: LoginContext, exit_timeout: float) -> int | None:
        progress, moved = 0, time.monotonic()
        while (status := process.wait(_LOOK_EVERY)) is None and not process.held:
            self._slots.check()
            self._services.check(process)
            if progress != (progress := journal.progress(process.folder)) or logins.waiting_count:
                moved = time.monotonic()
            elif time.monotonic() - moved > self.timeout + exit_timeout:
                break
        return status


def _find_requesters(request: Request, exchange: Path) -> list[Requester]:
    """Return a run of its own for the test or import that each process is executing now."""
    owners = journal.read_current_owners(exchange)
    if not owners and request.method.set_up:
        owners = {None: request.method.set_up[0]}
    requesters = []
    for worker, owner in owners.items():
        shape = RunShape.of(owner)
        if worker is not None:  # A suite may name a database after its worker.
            tests = (owner,) if is_test(owner) else ()
            worker_count = max(len(request.shape.workers), worker + 1)
            workers = tuple(tests if index == worker else () for index in range(worker_count))
            shape = RunShape((file_of(owner),), workers=workers)
        requesters.append(Requester(shape, request.method.edits))
    return requesters
