"""The gate on the service's own write paths."""

from pathlib import Path

from isolation_suite import assert_test_write_isolated


def for_writing(path: Path) -> Path:
    """Under test, refuses a path that is not disposable, whatever the configuration says."""
    assert_test_write_isolated(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
