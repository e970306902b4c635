"""Asks the driver's `LoginPolicy` whether one connection may log in."""

from __future__ import annotations

import select
import socket

from isolation_suite.model.credentials import NO_PASSWORD, Credential, CredentialKind
from isolation_suite.sandbox.inside import wire


class LoginClient:
    def __init__(
        self, channel: socket.socket, client: socket.socket, admitted: set[Credential]
    ) -> None:
        """`admitted` caches the positive answers for all connections to this server."""
        self._channel, self._client, self._admitted = channel, client, admitted

    def is_accepted(self, kind: CredentialKind, name: str, secret: bytes = NO_PASSWORD) -> bool:
        credential = Credential(kind, name, secret)
        if credential not in self._admitted and self._ask_policy(
            "is_accepted", kind.value, name, secret
        ):
            self._admitted.add(credential)
        return credential in self._admitted

    def is_password_required(self, user: str) -> bool:
        return self._ask_policy("is_password_required", user)

    def report_interruption(self) -> None:
        """Have the run repeated, since its client has disconnected because of the policy."""
        self._ask_policy("interrupted")

    def _ask_policy(self, *request: object) -> bool:
        wire.send(self._channel, request)
        (answer, had_to_wait), _ = wire.receive(self._channel)
        if had_to_wait and self._has_client_disconnected():
            self.report_interruption()
        return bool(answer)

    def _has_client_disconnected(self) -> bool:
        events = select.poll()
        events.register(self._client, select.POLLRDHUP)
        return bool(events.poll(0))
