"""The parent of a job: keeps the end of its output, ends what it leaves, reports its status."""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.inside.confinement import Confinement

TAIL = 1 << 16
"""How many bytes of output are kept."""


class _Tail:
    """Moves bytes from a pipe to a file that never grows far past `TAIL`."""

    def __init__(self, pipe: int, file: int) -> None:
        self._pipe, self._file = pipe, file
        self._kept = b""
        os.set_blocking(pipe, False)

    def pump(self) -> bool:
        """Whether there was anything to move."""
        try:
            data = os.read(self._pipe, TAIL)
        except BlockingIOError:
            return False
        start = len(self._kept)
        self._kept += data
        with suppress(OSError):  # The driver notices a full disk for itself.
            if len(self._kept) > 4 * TAIL:
                self._kept, start = self._kept[-TAIL:], 0
                os.ftruncate(self._file, TAIL)
            os.pwrite(self._file, self._kept[start:], start)
        return bool(data)


def supervise(
    job: int, driver: socket.socket, pipe: int, output: int, confinement: Confinement
) -> NoReturn:
    """Wait until the job ends or the driver hangs up, which is how it kills and how it dies."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    tail = _Tail(pipe, output)
    events = select.poll()
    for fd in (woken, pipe, driver.fileno()):
        events.register(fd, select.POLLIN)

    status = None
    while status is None:
        pid, raw = os.waitpid(-1, os.WNOHANG)
        if pid == job:
            status = raw
        elif not pid:
            ready = dict(events.poll())
            if pipe in ready:
                tail.pump()
            if woken in ready:
                os.read(woken, 4096)
            if driver.fileno() in ready:
                break
    with suppress(ChildProcessError):
        if sys.platform != "linux":  # Orphans are not our children there.
            confinement.end_all(job)
        while True:
            pid, raw = os.waitpid(-1, os.WNOHANG)
            if not pid:
                confinement.end_all(job)
                pid, raw = os.wait()
            if pid == job:
                status = raw
    while tail.pump():
        pass
    assert status is not None
    finish(driver, os.waitstatus_to_exitcode(status))


def finish(driver: socket.socket, result: int | str) -> NoReturn:
    """Tell the driver the job's exit status, or why it could not start."""
    try:
        wire.send(driver, result)
    finally:
        os._exit(0)
