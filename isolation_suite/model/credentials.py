"""What a client needs from a private server in order to log in."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

NO_PASSWORD = b""


class CredentialKind(StrEnum):
    DATABASE = "database"
    USER = "user"
    PASSWORD = "password"


class Credential(NamedTuple):
    kind: CredentialKind
    name: str
    """The name of the database or of the user."""
    secret: bytes = NO_PASSWORD
    """The password, or the protocol's hash of it. It is never written to a file."""
