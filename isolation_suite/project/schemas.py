"""Knows a failure that a private server causes by being new, and what would fill it."""

from __future__ import annotations

import re
from pathlib import Path

_NO_SCHEMA = re.compile(
    r"""(relation|type|schema|database|function|operator class|collation) \S.* does not exist"""
    r"""|(Table|PROCEDURE|FUNCTION) \S+ (doesn't|does not) exist|Unknown database"""
)
_NO_TLS = re.compile(r"(?i)server (does not|doesn't) support (SSL|TLS|it)|rejected SSL upgrade")
_NO_EXTENSION = re.compile(r"extension \S+ is not available|could not open extension control")
_SETUPS = {"alembic.ini": "alembic upgrade head", "manage.py": "python manage.py migrate"}


def lacking(failure: str) -> str | None:
    """The advice, if this failure is for want of something that the user's own server has."""
    if lacks_schema(failure):
        return (
            "the private server starts empty, so give it a `setup` command under "
            "[tool.isolation.services.NAME] (`isolation-suite init` proposes one)"
        )
    if _NO_EXTENSION.search(failure):
        return "install that extension beside this machine's PostgreSQL"
    return "private servers have no TLS, so do not require it" if _NO_TLS.search(failure) else None


def lacks_schema(failure: str) -> bool:
    return bool(_NO_SCHEMA.search(failure))


def likely_setup(project: Path) -> str:
    """Empty if nothing suggests one."""
    return next((command for file, command in _SETUPS.items() if (project / file).exists()), "")
