"""New interpreters for confirming runs, started early, while a core is idle.

Each has imported pytest and nothing of the project, and serves one run.
"""

from __future__ import annotations

import os
import pickle
import threading
from contextlib import suppress

from isolation_suite.errors import UsageError
from isolation_suite.model.exchange import PAYLOAD, SPARE_PIPE
from isolation_suite.model.request import Request
from isolation_suite.sandbox.interface import Job, Process, Sandbox


class Spares:
    def __init__(self, sandbox: Sandbox, job: Job, count: int) -> None:
        self.env = job.env
        self._ready: list[Process] = []
        threading.Thread(target=self._start, args=(sandbox, job, count), daemon=True).start()

    def take(self, request: Request) -> Process | None:
        """One that is now running the request, if one was waiting."""
        try:
            process = self._ready.pop(0)
        except IndexError:
            return None
        (process.folder / PAYLOAD).write_bytes(pickle.dumps(request))
        try:
            os.close(os.open(process.folder / SPARE_PIPE, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:  # It is still starting.
            self._ready.append(process)
            return None
        return process

    def _start(self, sandbox: Sandbox, job: Job, count: int) -> None:
        with suppress(UsageError, ValueError):  # The sandbox is full or closed: do without.
            for _ in range(count):
                self._ready.append(sandbox.start(job))
