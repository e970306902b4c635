"""Starts and ends the private servers of a search. Nothing runs until the first is asked for."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.routes import CHROMA
from isolation_suite.runner.services.instance import Instance, Template
from isolation_suite.runner.services.programs import KINDS
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.environment import prepend
from isolation_suite.sandbox.interface import Sandbox, Site

_HOST = "isolation_suite.runner.services.host.main:main"
_MOST_AT_ONCE = 64
_BUILT_IN = {*KINDS, CHROMA}


def homes_of(programs: Mapping[str, str]) -> tuple[Path, ...]:
    """The folders that hold these programs with their libraries."""
    own = ((kind, each) for kind, each in programs.items() if kind != CHROMA)
    first = (each if kind in KINDS else shlex.split(each)[0] for kind, each in own)
    return tuple(Path(path).resolve().parents[1] for path in map(shutil.which, first) if path)


class Fleet:
    """Servers are confined as tests are, since a test can tell one to write a file."""

    def __init__(self, tests: Sandbox, programs: Mapping[str, str]) -> None:
        """`programs` has a path for each built-in kind, and a command for any other."""
        self._tests, self._programs = tests, programs
        self._sandbox: Sandbox | None = None
        self._opening, self._lock = threading.Lock(), threading.Lock()
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._empty: dict[str, Future[Template]] = {}
        self._spares: dict[Template, Future[Instance]] = {}

    def start(self, kind: str, template: Template | None) -> Instance:
        """The next one for this data starts meanwhile, so that few runs have to wait."""
        with self._lock:
            if not template and kind not in self._empty:
                self._empty[kind] = self._threads.submit(self._initialise, kind)
        template = template or self._empty[kind].result()
        with self._lock:
            ready = self._spares.get(template) or self._threads.submit(self._new, kind, template)
            self._spares[template] = self._threads.submit(self._after, ready, kind, template)
        return ready.result()

    def end(self, instances: Sequence[Instance], templates: Sequence[Template]) -> None:
        def end_all() -> None:
            for instance in instances:
                instance.close()
            for template in templates:
                if spare := self._spares.pop(template, None):
                    spare.result().close()
                template.discard()

        self._later(end_all)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._opening:
            if self._sandbox:
                self._sandbox.close()
        self._threads.shutdown()

    def _later(self, chore: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The search is over, and closing ends them all.
            self._threads.submit(chore)

    def _initialise(self, kind: str) -> Template:
        return self._new(kind, Template(self._opened())).freeze()

    def _after(self, other: Future[Instance], kind: str, template: Template) -> Instance:
        """A run may be waiting for the other, which must not share its core."""
        other.result()
        return self._new(kind, template)

    def _new(self, kind: str, template: Template) -> Instance:
        path = prepend(self._tests.site.python.parent, os.environ.get("PATH", os.defpath))
        return Instance(self._opened(), template, kind, self._programs[kind], {"PATH": path})

    def _opened(self) -> Sandbox:
        with self._opening:
            if self._sandbox is None:
                theirs = self._tests.site
                shown = (
                    *theirs.shown,
                    theirs.python.parents[1],
                    theirs.python.resolve().parents[1],
                )
                # Only a command can need the project, which the copy sandbox would have to copy.
                built_in = self._programs.keys() <= _BUILT_IN
                project = self._tests.scratch.folder("e") if built_in else theirs.project
                site = Site(project, Path(sys.executable), _HOST, shown=shown, is_ours=True)
                try:
                    self._sandbox = open_sandbox(site, self._tests.name)
                except UsageError as error:
                    raise UsageError(f"no private server can be started: {error}") from None
            return self._sandbox
