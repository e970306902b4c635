"""Puts this process under a filter, with a keeper that lives as long as any filtered process."""

from __future__ import annotations

import _socket
import _thread
import os
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from isolation_suite.plugin import proc
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.kernel import SIGNALS

_CAP_SYS_PTRACE = 19
_LIBRARY = os.path.normpath(os.path.join(os.path.abspath(__file__), *[os.pardir] * 4))
_PROGRAM = (
    "import sys; sys.path.append(sys.argv.pop(1));"
    "from isolation_suite.plugin.kernel.life import main; main(*map(int, sys.argv[1:]))"
)


class Launch:
    """Both steps raise OSError, with the reason, where the kernel cannot help."""

    def __init__(self) -> None:
        """Start the keeper: a new interpreter, as a fork would slow pytest for longer."""
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("there is no Python program to run its keeper")
        self._channel, keepers = _socket.socketpair()
        self._starter = 0
        try:
            if _only_ancestors_may_look():
                _go_on_as_child(keepers.fileno())
            else:
                as_input = [(os.POSIX_SPAWN_DUP2, keepers.fileno(), 0)]
                command = _command(os.getpid(), as_parent=False)
                self._starter = system.posix_spawn(*command, file_actions=as_input, setpgroup=0)
        except BaseException:
            self._channel.close()
            raise
        finally:
            keepers.close()

    def complete(self) -> None:
        try:
            from isolation_suite.plugin.kernel import libc, seccomp

            rules = seccomp.guard_filter()
            libc.load()
            if not self._channel.recv(1):
                raise OSError("this system lets no other process read pytest's memory")
            listener = rules.install()
            rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener)
            self._channel.sendmsg([b"."], [rights])
            os.close(listener)
        finally:
            self.close()

    def close(self) -> None:
        """A keeper that was given no filter ends."""
        self._channel.close()
        if self._starter:
            with suppress(ChildProcessError):
                os.waitpid(self._starter, 0)


_ahead: list[Launch] = []


def take() -> Launch:
    return _ahead.pop() if _ahead else Launch()


@contextmanager
def ahead() -> Iterator[None]:
    """Have a keeper starting during this block, in case it is taken."""
    if not _only_ancestors_may_look():
        with suppress(OSError):
            _ahead.append(Launch())
    try:
        yield
    finally:
        while _ahead:
            _ahead.pop().close()


def _command(host: int, *, as_parent: bool) -> tuple[str, list[str], dict[str, str]]:
    options = ["-S", "-P", "-X", f"utf8={sys.flags.utf8_mode}", *["-B"] * sys.dont_write_bytecode]
    words = [sys.executable, *options, "-c", _PROGRAM, _LIBRARY, str(host), str(int(as_parent))]
    return sys.executable, words, {n: v for n, v in os.environ.items() if n != "PYTHONPATH"}


def _only_ancestors_may_look() -> bool:
    """Yama's rule for reading another process's memory, as on Ubuntu."""
    if proc.read("sys/kernel/yama/ptrace_scope").strip() != "1":
        return False
    return not int(proc.field(os.getpid(), "CapEff") or "0", 16) >> _CAP_SYS_PTRACE & 1


def _go_on_as_child(channel: int) -> None:
    """The process that the user started becomes the keeper, and ends as pytest does."""
    from isolation_suite.plugin.kernel import libc

    if _thread._count() or proc.threads_survive_fork():
        raise OSError("threads were running before pytest started, and Yama would need a fork")
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        if host := os.fork():
            try:
                libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)  # Daemons must stay its descendants.
                os.dup2(channel, 0)
                os.execve(*_command(host, as_parent=True))
            finally:
                os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
