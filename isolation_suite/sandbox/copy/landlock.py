"""Landlock: the kernel keeps the writes of a process, and of all it starts, to some folders."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from isolation_suite.plugin.kernel import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14
_SCOPE_SIGNAL = 2
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


def check() -> int:
    """The version of Landlock that the kernel has. Raises OSError if that will not do."""
    abi = libc.call("syscall", _CREATE_RULESET, 0, 0, 1, about="Landlock")
    if abi < 2:
        raise OSError("Landlock before Linux 5.19 refuses every move between folders")
    return abi


def restrict(writable: Iterable[str]) -> None:
    abi = check()
    to_files = _WRITE_FILE | (_TRUNCATE if abi >= 3 else 0)
    to_folders = to_files | _REMOVE_AND_MAKE | _REFER
    handled = struct.pack("3Q", to_folders, 0, _SCOPE_SIGNAL if abi >= 6 else 0)
    ruleset = libc.call("syscall", _CREATE_RULESET, handled, len(handled), 0, about="Landlock")
    try:
        rules = [(path, to_folders) for path in writable]
        for path, access in [*rules, *((f"/dev/{name}", to_files) for name in _DEVICES)]:
            with suppress(FileNotFoundError):
                fd = os.open(path, os.O_PATH)
                rule = struct.pack("=Qi", access, fd)
                libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0, about="Landlock")
                os.close(fd)
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0, about="Landlock")
    finally:
        os.close(ruleset)
