"""Watched runs of a cause, with some of what its culprits leave put back."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape, is_test
from isolation_suite.model.state import END, Leak, PutBack
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.lab import Runs


@dataclass(frozen=True)
class Trial:
    runs: Runs
    cause: Cause
    test: str
    shape: RunShape
    shares_set_up: bool = False
    """See `Method.shares_set_up`."""

    @classmethod
    def of(cls, runs: Runs, cause: Cause, test: str) -> Trial:
        return cls(runs, cause, test, cause.shape(test))

    @property
    def method(self) -> Method:
        """For the run that the culprits are in."""
        steps = frozenset(self.cause.culprits)
        return Method(
            watch_tests=True,
            watch_imports=not all(map(is_test, steps)),
            traced=steps,
            finish=bool(self.cause.before),
            shares_set_up=self.shares_set_up,
        )

    async def of_culprits(self, method: Method) -> Observation:
        if not self.shape.before:
            return await self.runs.once(self.shape, method)
        *history, last = self.shape.before
        return await self.runs.once(replace(last, before=tuple(history)), method)

    async def watched(self) -> Observation:
        return await self.of_culprits(replace(self.method, contents=True))

    async def swept(self) -> Observation:
        """To look at garbage is to collect it, so this takes a run of its own."""
        return await self.of_culprits(Method(sweep=frozenset(filter(is_test, self.cause.steps))))

    async def leaks(self, excused: Container[str] = ()) -> list[Leak]:
        """What the culprits leave, each from its first value to its last."""
        net: dict[str, Leak] = {}
        for leak in (await self.watched()).leaks:
            is_blamed = leak.owner in self.cause.culprits and leak.owner not in excused
            if is_blamed and (leak.on_disk or not self.cause.before):
                net[leak.name] = _after(net.get(leak.name), leak)
        return list(net.values())

    async def without(self, undone: Iterable[Leak]) -> Observation:
        """The run of the affected test."""
        names, owners = frozenset(leak.name for leak in undone), frozenset(self.cause.culprits)
        if not names:
            return await (self.runs.once(self.shape) if self.cause.before else self.watched())
        put_back = PutBack(END if self.cause.before else self.test, names, owners)
        method = replace(self.method, put_back=put_back)
        return await self.runs.once(
            self.shape, Method(earlier=method) if self.cause.before else method
        )


def _after(earlier: Leak | None, leak: Leak) -> Leak:
    if earlier is None or (earlier.fixture and not leak.fixture):
        return leak  # What a test does to a fixture's set-up is told apart from that set-up.
    differing = leak.differing
    if earlier.before != leak.before:
        differing = ()
    return replace(
        leak, before=earlier.before, harm=max(leak.harm, earlier.harm), differing=differing
    )
