"""The fork server. A zygote is one, and any job becomes one by calling `hold()`."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds enums, and 0.3 ms to a fork.
import gc
import os
import random
import sys
from contextlib import suppress
from socket import socket  # Bound now: suites replace it to forbid the network.

from isolation_suite.sandbox.inside import forkability, wire
from isolation_suite.sandbox.inside.confinement import Confinement
from isolation_suite.sandbox.inside.supervisor import finish, supervise
from isolation_suite.sandbox.inside.wire import Spawn

_SIGNALS = _signal.valid_signals()


class _Job:
    """This process, as it was when it became a job."""

    def __init__(self, confinement: Confinement, channel: int, output: os.stat_result) -> None:
        self.confinement = confinement
        self.channel = channel
        self.output = output
        self.pid = os.getpid()
        self.files = [output, os.fstat(channel), *confinement.files()]
        self.random = random.getstate()


_job: _Job | None = None


def hold() -> bool:
    """Wait here to be forked, and return True in each fork, which is then a job of its own.

    Return False at once where a fork would not behave as this process, or outside a sandbox.
    """
    job = _job
    if job is None or job.pid != os.getpid():
        return False
    opened = forkability.descriptors()
    intact = all(any(os.path.samestat(a, b) for b in opened.values()) for a in job.files[1:])
    if not intact or not forkability.can_fork(opened, job.files):
        return False
    state = random.getstate()
    seeded = forkability.was_seeded(job.random, state)
    serve()
    if seeded:  # Otherwise the fork has seeded it afresh, as a new process would.
        random.setstate(state)
    return True


def serve() -> None:
    """Fork a job for each request. Returns only in those jobs."""
    job = _job
    assert job is not None
    flush()
    cwd, opened, collecting = os.getcwd(), forkability.descriptors(), gc.isenabled()
    gc.disable()  # A finalizer that ran here would be missing from the later forks.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _SIGNALS)
    on_child = _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    channel = socket(fileno=job.channel)
    channel.setblocking(True)
    try:
        channel.sendall(b"h")
        while True:
            message, fds = wire.receive(channel)
            request = Spawn(*message)
            if not fork_job(job.confinement, request, fds, cwd, opened, job.output):
                break
    except (EOFError, ConnectionError):
        os._exit(0)
    channel.close()
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL if on_child is None else on_child)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    if collecting:
        gc.enable()
    if request.argv is not None:
        os.execv(request.argv[0], request.argv)


def fork_job(
    confinement: Confinement,
    request: Spawn,
    fds: list[int],
    cwd: str,
    opened: forkability.Descriptors,
    old_output: os.stat_result,
) -> int:
    """Fork a supervisor, which forks the job. Returns 0 in the job, as `os.fork` does."""
    global _job
    report, channel = fds
    with socket(fileno=report) as driver:
        driver.setblocking(True)
        try:
            pid = confinement.fork()
        except OSError as error:
            with suppress(OSError):
                wire.send(driver, str(error))
            pid = -1
        if pid:
            os.close(channel)
            return pid
        try:
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            confinement.prepare(request)
            pipe, output = os.pipe()
            if pid := os.fork():
                os.close(channel)
                file = os.open(request.output, os.O_WRONLY | os.O_CREAT, 0o600)
                supervise(pid, driver, pipe, file, confinement)
            os.close(pipe)
            os.setsid()
            forkability.separate(opened, old_output, output, request.exchange)
            os.environ.update(request.env)
            confinement.enter(request, cwd)
            _job = _Job(confinement, channel, os.fstat(output))
            os.close(output)
        except BaseException as error:  # It must never unwind into the code that called `hold`.
            finish(driver, str(error) or repr(error))
    return 0


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # The user's code may have closed or replaced it.
            stream.flush()  # type: ignore[union-attr]
