"""Decides which writes can be pinned together."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from isolation_suite.model.state import ABSENT, Leak, Store, outer_names
from isolation_suite.search.pinning.writes import Effect, Value, list_values


@dataclass(frozen=True, eq=False)
class Write:
    """The smallest part of an effect that can be pinned by itself."""

    effect: Effect
    leaks: tuple[Leak, ...]
    """A location and those inside its new value, or the attributes of one object."""
    values: tuple[Value, ...]
    is_additive: bool
    """It adds to a container, to which other writes can add too."""

    @property
    def is_pinnable(self) -> bool:
        return all(leak.is_pinnable for leak in self.leaks)


def list_writes(effect: Effect) -> list[Write]:
    """Whatever cannot be assigned forms one write, since executing the writer leaves all of it."""
    names = {leak.name for leak in effect.leaks}
    # An object that drops an attribute tends to keep a record of that in its other attributes.
    names.update(k.holder for k in effect.leaks if k.store is Store.ATTRIBUTE and k.after == ABSENT)
    leaks_by_outermost: dict[str, list[Leak]] = defaultdict(list)
    for leak in effect.leaks:
        outermost = next((name for name in _list_holders(leak) if name in names), leak.name)
        leaks_by_outermost[outermost if leak.is_pinnable else ""].append(leak)
    writes = []
    for leaks in leaks_by_outermost.values():
        values = tuple(value for leak in leaks for value in list_values(leak))
        is_additive = all(leak.is_pinnable and _adds_members(leak) for leak in leaks)
        writes.append(Write(effect, tuple(leaks), values, is_additive))
    return writes


def _adds_members(leak: Leak) -> bool:
    return leak.grows and leak.store in (Store.SET, Store.CACHE, Store.LIST, Store.DEQUE)


def _list_holders(leak: Leak) -> list[str]:
    """Replacing a directory is told as a change to each file in it, so files have no holder."""
    return [] if leak.on_disk else outer_names(leak.name)


class Slots:
    """The locations that one round has taken."""

    def __init__(self) -> None:
        self._writes_by_name: dict[str, Write] = {}
        self._digests: dict[str, str] = {}
        """By the location of each member that an additive write adds."""
        self._effects_by_holder: dict[str, set[Effect]] = defaultdict(set)

    def can_take(self, write: Write) -> bool:
        for leak in write.leaks:
            rival = self._writes_by_name.get(leak.name)
            if rival and not (rival.is_additive and write.is_additive):
                return False
            if not write.is_additive and self._hides_other_effect(leak.name, write.effect):
                return False
            for holder in _list_holders(leak):
                outer = self._writes_by_name.get(holder)
                if outer and not outer.is_additive and outer.effect is not write.effect:
                    return False
        return all(self._digests.get(each, digest) == digest for each, digest in write.values)

    def take(self, write: Write) -> None:
        for leak in write.leaks:
            self._writes_by_name[leak.name] = write
            for holder in _list_holders(leak):
                self._effects_by_holder[holder].add(write.effect)
        if write.is_additive:
            self._digests.update(write.values)

    def _hides_other_effect(self, name: str, effect: Effect) -> bool:
        return any(inner is not effect for inner in self._effects_by_holder.get(name, ()))
