"""The life of the keeper's process. Its standard input is a socket to pytest."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # pytest is waiting, and `signal` is slow.
import _socket
import _thread
import os
import struct

from isolation_suite.plugin.kernel import SIGNALS, libc
from isolation_suite.plugin.kernel.keeper import Keeper
from isolation_suite.plugin.kernel.paused import serve
from isolation_suite.plugin.kernel.seccomp import guard_filter
from isolation_suite.plugin.quietly import suppress


def main(host: int, as_parent: int) -> None:
    os.closerange(1, os.sysconf("SC_OPEN_MAX"))  # Nobody must wait for a pipe that we hold.
    if as_parent:
        _stand_for(host)
    # A grandchild, so that a test which waits for all its children does not wait for us.
    elif not os.fork():
        os.setsid()  # Not every build of Python can ask `posix_spawn` for this.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, SIGNALS)
        _keep(host, None)
    os._exit(0)


def _keep(host: int, host_ended: int | None) -> None:
    channel = _socket.socket(fileno=0)
    try:
        os.close(os.open(f"/proc/{host}/mem", os.O_RDONLY))
        judge = Keeper(guard_filter().calls, host).judge
        channel.send(b".")
        rights = channel.recvmsg(1, _socket.CMSG_LEN(struct.calcsize("i")))[1]
        (listener,) = struct.unpack("i", rights[0][2])
    except (OSError, IndexError):
        return
    finally:
        channel.close()
    os.chdir("/")
    if serve(listener, judge, host_ended) and not os.fork():
        try:  # Without a listener, every write of a process that outlives pytest would fail.
            os.setsid()
            serve(listener, judge)
        finally:
            os._exit(0)


def _stand_for(host: int) -> None:
    """Pass signals on to pytest, which is our child, and end as it does."""
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    _thread.start_new_thread(_pass_on, (host,))
    try:
        host_ended = libc.pidfd_open(host)
    except OSError:
        os.close(0)
    else:
        _keep(host, host_ended)
    status = os.waitstatus_to_exitcode(os.waitpid(host, 0)[1])
    if status < 0:
        with suppress(OSError):
            _signal.signal(-status, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [-status])
        _signal.raise_signal(-status)
    os._exit(status & 0xFF)


def _pass_on(host: int) -> None:
    with suppress(ChildProcessError, ProcessLookupError):
        while info := _signal.sigwaitinfo(SIGNALS):
            if info.si_signo != _signal.SIGCHLD:
                if info.si_code <= 0:  # What the terminal sends has reached pytest as well.
                    os.kill(host, info.si_signo)
                continue
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid == host:
                    return
                os.waitpid(ended.si_pid, 0)
