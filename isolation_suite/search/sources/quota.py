"""The shapes that the state machine must run, within about two executions of each test."""

from __future__ import annotations

from collections import Counter

from isolation_suite.model.shape import RunShape
from isolation_suite.search.bench import Bench
from isolation_suite.search.progress import Shape

MIN_SHAPES = 12
_WHOLE_ORDER, _ORDER, _SELECTION, _WORKERS = "whole order", "order", "selection", "workers"
_MIN_SHAPES_BY_KIND = {_SELECTION: 4, _ORDER: 2}
_MIN_WORKER_COUNTS = 2
_MAX_WHOLE_ORDERS, _WHOLE_ORDER_EXECUTIONS = 6, 300
"""A small suite gets more than one whole order, as far as these many executions go."""
_MIN_SAMPLE_SIZE, _MAX_UNSAMPLED_TESTS = 20, 40


def get_sample_size(test_count: int) -> int:
    """Return how many tests a shape has if it is not a whole order."""
    if test_count <= _MAX_UNSAMPLED_TESTS:
        return test_count
    return max(_MIN_SAMPLE_SIZE, test_count // (MIN_SHAPES - 1))


class ShapeQuota:
    """Shards divide it. After a complete search, the next one needs a single shape."""

    def __init__(self, bench: Bench) -> None:
        self._suite, progress = bench.suite, bench.known.progress
        test_count = len(bench.suite.tests)
        self._sample_size = get_sample_size(test_count)
        self._shapes: set[RunShape] = set()
        self._counted = [] if progress.machine_done else list(progress.shapes)
        """With those of an earlier search that was cut short."""
        self._min_by_kind: dict[str, int] = {}
        self._min_worker_counts, self._min_shapes = 0, 1
        if not progress.machine_done:
            whole_orders = min(_MAX_WHOLE_ORDERS, max(1, _WHOLE_ORDER_EXECUTIONS // test_count))
            for kind, count in {**_MIN_SHAPES_BY_KIND, _WHOLE_ORDER: whole_orders}.items():
                # The first two shards have the first orders.
                self._min_by_kind[kind] = sum(map(bench.is_my_turn, range(2, 2 + count)))
            if bench.is_my_turn(-1):
                self._min_worker_counts = min(_MIN_WORKER_COUNTS, bench.most_workers)
            self._min_shapes = sum(map(bench.is_my_turn, range(MIN_SHAPES)))

    @property
    def shape_count(self) -> int:
        return len(self._counted)

    def count_executions(self) -> int:
        """Return about how many test executions the whole quota takes."""
        whole_orders = self._min_by_kind.get(_WHOLE_ORDER, 0)
        sampled_shapes = max(0, self._min_shapes - whole_orders)
        return whole_orders * len(self._suite.tests) + sampled_shapes * self._sample_size

    def is_new(self, shape: RunShape) -> bool:
        is_default_order = shape.order == self._suite.tests and shape == RunShape(order=shape.order)
        return shape not in self._shapes and not is_default_order

    def needs(self, shape: RunShape) -> bool:
        missing, kind = self._count_missing_shapes(), self._get_kind(shape)
        if missing[kind] and kind == _WHOLE_ORDER:
            return True
        if len(self._suite.tests_of(shape)) * (1 + len(shape.before)) > self._sample_size:
            return False
        if kind == _WORKERS:  # Starting workers costs more than any other shape.
            return bool(missing[kind]) and len(shape.workers) not in self._list_worker_counts()
        return bool(missing[kind]) or self.shape_count + missing.total() < self._min_shapes

    def add(self, shape: RunShape) -> Shape:
        self._shapes.add(shape)
        self._counted.append(Shape(self._get_kind(shape), len(shape.workers)))
        return self._counted[-1]

    def is_met(self) -> bool:
        return self.shape_count >= self._min_shapes and not self._count_missing_shapes().total()

    def reduce_minimums(self) -> None:
        """The suite has too few shapes: first give up on their kinds, and then on their number."""
        if not self._count_missing_shapes().total():
            self._min_shapes = 0
        self._min_by_kind, self._min_worker_counts = {}, 0

    def _count_missing_shapes(self) -> Counter[str]:
        missing = Counter(self._min_by_kind) - Counter(shape.kind for shape in self._counted)
        if self._sample_size == len(self._suite.tests):  # Then every order is a whole one.
            del missing[_ORDER]
        missing[_WORKERS] = max(0, self._min_worker_counts - len(self._list_worker_counts()))
        return missing

    def _list_worker_counts(self) -> set[int]:
        return {shape.workers for shape in self._counted if shape.workers}

    def _get_kind(self, shape: RunShape) -> str:
        if shape.before or shape.fault:
            return "other"
        if shape.workers or shape.paths:
            return _WORKERS if shape.workers else _SELECTION
        return _WHOLE_ORDER if len(shape.order or ()) == len(self._suite.tests) else _ORDER
