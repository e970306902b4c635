"""What a guard asks: who is calling, what is disposable, and how to refuse. Imports no pytest."""

from __future__ import annotations

import atexit
import os
import re
from enum import Enum
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import NoReturn

from isolation_suite.plugin import disk, notes, owners, relay, storage
from isolation_suite.plugin.control import Breach, control
from isolation_suite.plugin.lookup import load_settings, tables_above
from isolation_suite.plugin.run import NOBODY, Run, active_run, has_signal, parents
from isolation_suite.plugin.settings import Settings


class IsolationError(Exception):
    """A test tried to change something that is not disposable. Nothing was changed."""


class Caller(Enum):
    NONE = "no test signal"
    PYTEST = "the pytest process, a worker, or a fork of one"
    CHILD = "a program that a pytest run started"
    STRAY = "a program outside any pytest run that has a test signal"


def caller() -> Caller:
    if run := active_run():
        return Caller.CHILD if run in parents else Caller.PYTEST
    return Caller.STRAY if has_signal() else Caller.NONE


@cache
def _run_outside_pytest() -> Run:
    run = storage.new_run("worker-0", disk.real("."))
    run.production = tuple(p for table in tables_above(run.project) for p in table.data)
    atexit.register(storage.remove_root, run.root)
    return run


def current_run() -> Run:
    return active_run() or _run_outside_pytest()


def settings() -> Settings:
    run = current_run()
    if run.settings is None:
        run.settings = load_settings(Path(run.project), home=run.home)
    return run.settings


def run_root() -> Path:
    return Path(disk.make_folder(current_run().root))


def worker_folder() -> Path:
    return Path(disk.make_folder(current_run().folder))


def is_test_name(name: str) -> bool:
    words = re.findall(r"[^\W_]+", name.lower())
    return any(word.lower() in words[:1] + words[-1:] for word in settings().chroma.test_words)


def is_production(path: str | os.PathLike[str]) -> bool:
    place = disk.real(path)
    return any(disk.within(place, folder) for folder in current_run().production)


def is_disposable(path: str | os.PathLike[str]) -> bool:
    place, run, table = disk.real(path), current_run(), settings()
    if is_production(place):
        return False
    project, temp = str(table.root), disk.paths.dirname(run.root)
    if any(disk.within(place, folder) for folder in (run.root, *table.chroma.disposable)):
        return True
    in_project = disk.within(place, project)
    for folder in filter(None, (temp, run.basetemp)):
        holds_project = folder != project and disk.within(project, folder)
        if disk.within(place, folder) and not (in_project and holds_project):
            return True
    folder = disk.paths.dirname(place) if S_ISREG(disk.mode_of(place)) else place
    named = in_project and any(map(is_test_name, folder[len(project) :].split(disk.SEP)))
    return named or notes.is_temporary(place)


def record(breach: Breach) -> str:
    """Make the test that asked fail for this breach. Returns the message, with that test named."""
    run, owner = active_run(), owners.current()
    if run is None:
        return breach.message
    run.wake()
    if run.report_late:
        run.report_late(owner or NOBODY, breach)
    elif run.reporter == disk.system.getpid():
        run.breaches.append((owner or NOBODY, breach))
        if control.on_breach:
            control.on_breach(breach, owner or NOBODY)
    else:
        relay.append(run.folder, owner, breach)
    return breach.signed(owner or NOBODY)


def refuse(breach: Breach) -> NoReturn:
    __tracebackhide__ = True
    raise IsolationError(record(breach))
