"""Collects the errors of state adapters. State that an adapter failed to read is not checked."""

from __future__ import annotations

from types import TracebackType

from isolation_suite.probe.state.plain import BUILTINS, class_name

__builtins__ = BUILTINS

_descriptions: list[str] = []


def record_failure(subject: str, error: BaseException) -> None:
    """Keep the first error. Its message is left out, since it may quote the user's values."""
    if not _descriptions:
        _descriptions.append(f"tracking {subject} failed with {class_name(type(error))}")


def get_first_failure() -> str | None:
    return _descriptions[0] if _descriptions else None


class FailureRecorder:
    """A context manager that records an exception, and keeps it from reaching the test."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, _type: object, error: BaseException | None, _traceback: TracebackType | None
    ) -> bool:
        if isinstance(error, Exception):
            record_failure(self._subject, error)
            return True
        return False
