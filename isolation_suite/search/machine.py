"""The general search: a Hypothesis state machine whose example is several runs of pytest.

The rules are coarse on purpose: a machine that adds one test a step never gets a culprit and its
victim into the same run.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from isolation_suite import strategies
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import Fault, RunShape, files_of, lies_in
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant
from isolation_suite.search.sources.quota import get_sample_size
from isolation_suite.strategies import Ordering, Rotation, Split

SETTINGS = settings(
    max_examples=6,
    stateful_step_count=4,
    deadline=None,
    database=None,
    derandomize=False,
    print_blob=False,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
)
_MOST_EARLIER_RUNS = 2
Observe = Callable[[RunShape], Observation | None]
Broken = Callable[[Invariant, Observation], Sequence[str]]


class IsolationBroken(AssertionError):
    """A run broke one of the built-in invariants."""


class Enough(BaseException):
    """Ends a round at once. An `Exception` would be shrunk."""


class Afternoon(RuleBasedStateMachine):
    """The base of the machines that `machine_for` makes. Subclass those to add an invariant."""

    def __init__(self) -> None:
        super().__init__()
        self.last: Observation | None = None
        """The latest run."""


def machine_for(
    bench: Bench, invariants: Sequence[Invariant], observe: Observe, broken: Broken
) -> type[Afternoon]:
    """The rules draw only from the list of tests, so that a seed always draws the same shapes."""
    suite = bench.suite
    faults = bench.faults if bench.may_inject else ()
    selections = strategies.selections(suite.folders, suite.files)
    if bench.focus is not None:
        changed = st.sampled_from(sorted(bench.focus))
        selections = st.builds(_with_file, selections, changed, st.booleans())

    worker_counts = st.integers(1, max(1, bench.most_workers))
    sample_size = get_sample_size(len(suite.tests))
    # Hypothesis shrinks towards the first, so most shapes are cut short and cost little.
    lengths = st.sampled_from(sorted({sample_size, len(suite.tests)}))

    class Machine(Afternoon):
        shape: RunShape | None = None

        def run(self, shape: RunShape) -> None:
            self.shape, self.last = shape, observe(shape)

        @rule(paths=selections, ordering=st.none() | strategies.orderings(), length=lengths)
        def select(self, paths: tuple[str, ...], ordering: Ordering | None, length: int) -> None:
            tests = suite.tests_in(paths)
            order = ordering.apply(tests) if ordering else tuple(tests)
            self.run(RunShape(paths, order[:length] if ordering or len(tests) > length else None))

        @rule(ordering=strategies.orderings(), length=lengths)
        def reorder(self, ordering: Ordering, length: int) -> None:
            self.run(RunShape(order=ordering.apply(suite.tests)[:length]))

        @rule(rotation=strategies.rotations(), length=lengths)
        def rotate(self, rotation: Rotation, length: int) -> None:
            self.run(RunShape(order=rotation.apply(suite.tests)[:length]))

        @precondition(lambda self: self.shape and _can_repeat(self.shape))
        @rule()
        def run_again(self) -> None:
            assert self.shape
            once = replace(self.shape, before=())
            self.run(replace(once, before=(*self.shape.before, once)))

        @precondition(lambda _: bench.most_workers > 0)
        @rule(workers=worker_counts, ordering=strategies.orderings(), length=lengths)
        def run_on_workers(self, workers: int, ordering: Ordering, length: int) -> None:
            tests = ordering.apply(suite.tests)[:length]
            paths = files_of(tests) if length < len(suite.tests) else ()
            split = Split(workers, ordering.key)
            self.run(RunShape(paths, workers=split.apply(tests, suite.unit_of)))

        @precondition(lambda _: bool(faults))
        @rule(paths=selections, fault=strategies.faults(faults))
        def inject_fault(self, paths: tuple[str, ...], fault: Fault | None) -> None:
            self.run(RunShape(paths, fault=fault))

    def checking(each: Invariant) -> Callable[[Afternoon], None]:
        def holds(self: Afternoon) -> None:
            if self.last is not None and (subjects := broken(each, self.last)):
                raise IsolationBroken(f"{each.name} is broken for {', '.join(subjects[:3])}")

        holds.__name__ = each.name
        return invariant()(holds)

    return type("Machine", (Machine,), {each.name: checking(each) for each in invariants})


def run_round(machine: type[Afternoon], key: str) -> None:
    set_hypothesis_home_dir(os.devnull)  # Or it would write its caches into the project.
    quiet = settings(SETTINGS, verbosity=Verbosity.quiet)
    with suppress(IsolationBroken, Flaky, Enough):
        run_state_machine_as_test(seed(key)(machine), settings=quiet)


def _can_repeat(shape: RunShape) -> bool:
    """What a fault left is nobody's everyday state."""
    return not (shape.fault or shape.workers) and len(shape.before) < _MOST_EARLIER_RUNS


def _with_file(paths: tuple[str, ...], file: str, first: bool) -> tuple[str, ...]:
    if any(lies_in(file, path) for path in paths):
        return paths
    return (file, *paths) if first else (*paths, file)
