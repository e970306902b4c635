"""The tests that a project has, and how they may be selected and shared out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from isolation_suite.model.events import Item, Setup
from isolation_suite.model.shape import RunShape, file_of, folder_of, is_test, lies_in, parent_of
from isolation_suite.runner.preload import Heading


class Suite:
    def __init__(
        self,
        setup: Setup,
        items: Iterable[Item],
        heading: Callable[[str], Heading] = lambda file: Heading((file,)),
    ) -> None:
        self.setup = setup
        self.heading = heading
        self.items = {item.test: item for item in items}
        self.tests = tuple(self.items)
        """In the default order."""
        self.position = {test: index for index, test in enumerate(self.tests)}
        self.by_file: dict[str, list[str]] = {}
        for test in self.tests:
            self.by_file.setdefault(file_of(test), []).append(test)
        self.files = tuple(self.by_file)

    @cached_property
    def folders(self) -> tuple[str, ...]:
        """Those that hold test files, unless naming them would collect more than the suite."""
        folders = dict.fromkeys(map(folder_of, self.files))
        return tuple(f for f in folders if any(lies_in(f, root) for root in self.setup.roots))

    def __contains__(self, name: str) -> bool:
        return name in (self.items if is_test(name) else self.by_file)

    def sorted(self, tests: Iterable[str]) -> list[str]:
        return sorted(tests, key=lambda test: (self.position.get(test, -1), test))

    def tests_in(self, paths: Sequence[str]) -> list[str]:
        if not paths:
            return list(self.tests)
        return [test for file in self.files_in(paths) for test in self.by_file[file]]

    def files_in(self, paths: Sequence[str]) -> list[str]:
        found = (
            [p] if p in self.by_file else [f for f in self.files if lies_in(f, p)] for p in paths
        )
        return list(dict.fromkeys(file for files in found for file in files))

    def tests_of(self, shape: RunShape) -> list[str]:
        if shape.workers:
            return [test for tests in shape.workers for test in tests]
        return self.tests_in(shape.paths) if shape.order is None else list(shape.order)

    def unit_of(self, test: str) -> str:
        """Tests of one unit never run on different workers in this project."""
        if group := self.items[test].group:
            return f"@{group}"
        if self.setup.dist == "loadfile":
            return file_of(test)
        if self.setup.dist == "loadscope":
            return parent_of(test)
        return test

    def line_of(self, name: str) -> int | None:
        return self.items[name].line if name in self.items else None
