"""Builds and installs a seccomp filter that pauses system calls until a listener has answered."""

from __future__ import annotations

import errno
import os
import struct

from isolation_suite.plugin.kernel import calls, libc, messages
from isolation_suite.plugin.kernel.calls import OPENAT2, WRITING, Call, Effect

TYPE_CHECKING = False  # pytest waits for the keeper, which loads this, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Iterable

_MACHINES = {
    "x86_64": {
        "audit": 0xC000003E,
        "seccomp": 317,
        "prctl": 157,
        "connect": 42,
        "sendto": 44,
        "bind": 49,
    },
    "aarch64": {
        "audit": 0xC00000B7,
        "seccomp": 277,
        "prctl": 167,
        "connect": 203,
        "sendto": 206,
        "bind": 200,
    },
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _ERROR = 0x7FFF0000, 0x7FC00000, 0x50000
_SET_MODE_FILTER = 1
# All threads (1, 16), no speculation penalty, a listener, and no EINTR while it is deciding.
_FLAGS = 1 | 16 | 4 | 8 | 32
_PR_SET_DUMPABLE, _IO_URING_SETUP = 4, 425

_Instruction = tuple[int, int, int, int]


class Filter:
    def __init__(self, paused: Iterable[Call]) -> None:
        """Raises OSError on a processor whose numbers we do not know."""
        self._machine = os.uname().machine
        if self._machine not in _MACHINES or struct.calcsize("P") != 8:
            raise OSError(f"no system call filter is known for {self._machine}")
        self.numbers = _MACHINES[self._machine]
        self.calls: dict[int, list[Call]] = {}
        self._rules: list[_Instruction] = []
        for call in paused:
            if (number := self.number_of(call)) is not None:
                self.calls.setdefault(number, []).append(call)
        for number, (call, *_) in self.calls.items():
            if call.effect == Effect.OPEN and call is not OPENAT2:
                self.ask_if_set(number, call.flags or 0, WRITING)
            else:
                self.ask(number)
        # The listener could not read the arguments of a process that had made itself undumpable.
        self._add(self.numbers["prctl"], [_argument(0), (_IF_EQUAL, 0, 1, _PR_SET_DUMPABLE)], 0)
        # Its operations pass no filter. Programs fall back, as they must under Docker.
        self._add(_IO_URING_SETUP, [], errno.ENOSYS)

    def number_of(self, call: Call) -> int | None:
        return call.numbers[self._machine]

    def ask(self, number: int) -> None:
        self._add(number, [])

    def ask_if_set(self, number: int, argument: int, bits: int) -> None:
        self._add(number, [_argument(argument), (_IF_SET, 0, 1, bits)])

    def ask_for_descriptors(self, paused: Iterable[Call], among: range, also: int) -> None:
        tests = [_argument(0), (_IF_EQUAL, 2, 0, also)]
        tests += [(_IF_AT_LEAST, 0, 2, among.start), (_IF_AT_LEAST, 1, 0, among.stop)]
        for call in paused:
            if (number := self.number_of(call)) is not None:
                self.calls[number] = [call]
                self._add(number, tests)

    def install(self) -> int:
        """Filter this process and its descendants for good. Returns the listener's descriptor."""
        from array import array

        program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, self.numbers["audit"])]
        program += [(_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0), *self._rules]
        program.append((_RETURN, 0, 0, _ALLOW))
        code = array("B", b"".join(struct.pack("HBBI", *op) for op in program))
        header = struct.pack("HP", len(program), code.buffer_info()[0])
        arguments = (self.numbers["seccomp"], _SET_MODE_FILTER, _FLAGS, header)
        try:
            return libc.call("syscall", *arguments, about="seccomp")
        except PermissionError:  # The price for all but root: `sudo` and its like stop working.
            libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
            return libc.call("syscall", *arguments, about="seccomp")

    def _add(self, number: int, tests: list[_Instruction], error: int | None = None) -> None:
        """Ask, or give this error, unless the tests jump past the instruction after them."""
        action = _ASK if error is None else _ERROR | error
        body = [*tests, (_RETURN, 0, 0, action), *[(_RETURN, 0, 0, _ALLOW)] * bool(tests)]
        self._rules += [(_IF_EQUAL, 0, len(body), number), *body]


def guard_filter() -> Filter:
    rules = Filter((*calls.CONTENT, *calls.LINKED, *calls.METADATA))
    rules.ask_for_descriptors(calls.THROUGH_DESCRIPTORS, calls.WATCHED, messages.DESCRIPTOR)
    return rules


def _argument(index: int) -> _Instruction:
    return _LOAD, 0, 0, 16 + index * 8
