"""Answers the `connect` calls that the sandbox has paused, by handing each caller a socket."""

from __future__ import annotations

import errno
import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from isolation_suite.plugin import proc
from isolation_suite.plugin.kernel.paused import Paused
from isolation_suite.runner.services import names
from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.inside.switch import Call

Connect = Callable[[Call, int], socket.socket | None]
"""Given a call and its caller, a connected socket, or None to let the call go on. May raise."""


class Switchboard:
    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._line, self.far_end = socket.socketpair()
        self._listener: socket.socket | None = None
        self._pairing = threading.Lock()

    def start(self) -> bool:
        """Once the sandbox is open: whether it hands calls over."""
        if is_on := bool(select.select([self._line], [], [], 0)[0]):
            threading.Thread(target=self._listen, name="switchboard", daemon=True).start()
        return is_on

    def close(self) -> None:
        self._line.shutdown(socket.SHUT_RDWR)
        for each in filter(None, (self.far_end, self._listener)):
            each.close()

    def pair(self, call: Call) -> tuple[socket.socket, socket.socket]:
        """Of the caller's family, as it will set that family's options."""
        if not call.port:
            return socket.socketpair()
        with self._pairing:
            self._listener = self._listener or socket.create_server(("127.0.0.1", 0))
            theirs = socket.socket()
            theirs.connect(self._listener.getsockname())
            ours, peer = self._listener.accept()
            while peer != theirs.getsockname():  # A stranger on this machine.
                ours.close()
                ours, peer = self._listener.accept()
        for each in (theirs, ours):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return theirs, ours

    def _listen(self) -> None:
        with self._line, suppress(EOFError):
            while True:
                message, descriptors = wire.receive(self._line)
                if message:
                    arguments = Call(*message), *descriptors
                    threading.Thread(target=self._answer, args=arguments, daemon=True).start()

    def _answer(self, call: Call, listener: int) -> None:
        paused = Paused(listener, call.notification)
        result: int | None = -errno.ECONNREFUSED
        try:
            connected = self._connect(call, paused.pid) if call.is_stream else _name_server()
            result = _give(connected, paused) if connected else None
        except OSError as error:
            result = -(error.errno or errno.ECONNREFUSED)
        finally:
            with suppress(OSError):  # The caller has been killed.
                paused.answer(result)
            os.close(listener)


def _name_server() -> socket.socket:
    theirs, ours = socket.socketpair(type=socket.SOCK_SEQPACKET)
    threading.Thread(target=names.serve, args=(ours,), daemon=True).start()
    return theirs


def _give(connected: socket.socket, paused: Paused) -> int:
    """It takes the place of the caller's own socket."""
    number = paused.arguments[0]
    status = proc.read(f"{paused.pid}/fdinfo/{number}").partition("flags:")[2].split()
    flags = int(status[0], 8) if status else 0
    with connected:
        connected.setblocking(not flags & os.O_NONBLOCK)
        paused.give(connected.fileno(), number, flags & os.O_CLOEXEC)
    return 0
