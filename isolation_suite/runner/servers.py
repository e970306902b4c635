"""Keeps pytest processes waiting, configured or collected, to be forked for each run."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from isolation_suite.model.request import Stage
from isolation_suite.runner.launcher import Launched

_MOST_KEPT = dict.fromkeys(Stage, 6) | {
    Stage.CONFIGURED: 12,
    Stage.COLLECTED: 12,
    Stage.WATCHING: 4,
}
_MOST_REFUSALS = 3


@dataclass
class _Entry:
    starting: threading.Lock = field(default_factory=threading.Lock)
    started: bool = False
    server: Launched | None = None
    users: int = 0


class Servers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[tuple[Stage, Hashable], _Entry] = {}
        self._balance: Counter[Stage] = Counter()

    @contextmanager
    def use(
        self, stage: Stage, key: Hashable, start: Callable[[], Launched]
    ) -> Iterator[Launched | None]:
        """The server for this key, or None where forking is unsound.

        One that hangs on its way goes to the caller that started it, who must close it.
        """
        with self._lock:
            entry = self._entries.pop((stage, key), None) or _Entry()
            self._entries[stage, key] = entry  # Last, as the most recently used.
            entry.users += 1
        try:
            hung = None
            with entry.starting:
                if not entry.started and self._balance[stage] > -_MOST_REFUSALS:
                    launched, entry.started = start(), True
                    if launched.hung:
                        hung = launched
                    else:
                        entry.server = self._keep_if_held(stage, launched)
            yield hung or entry.server
        finally:
            self._release(stage, entry)

    def rename(self, stage: Stage, old: Hashable, new: Hashable) -> None:
        with self._lock:
            if (stage, old) in self._entries and (stage, new) not in self._entries:
                self._entries[stage, new] = self._entries.pop((stage, old))

    def _keep_if_held(self, stage: Stage, launched: Launched) -> Launched | None:
        held = launched.process.held
        self._balance[stage] += 1 if held else -1
        if not held:
            launched.process.close()
        return launched if held else None

    def _release(self, stage: Stage, entry: _Entry) -> None:
        with self._lock:
            entry.users -= 1
            kept = [key for key, e in self._entries.items() if key[0] is stage and e.server]
            old = [key for key in kept[: -_MOST_KEPT[stage]] if not self._entries[key].users]
            dropped = [self._entries.pop(key).server for key in old]
        for server in filter(None, dropped):
            server.process.close()
