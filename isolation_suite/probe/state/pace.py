"""Spares a run the thorough looks that can show nothing new.

A thorough look checks everything that is watched, and a hasty one only the containers in which some
test is known to leak. A container has to be found first, by a thorough look after such a test.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from isolation_suite.model.state import ContainerKey
from isolation_suite.probe.state.part import Part
from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS


class Pace:
    def __init__(self, expected: Collection[tuple[str, ContainerKey]] | None = None) -> None:
        """See `Method.expected`."""
        self.hasty = False
        """For the running test."""
        self.behind = False
        """Changes may have gone unseen since the last thorough look."""
        self.knows = expected is not None
        self._expected: dict[str, list[ContainerKey]] = defaultdict(list)
        for subject, container in expected or ():
            self._expected[subject].append(container)
        self._containers = {container for _, container in expected or ()}
        self._changed: dict[ContainerKey, Part] = {}

    def note(self, container: ContainerKey, part: Part) -> bool:
        """Whether hasty looks have to check it from now on."""
        if is_expected := container in self._containers:
            self._changed[container] = part
        return is_expected

    def is_routine(self, subject: str) -> bool:
        """A hasty look would see all that this test or fixture is known to change."""
        parts = map(self._changed.get, self._expected.get(subject, ()))
        return self.knows and all(part and part.vertex.alive for part in parts)
