"""An xdist scheduler for workers that have each kept only their own tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest


class PinnedScheduler:
    """Starts all workers together, each on its whole collection, and never moves a test."""

    def __init__(self, workers: int) -> None:
        self._waiting = workers
        self._left: dict[Any, int] = {}
        self._started = False

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> PinnedScheduler:
        return self

    @property
    def nodes(self) -> list[Any]:
        return list(self._left)

    @property
    def collection_is_completed(self) -> bool:
        return self._waiting == 0

    @property
    def has_pending(self) -> bool:
        return any(self._left.values())

    @property
    def tests_finished(self) -> bool:
        return self._started and not self.has_pending

    def add_node(self, node: Any) -> None:
        self._left[node] = 0

    def add_node_collection(self, node: Any, collection: Sequence[str], *_: object) -> None:
        self._left[node] = len(collection)
        self._waiting -= 1

    def schedule(self) -> None:
        self._started = True
        for node, count in self._left.items():
            node.send_runtest_some(list(range(count)))
            node.shutdown()

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._left[node] -= 1

    def remove_node(self, node: Any) -> None:
        """The worker's journal names the test that crashed it; its other tests stay unrun."""
        del self._left[node]
