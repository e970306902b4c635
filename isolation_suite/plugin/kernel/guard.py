"""One pytest session's use of the kernel guard. A whole tree of processes has one keeper."""

from __future__ import annotations

import errno
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from isolation_suite.plugin.kernel import messages
from isolation_suite.plugin.run import Run

_SLEEP = (time.sleep,)  # Out of sight of patches.


class KernelGuard:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.is_on = False
        self.obstacle = ""
        """Why it is off, though there are paths to guard."""

    @contextmanager
    def covering(self, wanted: bool) -> Iterator[None]:
        """By the end of the block the run's guarded paths are kept. The keeper starts meanwhile."""
        launch = None
        if not (wanted or self.is_on):
            self.obstacle = "it is switched off"
        elif sys.platform != "linux":
            self.obstacle = "it needs Linux"
        if not (self.obstacle or self._tell_paths()):
            from isolation_suite.plugin.kernel.launch import take

            with self._noting_obstacles():
                launch = take()
        try:
            yield
        finally:
            if launch:
                with self._noting_obstacles():
                    launch.complete()
                    self.obstacle = "" if self._tell_paths() else "its keeper does not answer"
            self.is_on = not self.obstacle

    def release(self) -> None:
        """From now on only the programs that the session started are held to its paths."""
        if self.is_on:
            from isolation_suite.plugin import proc

            now = proc.now()
            messages.tell(messages.RELEASE, self._run.folder, now)
            while proc.now() == now:  # Or the caller's next child would seem to be one of them.
                _SLEEP[0](0.001)

    def _tell_paths(self) -> bool:
        return messages.tell(messages.KEEP, self._run.folder, self._run.guarded)

    @contextmanager
    def _noting_obstacles(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            self.obstacle = f"this Python lacks {error.name}"
        except OSError as error:
            self.obstacle = {
                errno.EBUSY: "another program already filters this one's system calls",
                errno.EINVAL: "it needs Linux 5.19",
            }.get(error.errno or 0, error.strerror or str(error))
