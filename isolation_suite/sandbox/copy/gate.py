"""Refuses what Landlock lets through: changes of mode, owner and times, and connections.

A seccomp filter pauses those system calls, in any program, until the gatekeeper has looked at
their target. It pauses writes too, to log those that Landlock is about to refuse. It stops
accidents. A program that changes its arguments meanwhile can get past it.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from isolation_suite.plugin import proc
from isolation_suite.plugin.kernel import libc
from isolation_suite.plugin.kernel.calls import CONTENT, METADATA, Call, would_write
from isolation_suite.plugin.kernel.paused import LATER, Paused, serve
from isolation_suite.plugin.kernel.seccomp import Filter
from isolation_suite.sandbox.copy.attempts import AttemptLog
from isolation_suite.sandbox.inside import linux
from isolation_suite.sandbox.inside.switch import Switch

_SENDTO_ADDRESS_SIZE = 5


class Gate:
    """Filters this process and its descendants. This process must then only `keep` it."""

    def __init__(
        self,
        writable: Sequence[str],
        log: AttemptLog,
        switch: Switch | None,
        network: bool,
        private_network: bool,
    ) -> None:
        self._writable = (*(f"{folder}/" for folder in writable), "/memfd:", "/dev/pts/")
        self._log = log
        self._switch, self._network, self._private_network = switch, network, private_network
        self._filter = rules = Filter((*CONTENT, *METADATA))
        if not network:  # `send` is `sendto` with no address.
            rules.ask(rules.numbers["connect"])
            rules.ask_if_set(rules.numbers["sendto"], _SENDTO_ADDRESS_SIZE, 0xFFFFFFFF)
        if switch:
            switch.add_rules(rules)
        try:
            self.listener = rules.install()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise OSError(
                "a system call filter with a listener is already in place, and Linux allows one. "
                "Inside pytest, pass --no-kernel-guard"
            ) from error
        if switch:
            switch.announce()

    def close(self) -> None:
        os.close(self.listener)
        os.close(self._log.descriptor)

    def keep(self, child: int) -> None:
        """Answer until this child ends."""
        serve(self.listener, self._answer, libc.pidfd_open(child))

    def _answer(self, paused: Paused) -> int | None:
        if self._switch and self._switch.takes(paused):
            return LATER
        try:
            return -self._judge(paused) or None
        except OSError as failure:
            # A server that has left root behind is out of our sight, and of the user's files.
            if paused.number in self._filter.calls and _is_another_users(paused.pid):
                return None
            return -(failure.errno or errno.EACCES)
        except (OverflowError, ValueError):
            return -errno.EFAULT

    def _judge(self, paused: Paused) -> int:
        """The error to give, or 0 to let the call go on."""
        calls, arguments = self._filter.calls.get(paused.number), paused.arguments
        if calls is None:
            if self._network or paused.number == self._filter.numbers["bind"]:
                return 0
            connects = paused.number == self._filter.numbers["connect"]
            start, size = arguments[1:3] if connects else arguments[4:6]
            return self._judge_address(paused, paused.read(start, min(size & 0xFFFFFFFF, 128)))
        if calls[0] in METADATA:
            return 0 if self._may_call(paused, calls[0]) else errno.EACCES
        for call in calls:
            with suppress(OSError, OverflowError, ValueError):  # The kernel has its own answer.
                self._may_call(paused, call)
        return 0

    def _may_call(self, paused: Paused, call: Call) -> bool:
        """Logs it if not."""
        target = paused.target(call)
        certain = would_write(call.effect, target.mode, target.flags)
        if self._owns(target.path) or certain is False:
            return True
        self._log.add(paused.pid, target.path, bool(certain))
        return False

    def _owns(self, real: str) -> bool:
        return real[0] != "/" or f"{real}/".startswith(self._writable)

    def _judge_address(self, paused: Paused, address: bytes) -> int:
        family, pid = struct.unpack_from("H", address.ljust(2, b"\0"))[0], paused.pid
        if family == socket.AF_UNIX and address[2:3] != b"\0":
            target = paused.locate(address[2:].partition(b"\0")[0], True)
            if not target.mode:
                return errno.ENOENT
            ours = self._owns(target.path)
        elif self._private_network:
            return 0
        elif family == socket.AF_UNIX:
            ours = _started_here(pid, set(_abstract_sockets(address[2:])))
        elif family in (socket.AF_INET, socket.AF_INET6):
            if not _is_loopback(address[4:8] if family == socket.AF_INET else address[8:24]):
                return errno.ENETUNREACH
            ours = _started_here(
                pid, proc.bound_sockets(int.from_bytes(address[2:4]), "tcp", "udp")
            )
        else:
            return 0
        return 0 if ours else errno.ECONNREFUSED


def _is_another_users(pid: int) -> bool:
    return str(os.geteuid()) not in (proc.field(pid, "Uid").split() or [str(os.geteuid())])


def _is_loopback(host: bytes) -> bool:
    host = host.removeprefix(bytes(10) + b"\xff\xff")
    return not any(host) or (host[0] == 127 if len(host) == 4 else int.from_bytes(host) == 1)


def _abstract_sockets(name: bytes) -> Iterator[str]:
    words = os.fsdecode(name.replace(b"\0", b"@")).split()
    # A connection that is not accepted yet has the name too, and no inode.
    return (
        f"socket:[{row[6]}]" for row in proc.table("unix") if row[7:] == words and row[6] != "0"
    )


def _started_here(caller: int, sockets: set[str]) -> bool:
    """Whether there are such sockets, and all of them belong to processes of this sandbox."""
    if not sockets:
        return False
    sockets -= set(proc.open_files(caller))
    if sockets:
        for pid in linux.descendants():
            sockets -= set(proc.open_files(pid))
    return not sockets
