"""The part of a sandbox that runs in the user's interpreter, as the fork server sees it."""

from __future__ import annotations

import os
from typing import Any, Protocol

from isolation_suite.sandbox.inside.wire import Spawn


class Confinement(Protocol):
    """Its methods are listed in the order in which they are called."""

    privileged: bool

    def configure(self, plan: Any) -> None:
        """Once, in the new interpreter: take what the driver has decided for all jobs."""

    def fork(self) -> int:
        """In a server: fork the supervisor of a job."""

    def attend(self, supervisor: int) -> None:
        """In the new interpreter, which stays outside: serve the zygote for as long as it needs."""

    def prepare(self, request: Spawn) -> None:
        """In the supervisor, before it forks the job."""

    def enter(self, request: Spawn, cwd: str) -> None:
        """In the job, before any of the user's code: give up what it must not have."""

    def files(self) -> list[os.stat_result]:
        """In the job: what it must keep open in order to be held."""

    def end_all(self, job: int) -> None:
        """In the supervisor: kill the job and whatever it started."""
