"""What the command line asks of the measures."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec


@dataclass(frozen=True)
class Cost:
    """What a baseline spent on finding and explaining the wanted tests."""

    seconds: float
    note: str


@dataclass(frozen=True)
class Bench:
    tool: Path
    cache: Path
    ready: Path
    suites: tuple[str, ...]
    sandbox: str
    seed: int
    searches: int
    tests: int
    import_seconds: float
    seconds: float
    repeats: int
    reuse_baselines: bool

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.suites or name in self.suites]

    def baseline(self, name: str, spend: Callable[[], Cost]) -> Cost:
        """Times a slow baseline. A reused time says so in its note."""
        path = self.cache / "baselines" / f"{name}-seed-{self.seed}.json"
        if self.reuse_baselines and path.exists():
            cost = msgspec.json.decode(path.read_bytes(), type=Cost)
            return Cost(cost.seconds, f"{cost.note}, timed in an earlier run")
        cost = spend()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(cost))
        return cost
