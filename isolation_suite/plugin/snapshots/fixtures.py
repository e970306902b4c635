"""The `config_snapshot` fixture. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Protocol

import pytest


class TakeSnapshot(Protocol):
    def __call__(self, config: object, /, *leaves: str | tuple[Hashable, ...]) -> None: ...


@pytest.fixture
def config_snapshot(request: pytest.FixtureRequest) -> TakeSnapshot:
    """Call `config_snapshot(settings, "bridge.snapshot_path", ...)` before changing those leaves.

    They are restored after the test, which fails if it changed another leaf or replaced a subtree.
    """
    from isolation_suite.plugin.snapshots.teardown import SnapshotsOfTest

    return SnapshotsOfTest(request.node).take
