"""Hypothesis strategies for run shapes: orders, selections, workers and faults.

Orders and splits are drawn as a few small numbers and then applied to the tests, so a draw costs
the same for ten tests as for fifty thousand, and a subset of the tests keeps its order.
"""

from isolation_suite.strategies.configuration import faults
from isolation_suite.strategies.order import Level, Ordering, Rotation, orderings, rotations
from isolation_suite.strategies.selection import selections
from isolation_suite.strategies.shape import run_shapes
from isolation_suite.strategies.workers import Split, splits

__all__ = [
    "Level",
    "Ordering",
    "Rotation",
    "Split",
    "faults",
    "orderings",
    "rotations",
    "run_shapes",
    "selections",
    "splits",
]
