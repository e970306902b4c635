"""`INCIDENT=N` takes the fix of one incident away. The README describes each."""

import os
from pathlib import Path

from service.config import settings


def incident(number: int) -> bool:
    return os.environ.get("INCIDENT") == str(number)


def checked_snapshot_path() -> Path:
    """What the worker-scope check looks at. Before incident 2 that was only the variable."""
    if incident(2) and "SERVICE_SNAPSHOT" in os.environ:
        return Path(os.environ["SERVICE_SNAPSHOT"])
    return settings.bridge.snapshot_path


def first_guard() -> None:
    """Before incident 4, whatever had a test's variables was kept from the production database."""
    if incident(4) and "PYTEST_CURRENT_TEST" in os.environ:
        raise RuntimeError("a test may not write to default_tenant/default_database")
