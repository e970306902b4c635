"""How much is done of each thing, and why. Only `--budget` ever cuts the work short.

Effort is reckoned in units, one for each quick test, and never by the clock: what a search plans
must not depend on how busy the machine is.
"""

from __future__ import annotations

from collections.abc import Iterable

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape

FORK_UNITS = 20
_START_UNITS = 300
_WATCH_FACTOR = 2
SHORT_SUITE = 500
"""Up to so many tests, a whole run costs little beside starting and confirming."""
GLIMPSE_SECONDS = 1.0
LEAST_WHOLE_RUNS, USUAL_WHOLE_RUNS, RUNS_OF_EVERY_SHARD = 7, 16, 3
"""What a first search costs in all, and how much of that shards cannot divide."""

SLOW_FIXTURE = 0.5
"""Seconds that a session fixture takes when it is watched, before pinned jobs fork after it."""

STEPS_AT_ONCE = 8
"""For each core. Tests that sleep leave room for several runs on one."""
_LONG_SLEEP = 1.0
OPEN_CASES = 2
"""Of one invariant. Further failures wait and go together, as one cause often explains many."""
REMEMBERED_RESULTS = 60_000
"""Past this, the oldest long runs are forgotten, and made again if they are asked for."""

NOTICE_SECONDS = 3.0
"""If confirming a cause takes longer, it is shown meanwhile as unconfirmed."""
PROOF_WAIT_SECONDS = 2.0
"""A confirmed cause waits at least this long for its state, and is then reported without it."""
FORKED_ROUNDS = 7
"""A test that fails at random agrees with a round at most one time in four. With one round in a new
session and one under plain pytest, it is blamed on a bystander 4 times in a million."""
FRESH_ROUNDS_WHEN_IN_DOUBT = 4
"""Forks share what imports and slow session fixtures have drawn at random, which matters unless a
state is proved."""
HASH_SEEDS = 10
"""Parameters that are numbered in the order of a set mean another test under each seed."""
SIGNIFICANT = 1e-6
"""For pollution that shows only in rates."""
MOST_PAIRS = 160
"""Rates that do not differ significantly by then are taken for chance."""
MISS = 1e-3
"""The chance of one wrong answer while shrinking the failure of a test that varies."""
SAMPLE = 24
"""Repeats that tell whether a test varies. Long runs get fewer, down to `LEAST_SAMPLE`."""
LEAST_SAMPLE = 4
_SAMPLE_UNITS = 6000

SHRINKING_RUNS, SHRINKING_UNITS = 40, 3000
"""Hypothesis shrinks only the command of a finding that is confirmed already."""


def units(shape: RunShape, method: Method, everything: int) -> int:
    """About what a run costs. `everything` stands for tests that the shape does not name."""
    tests = sum(map(len, shape.workers)) or len(shape.order or ()) or everything
    watched = (method.watch_tests or method.put_back) and method.expected is None
    starts = len(shape.workers) + bool(method.fresh or shape.workers or shape.fault or shape.before)
    return FORK_UNITS + starts * _START_UNITS + tests * (_WATCH_FACTOR if watched else 1)


def sample_size(cost: int) -> int:
    return max(LEAST_SAMPLE, min(SAMPLE, _SAMPLE_UNITS // cost))


def is_sleepy(runs: Iterable[Observation]) -> bool:
    """Following them up leaves the cores idle, so it is sooner done side by side."""
    return any(r.asleep > _LONG_SLEEP for run in set(runs) for r in run.results.values())
