"""Finds, explains and prevents test-isolation faults in pytest projects.

Each name is imported on first use, so applications can import this package in production.
PYTEST_DONT_REWRITE
"""

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    from isolation_suite.plugin.chroma.server import ChromaServer, chroma_server
    from isolation_suite.plugin.context import IsolationError, run_root, worker_folder
    from isolation_suite.plugin.guards.expecting import expect_refusal
    from isolation_suite.plugin.guards.writes import assert_test_write_isolated
    from isolation_suite.plugin.snapshots.fixtures import TakeSnapshot
    from isolation_suite.plugin.snapshots.snapshot import ConfigLeakError, ConfigSnapshot

__all__ = [
    "ChromaServer",
    "ConfigLeakError",
    "ConfigSnapshot",
    "IsolationError",
    "TakeSnapshot",
    "assert_test_write_isolated",
    "chroma_server",
    "expect_refusal",
    "run_root",
    "worker_folder",
]

_MODULES = {
    "ChromaServer": "chroma.server",
    "ConfigLeakError": "snapshots.snapshot",
    "ConfigSnapshot": "snapshots.snapshot",
    "IsolationError": "context",
    "TakeSnapshot": "snapshots.fixtures",
    "assert_test_write_isolated": "guards.writes",
    "chroma_server": "chroma.server",
    "expect_refusal": "guards.expecting",
    "run_root": "context",
    "worker_folder": "context",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.plugin.{_MODULES[name]}", fromlist=[name]), name)
