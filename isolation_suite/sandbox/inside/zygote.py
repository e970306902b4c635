"""The life of a new interpreter: confine itself, import the entry module, serve forks."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from isolation_suite.sandbox.inside import forkability, server, wire
from isolation_suite.sandbox.inside.confinement import Confinement
from isolation_suite.sandbox.inside.relocation import editable_tables
from isolation_suite.sandbox.inside.supervisor import finish
from isolation_suite.sandbox.inside.wire import Interpreter, Spawn


def main(confiner: str, entry: str, report: int, channel: int) -> NoReturn:
    """`confiner` and `entry` are `module:name`. The driver is at the other end of both sockets."""
    project, opened = os.getcwd(), forkability.descriptors()
    for fd in (report, channel):
        os.set_inheritable(fd, False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    driver = socket.socket(fileno=report)
    try:
        module, _, name = confiner.partition(":")
        confinement: Confinement = getattr(import_module(module), name)()
        venv = sys.prefix if sys.prefix != sys.base_prefix else None
        wire.send(driver, tuple(Interpreter(list(_paths()), venv, confinement.privileged)))
        (plan, message, write_bytecode, canary), _ = wire.receive(driver)
        confinement.configure(plan)
    except (OSError, EOFError) as error:
        finish(driver, str(error))
    fds = [driver.detach(), channel]
    if pid := server.fork_job(confinement, Spawn(*message), fds, project, opened, os.fstat(1)):
        if pid > 0:
            confinement.attend(pid)
            os.waitpid(pid, 0)
        os._exit(0)

    status = 1
    try:
        _try_to_write(canary)
        if not sys.flags.safe_path:
            sys.path.insert(0, os.getcwd())
        sys.dont_write_bytecode = False
        module, _, name = entry.partition(":")
        gc.disable()  # Importing pytest makes no garbage, but would trigger many collections.
        function = getattr(import_module(module), name)
        gc.freeze()
        gc.enable()
        sys.dont_write_bytecode = not write_bytecode
        server.serve()
        status = int(function() or 0)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            status = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        server.flush()
        os._exit(status & 0xFF)


def _try_to_write(folder: str) -> None:
    """The driver looks whether this has landed."""
    for name in ("canary", "new"):
        with suppress(OSError), open(os.path.join(folder, name), "a") as file:
            file.write("landed")
    with suppress(OSError):
        os.utime(os.path.join(folder, "canary"), (0, 0))


def _paths() -> Iterator[str]:
    yield from (sys.executable, sys.prefix, sys.base_prefix, sys.base_exec_prefix, *sys.path)
    for table in editable_tables():
        for target in table.values():
            yield from [target] if isinstance(target, str) else target
