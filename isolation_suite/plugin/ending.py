"""What follows pytest's last report: exit handlers, leftover threads and the run's clean-up."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable

from isolation_suite.plugin import relay, storage
from isolation_suite.plugin.control import Breach, control
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.run import NOBODY, Owner, Run


class Ending:
    def __init__(self, run: Run, *, owns_root: bool) -> None:
        self._run = run
        self._owns_root = owns_root
        self._pid = 0
        self._failed = False

    def wait_for_exit(self, close: Callable[[], None]) -> None:
        """Call early: exit handlers run last in, first out, and the suite's must come first."""
        atexit.register(self._in_own_process, self.tidy_up, close)

    def return_at_exit(self, resume: Callable[[], None]) -> None:
        """After `pytest.main()` its caller is free, until the handlers from before are due."""
        atexit.register(self._in_own_process, resume)

    def begin(self, *, failed: bool) -> None:
        self._pid, self._failed = system.getpid(), failed
        self._run.owner = NOBODY
        self._run.wake = lambda: None  # It would keep all of pytest alive to the very end.
        self._run.reporter = 0  # A worker leaves what comes now to its controller.
        if self._owns_root:
            self._run.report_late = self._report

    def tidy_up(self, close: Callable[[], None]) -> None:
        close()
        if not self._owns_root:
            return
        root = self._run.root
        for owner, breach in relay.take_all(root):
            self._report(owner or NOBODY, breach)
        try:
            storage.remove_root(root)
        except OSError as error:
            _say(f"could not remove {root} ({error}). Delete it.")

    def _in_own_process(self, act: Callable[..., None], *arguments: object) -> None:
        if self._pid == system.getpid():  # A test's fork may run the exit handlers too.
            act(*arguments)

    def _report(self, owner: Owner, breach: Breach) -> None:
        if self._pid != system.getpid():
            relay.append(self._run.folder, owner, breach)
            return
        if control.on_breach:
            control.on_breach(breach, owner)
        if control.enforce:
            _say(f"the run fails after its last test: {breach.signed(owner)}")
            if not self._failed:
                self._failed = True
                _exit_with(1)


def _say(text: str) -> None:
    print(f"isolation-suite: {text}", file=sys.stderr)


def _exit_with(status: int) -> None:
    if sys.platform == "win32":
        atexit.register(system._exit, status)
    else:
        from isolation_suite.plugin.kernel import libc

        libc.exit_at_the_end(status)
