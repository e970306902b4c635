"""Gives tests and files the ids that the rest of the tool uses."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pytest

from isolation_suite.model.shape import function_of


class Names:
    def __init__(self, project: Path) -> None:
        self._project = project
        self._files: dict[Path, str] = {}
        self._names: dict[pytest.Item, str] = {}
        self._items: dict[str, pytest.Item] = {}

    def __call__(self, node: pytest.Item | pytest.Collector) -> str:
        if isinstance(node, pytest.Item):
            return self._names.get(node) or self._own(node)
        return self.path(node.path)

    def path(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = os.path.relpath(path, self._project)
        return self._files[path]

    def learn(self, items: Sequence[pytest.Item]) -> None:
        self._names = {item: self._own(item) for item in items}
        self._items = {name: item for item, name in self._names.items()}

    def number(self, functions: frozenset[str]) -> None:
        """Name the tests of these functions by position, as `function[#0]`."""
        if functions:
            seen: Counter[str] = Counter()
            for item, name in self._names.items():
                if (function := function_of(name)) in functions:
                    self._names[item] = f"{function}[#{seen[function]}]"
                    self._items[self._names[item]] = item
                    seen[function] += 1

    def find(self, tests: Sequence[str]) -> list[pytest.Item]:
        self.number(frozenset(function_of(t) for t in tests if "[#" in t and t not in self._items))
        return [self._items[test] for test in tests if test in self._items]

    def _own(self, item: pytest.Item) -> str:
        return f"{self.path(item.path)}::{item.nodeid.partition('::')[2] or item.name}"
