"""What the user asks of a search."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from isolation_suite.model.finding import Project, Shard

DEFAULT_BUDGET = 600.0
DEFAULT_BUDGET_PLAIN_RUNS = 15
"""The default budget grows to this many plain runs of a slow suite."""
_LONGEST_DEFAULT_TIMEOUT = 120.0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Options:
    project: Project
    seed: int = 0
    jobs: int = field(default_factory=cores)
    budget: float = DEFAULT_BUDGET
    has_default_budget: bool = False
    """The user gave no `--budget`, so the search may extend it."""
    timeout: float | None = None
    """How long one test or import may take. None: a quarter of the budget, up to two minutes."""
    sandbox: str | None = None
    unconfined: bool = False
    guide: bool = True
    rounds: int | None = None
    """Of the state machine. None: as many as its share of the runs takes."""
    keep_going: bool = False
    most_workers: int | None = None
    """None: as `[tool.isolation]` says."""
    shard: Shard = field(default_factory=Shard)
    since: str | None = None
    fail_on_leaks: bool = False
    verbose: bool = False

    @property
    def first_timeout(self) -> float:
        return self.timeout or min(self.budget / 4, _LONGEST_DEFAULT_TIMEOUT)

    @property
    def pinned_hash_seed(self) -> int | None:
        """The user's own, which the search then leaves alone."""
        value = os.environ.get("PYTHONHASHSEED", "")
        return int(value) if value.isdecimal() else None

    def hash_seed(self, nth: int = 0) -> int:
        """The same for every search seed, so that the first runs are too."""
        return 1 + nth if self.pinned_hash_seed is None else self.pinned_hash_seed
