"""What both sandboxes do on the driver's side: keep zygotes, and have jobs forked."""

from __future__ import annotations

import itertools
import select
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self

from isolation_suite.errors import UsageError
from isolation_suite.model.exchange import EXCHANGE, PAYLOAD
from isolation_suite.sandbox.environment import environment, prepend
from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.interface import Busy, Job, Process, Site, Unavailable
from isolation_suite.sandbox.process import Files, SandboxedProcess
from isolation_suite.sandbox.scratch import Scratch

_MOST_ZYGOTES = 3
_STARTING = 120.0
_CLOSING_TIMEOUT = 10.0
_CANARY = "canary"

# Any Python can parse this. The project stays off the path until our own imports are done.
_BOOT = """\
import sys
if sys.version_info < (3, 11):
    sys.exit("Python %d.%d is too old: 3.11 or later is needed" % sys.version_info[:2])
if not sys.flags.safe_path:
    del sys.path[0]
from isolation_suite.sandbox.inside.zygote import main
confiner, entry, report, channel = sys.argv[1:]
del sys.argv[1:]
main(confiner, entry, int(report), int(channel))
"""


class ForkingSandbox(ABC):
    """Implements `interface.Sandbox`."""

    name: str
    confines = True
    confiner: str
    """`module:class` of its `Confinement`."""

    def __init__(self, site: Site, scratch: Scratch) -> None:
        self.site, self.scratch = site, scratch
        self.shares_ports = site.network
        self.library = scratch.path / "lib"
        self.canary = scratch.path / _CANARY
        self._env = environment(site, self.library)
        self._zygotes: dict[int, SandboxedProcess] = {}
        self._seed_locks: dict[int, threading.Lock] = {}
        self._interpreters: dict[SandboxedProcess, subprocess.Popen[bytes]] = {}
        self._processes: dict[SandboxedProcess, None] = {}
        self._pids = itertools.count()
        self._lock = threading.RLock()
        self.closing = threading.Event()
        self._starts_done = threading.Condition(self._lock)
        self._start_count = 0
        """The calls of `start` that are in progress, and may be writing scratch files."""

    @abstractmethod
    def install(self) -> None:
        """Fill `library`."""

    @abstractmethod
    def plan(self, interpreter: wire.Interpreter) -> Any:
        """What a zygote's confinement is configured with."""

    @abstractmethod
    def zygote_files(self) -> Files | None: ...

    @abstractmethod
    def fresh_files(self) -> Files: ...

    def switching(self) -> Any:
        """For the plan."""
        return self.site.switching and self.site.switching.plain()

    def launcher(self) -> list[str]:
        """The command that runs a zygote's interpreter, if any."""
        return []

    def zygote_ready(self, files: Files | None) -> None:  # noqa: B027
        """A zygote on these files has imported the entry module."""

    def open(self) -> Self:
        """Start the first zygote, which tries to write to a file that only the driver may."""
        try:
            with self.scratch.explained():
                self.canary.mkdir()
                (self.canary / _CANARY).touch()
                self.install()
                self._zygote(self.site.hash_seed).release()
        except BaseException:
            self.close()
            raise
        return self

    def start(
        self, job: Job, *, parent: Process | None = None, after: Process | None = None
    ) -> Process:
        assert isinstance(parent, SandboxedProcess | None)
        assert isinstance(after, SandboxedProcess | None)
        with self._count_start(), self.scratch.explained():
            process = self._new_process()
            try:
                if parent is None:
                    process.server = self._zygote(job.hash_seed if job.argv is None else None)
                elif parent.held and parent.retain():
                    process.server = parent
                else:
                    raise Busy("the process is not held, or no longer")
                if after is not None:
                    process.place(after.take_files())
                    process.previous = after
                else:
                    process.place(self.fresh_files() if parent is None else parent.files.fork())
                (process.folder / PAYLOAD).write_bytes(job.payload)
                env, argv = dict(job.env), None
                if "PYTHONPATH" in env:
                    env["PYTHONPATH"] = prepend(self.library, env["PYTHONPATH"])
                if job.argv is not None:
                    env["PYTHONHASHSEED"] = job.env.get("PYTHONHASHSEED", str(job.hash_seed))
                    argv = [str(self.site.python), *job.argv]
                process.server.fork(self._request(process, process.files, env, argv), process)
                process.close_far_ends()
            except BaseException:
                process.close()
                raise
        return process

    @contextmanager
    def _count_start(self) -> Iterator[None]:
        with self._lock:
            self._start_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._start_count -= 1
                self._starts_done.notify_all()

    def _new_process(self) -> SandboxedProcess:
        with self._lock:
            if self.closing.is_set():
                raise ValueError("the sandbox is closed")
            process = SandboxedProcess(self.scratch, self._forget)
            self._processes[process] = None
        return process

    def _request(
        self,
        process: SandboxedProcess,
        files: Files | None,
        env: dict[str, str],
        argv: list[str] | None,
    ) -> wire.Spawn:
        # Far apart, so that the children of two runs differ too, and below the lowest `pid_max`.
        pid = 300 + next(self._pids) * 503 % 30_011
        folder = str(process.folder)
        view = files and files.view(process.folder)
        env = {str(name): str(value) for name, value in env.items()} | {EXCHANGE: folder}
        return wire.Spawn(folder, str(process.output_file), env, argv, pid, view)

    def _zygote(self, seed: int | None) -> SandboxedProcess:
        """A retained zygote with this hash seed, or with any."""
        with self._lock:
            if seed is None:
                seed = next(reversed(self._zygotes), self.site.hash_seed)
            starting = self._seed_locks.setdefault(seed, threading.Lock())
        with starting:
            with self._lock:
                zygote = self._zygotes.get(seed)
                if zygote is not None and zygote.held and zygote.retain():
                    self._zygotes[seed] = self._zygotes.pop(seed)
                    return zygote
            fresh = self._start_zygote(seed)
            fresh.retain()
            with self._lock:
                spare = [self._zygotes.pop(seed, None)]
                self._zygotes[seed] = fresh
                if len(self._zygotes) > _MOST_ZYGOTES:
                    spare.append(self._zygotes.pop(next(iter(self._zygotes))))
        for zygote in filter(None, spare):
            zygote.close()
        return fresh

    def _start_zygote(self, seed: int) -> SandboxedProcess:
        zygote, answer = self._new_process(), None
        try:
            # A signal handler that raised inside `Popen` would leave the interpreter untracked.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._launch, zygote, seed).result()
            greeting = select.poll()
            greeting.register(zygote.report, select.POLLIN)
            if not greeting.poll(_STARTING * 1000):
                raise self._unusable(zygote)
            try:
                answer = wire.receive(zygote.report)[0]
            except EOFError:
                self._interpreters[zygote].wait()
                raise self._unusable(zygote) from None
            if isinstance(answer, str):
                raise Unavailable(answer)
            with self._lock:
                plan = self.plan(wire.Interpreter(*answer))
            if files := self.zygote_files():
                zygote.place(files)
            no_bytecode = self._env.get("PYTHONDONTWRITEBYTECODE")
            request = self._request(zygote, files, {}, None)
            wire.send(zygote.report, (plan, tuple(request), not no_bytecode, str(self.canary)))
            try:
                zygote.wait(_STARTING)
            except UsageError as error:
                self.scratch.check_space()
                raise Unavailable(str(error)) from None
            if self.confines and not self._canary_lives():
                raise Unavailable("a write that it should have stopped reached the disk")
            if not zygote.held:
                raise self._unusable(zygote)
            self.zygote_ready(files)
        except BaseException:
            if answer is None and zygote in self._interpreters:  # It is not listening yet.
                self._interpreters[zygote].kill()
            zygote.close()
            raise
        return zygote

    def _canary_lives(self) -> bool:
        files = [path.stat() for path in self.canary.iterdir()]
        return len(files) == 1 and files[0].st_size == 0 and files[0].st_mtime > 0

    def _launch(self, zygote: SandboxedProcess, seed: int) -> None:
        fds = [end.fileno() for end in zygote.far_ends]
        # -B: until it is confined, bytecode would land among the user's files.
        flags = "-BP" if self.site.is_ours else "-B"
        command = [str(self.site.python), flags, "-c", _BOOT, self.confiner, self.site.entry]
        line = [self.site.switching.line] if self.site.switching else []
        with zygote.output_file.open("ab") as output:
            try:
                self._interpreters[zygote] = subprocess.Popen(
                    [*self.launcher(), *command, *map(str, fds)],
                    cwd=self.site.project,
                    env={**self._env, "PYTHONHASHSEED": str(seed)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[*fds, *line],
                    start_new_session=True,
                )
            except OSError as error:
                raise UsageError(
                    f"cannot run {self.site.python} in {self.site.project}: {error}."
                    " Name the project's interpreter with --python."
                ) from None
        zygote.close_far_ends()

    def _unusable(self, zygote: SandboxedProcess) -> UsageError:
        said = zygote.output().strip() or "(it printed nothing)"
        return UsageError(
            f"{self.site.python} cannot run the tests:\n\n{said}\n\n"
            "Name an interpreter with --python that is 3.11 or later and has the project's test"
            " requirements installed."
        )

    def _forget(self, process: SandboxedProcess) -> None:
        if interpreter := self._interpreters.pop(process, None):
            if not process.reported:  # It never got as far as to fork, and may be stuck.
                interpreter.kill()
            interpreter.wait()
        with self._lock:
            del self._processes[process]

    def close(self) -> None:
        with self._lock:
            if self.closing.is_set():
                return
            self.closing.set()
            processes = list(self._processes)
        for process in processes:
            process.hang_up()
        for process in reversed(processes):
            process.close()
        with self._lock:  # Or a copy in progress would recreate what is being removed.
            self._starts_done.wait_for(lambda: not self._start_count, _CLOSING_TIMEOUT)
        with suppress(OSError):  # The next start sweeps it up.
            self.scratch.close()
