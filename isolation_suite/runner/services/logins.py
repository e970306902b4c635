"""Decides which databases, users and passwords a private server accepts.

The user's real server has what the tests request when no leak is present. So when a test requests
an unknown credential, its connection waits while that test runs alone in a new session, which is
called an examination. Whatever an examination requests is granted for the rest of the search.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from isolation_suite.errors import Stopped, UsageError
from isolation_suite.model.credentials import NO_PASSWORD, Credential, CredentialKind
from isolation_suite.model.shape import RunShape


class LoginMode(Enum):
    ENFORCE = auto()
    """Refuse a credential that no test requests alone."""
    SURVEY = auto()
    """Examine each test that requests an unknown credential, but refuse nothing."""
    GRANT = auto()
    """The run has no leak in place, so whatever it requests is granted."""
    ADMIT = auto()
    """Accept everything and learn nothing, as a run under a configuration fault needs."""


@dataclass(frozen=True)
class Requester:
    """A run of one test or import, with the worker and the edits under which it made a request."""

    shape: RunShape
    edits: tuple[tuple[str, bytes], ...] = ()


@dataclass
class LoginContext:
    """What the policy knows about one run."""

    mode: LoginMode
    find_requesters: Callable[[], Sequence[Requester]] = tuple
    """Return the test or import that each process of the run is executing."""
    requested: set[tuple[str, Credential]] = field(default_factory=set)
    """Under `GRANT`, each server with each credential that was requested from it."""
    was_interrupted: bool = False
    """A client disconnected because of the policy, so the run must be repeated."""
    has_refusal: bool = False
    waiting_count: int = 0
    """The connections that are waiting for an examination."""


@dataclass
class _Examination:
    context: LoginContext
    is_finished: bool = False


class LoginPolicy:
    """Safe to call from several threads. `server` is the name of a route's server."""

    def __init__(self, execute: Callable[[Requester, LoginContext], None]) -> None:
        """`execute` runs the shape of a requester to its end, in a new session."""
        self._execute = execute
        self._changed = threading.Condition()
        self._granted: set[tuple[str, Credential]] = set()
        self._examinations: dict[tuple[Requester, LoginMode, int], _Examination] = {}

    def is_accepted(self, context: LoginContext, server: str, credential: Credential) -> bool:
        if context.mode is LoginMode.ADMIT:
            return True

        def is_granted() -> bool:
            return (server, credential) in self._granted

        if is_granted() and context.mode is not LoginMode.GRANT:
            return True
        requesters = context.find_requesters()
        if not requesters:  # No test or import has run yet, or the mode is `GRANT`.
            self._grant_credential(context, server, credential)
            return True
        first = self._examine_requesters(context, requesters, is_granted)
        if is_granted() or context.mode is LoginMode.SURVEY:
            return True
        if not any(requested_from == server for requested_from, _ in first):
            return True  # Alone, the test shows nothing about what this server accepts.
        second = self._examine_requesters(context, requesters, is_granted, repeat=1)
        if any(each.kind is credential.kind for _, each in first ^ second):
            return True  # The test generates a new credential in each session.
        # A test that has not run yet may show that the real server has this credential.
        self._examine_requesters(
            context, [Requester(RunShape())], is_granted, mode=LoginMode.SURVEY
        )
        context.has_refusal |= not is_granted()
        return is_granted()

    def is_password_required(self, context: LoginContext, server: str, user: str) -> bool:
        """For PostgreSQL, whose clients disconnect if asked for a password that they lack."""
        no_password = Credential(CredentialKind.PASSWORD, user, NO_PASSWORD)

        def is_user_known() -> bool:
            with self._changed:
                return any(
                    (granted_by, each.kind, each.name) == (server, CredentialKind.PASSWORD, user)
                    for granted_by, each in self._granted
                )

        if context.mode is LoginMode.ADMIT:
            return False
        if context.mode is LoginMode.GRANT:
            if (server, no_password) not in self._granted:
                return True
            self._grant_credential(context, server, no_password)
            return False
        if not is_user_known():
            self._examine_requesters(context, context.find_requesters(), is_user_known)
        return is_user_known() and (server, no_password) not in self._granted

    def wait_for_decisions(self, context: LoginContext) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not context.waiting_count)

    def _grant_credential(self, context: LoginContext, server: str, credential: Credential) -> None:
        with self._changed:
            context.requested.add((server, credential))
            self._granted.add((server, credential))
            self._changed.notify_all()

    def _examine_requesters(
        self,
        waiting: LoginContext,
        requesters: Sequence[Requester],
        is_answered: Callable[[], bool],
        *,
        repeat: int = 0,
        mode: LoginMode = LoginMode.GRANT,
    ) -> set[tuple[str, Credential]]:
        """Return what these have requested, once they end or `is_answered` returns True."""
        with self._changed:
            examinations = [
                self._start_examination(requester, mode, repeat) for requester in requesters
            ]
            waiting.waiting_count += 1
            self._changed.wait_for(
                lambda: is_answered() or all(each.is_finished for each in examinations)
            )
            waiting.waiting_count -= 1
            self._changed.notify_all()
            return {request for each in examinations for request in each.context.requested}

    def _start_examination(
        self, requester: Requester, mode: LoginMode, repeat: int
    ) -> _Examination:
        key = requester, mode, repeat
        if key not in self._examinations:
            self._examinations[key] = examination = _Examination(LoginContext(mode))
            target = partial(self._run_examination, requester, examination)
            threading.Thread(target=target, name="login examination", daemon=True).start()
        return self._examinations[key]

    def _run_examination(self, requester: Requester, examination: _Examination) -> None:
        try:
            self._execute(requester, examination.context)
        except (Stopped, UsageError, ValueError):
            pass  # The search is ending, and the waiting run gets the same error.
        finally:
            with self._changed:
                examination.is_finished = True
                self._changed.notify_all()
