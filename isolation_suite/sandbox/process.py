"""The driver's end of one job."""

from __future__ import annotations

import math
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from isolation_suite.errors import UsageError
from isolation_suite.model.exchange import OUTPUT
from isolation_suite.model.files import FileChange
from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.inside.supervisor import TAIL
from isolation_suite.sandbox.scratch import EXCHANGES, Scratch

_LONGEST_POLL = 86_400.0
_DYING = 10.0


class Files(Protocol):
    """The disposable files that one job works on."""

    aliases: Sequence[tuple[str, str]]

    def view(self, exchange: Path) -> Any:
        """What the confinement needs to put a job on these files."""

    def vacate(self) -> None:
        """The job on them is held or has ended, and will not touch them again."""

    def fork(self) -> Files:
        """The files for a fork of the held job that is on these."""

    def hand_over(self) -> Files:
        """These files for another job, whose changes count from now."""

    def changes(self) -> Sequence[FileChange]: ...

    def discard(self) -> None: ...


class SandboxedProcess:
    """Implements `interface.Process`.

    The job's supervisor answers on `report`, and the job itself on `channel` once it is held.
    """

    def __init__(self, scratch: Scratch, on_gone: Callable[[SandboxedProcess], None]) -> None:
        self.folder = scratch.folder(f"{EXCHANGES}/")
        self.output_file = self.folder / OUTPUT
        self.aliases: Sequence[tuple[str, str]] = ()
        self.report, report = socket.socketpair()
        self.channel, channel = socket.socketpair()
        self.far_ends = (report, channel)
        for end in (self.report, self.channel):
            end.setblocking(True)
        self.server: SandboxedProcess | None = None
        self.previous: SandboxedProcess | None = None
        self._files: Files | None = None
        self._scratch = scratch
        self._on_gone: list[Callable[[], None]] = [partial(on_gone, self)]
        self._result: int | str | None = None
        self.reported = self._held = self._mute = self._closed = False
        self._changes: Sequence[FileChange] | None = None
        self._users = 1
        # Re-entrant, so that the thread that Ctrl-C interrupts can always close it.
        self._listening, self._sending = threading.RLock(), threading.RLock()
        self._state = threading.RLock()

    @property
    def files(self) -> Files:
        if self._files is None:
            raise ValueError("this process's files were discarded or taken over")
        return self._files

    def place(self, files: Files) -> None:
        self._files, self.aliases = files, files.aliases

    def take_files(self) -> Files:
        self.kill()
        with self._state:
            self.changes()
            files, self._files = self.files.hand_over(), None
        return files

    def retain(self) -> bool:
        """Keep it alive for a fork, whose namespaces lie within its own, until `release`."""
        with self._state:
            if not self._closed:
                self._users += 1
            return not self._closed

    def fork(self, request: wire.Spawn, child: SandboxedProcess) -> None:
        with self._sending, suppress(ConnectionError):  # Then the child is seen as killed.
            wire.send(self.channel, tuple(request), [end.fileno() for end in child.far_ends])

    def close_far_ends(self) -> None:
        for end in self.far_ends:
            end.close()

    @property
    def held(self) -> bool:
        self._listen(0, until_held=True)
        return self._held and self._result is None

    def wait(self, timeout: float) -> int | None:
        self._listen(timeout, until_held=True)
        if self._result is not None and not self._closed:
            self._scratch.check_space()
        if isinstance(self._result, str):
            raise UsageError(f"the sandbox could not start a process: {self._result}")
        return self._result

    def _listen(self, timeout: float, until_held: bool) -> None:
        deadline = time.monotonic() + timeout
        if not self._listening.acquire(timeout=max(0, min(timeout, _LONGEST_POLL))):
            return
        try:
            while self._result is None:
                left = 0 if self._held and until_held else deadline - time.monotonic()
                events = select.poll()
                events.register(self.report, select.POLLIN)
                if not self._held and not self._mute:
                    events.register(self.channel, select.POLLIN)
                ready = dict(events.poll(math.ceil(max(0, min(left, _LONGEST_POLL)) * 1000)))
                if self.report.fileno() in ready:
                    self._read_result()
                elif ready:
                    with suppress(ConnectionError):
                        self._held = self.channel.recv(1) == b"h"
                    self._mute = True
                    if self._held and self._files is not None:
                        self._files.vacate()
                elif left <= _LONGEST_POLL:
                    return
        finally:
            self._listening.release()

    def _read_result(self) -> None:
        try:
            result = wire.receive(self.report)[0]
            self.reported = True
        except EOFError:
            result = -signal.SIGKILL.value
        if self._files is not None:
            self._files.vacate()
        self._result = result

    def hang_up(self) -> None:
        """Start to kill it, without waiting."""
        with suppress(OSError):
            self.report.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self._result is None:
            self.hang_up()
            self._listen(_DYING, until_held=False)

    def output(self) -> str:
        try:
            with self.output_file.open("rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL))
                return file.read().decode(errors="replace")
        except FileNotFoundError:
            return ""

    def changes(self) -> Sequence[FileChange]:
        with self._state, self._scratch.explained():
            if self._changes is not None:
                return self._changes
            final = self._result is not None
            changes = self.files.changes()
            if final:
                self._changes = changes
            return changes

    def on_gone(self, callback: Callable[[], None]) -> None:
        self._on_gone.append(callback)

    def close(self) -> None:
        with self._state:
            if self._closed:
                return
            self._closed = True
        self.release()

    def release(self) -> None:
        with self._state:
            self._users -= 1
            if self._users:
                return
        self.close_far_ends()
        self.kill()
        with self._listening, self._state:
            if self._result is None:
                self._result = -signal.SIGKILL.value
            self.report.close()
            self.channel.close()
            files, self._files = self._files, None
        if files is not None:
            files.discard()
        self._scratch.discard(self.folder)
        if self.previous is not None:
            self.previous.close()
        if self.server is not None:
            self.server.release()
        for callback in self._on_gone:
            callback()
