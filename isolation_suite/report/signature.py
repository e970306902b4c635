"""Decides when two findings, perhaps from different seeds or shards, are the same fault."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from isolation_suite.model.files import database_of
from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import function_of


@dataclass(frozen=True)
class Signature:
    kind: str
    culprits: tuple[str, ...]
    affected: tuple[str, ...]
    also_leaking: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    """What is harmed where no test is: the files, stores or paths."""

    @classmethod
    def of(cls, finding: Finding) -> Signature:
        state = () if finding.affected else tuple(dict.fromkeys(s.name for s in finding.state))
        return cls(finding.kind, finding.culprits, finding.affected, finding.also_leaking, state)

    @property
    def harmed(self) -> frozenset[str]:
        # Either side of a collision may be called the culprit.
        partners = self.culprits if self.kind == Kind.WORKER_COLLISION else ()
        return frozenset((*self.affected, *map(database_of, self.state), *partners))

    def explains(self, other: Signature) -> bool:
        """Whether the other's culprits are these, or ones that another seed might have picked."""
        if self.kind != other.kind:
            return False
        if self.kind == Kind.BRITTLE:
            # The fault lies in the brittle test, whichever test it leans on.
            return True
        if not other.culprits:
            return not self.culprits
        known = {*self.culprits, *self.also_leaking}
        if self.kind == Kind.WORKER_COLLISION:
            known.update(self.affected)
        return known.issuperset(other.culprits)

    def is_covered_by(self, known: Iterable[Signature]) -> bool:
        """Whether this brings neither a new culprit nor new harm."""
        known = list(known)
        harm = [signature.harmed for signature in known if signature.explains(self)]
        covered = bool(harm) and self.harmed <= frozenset().union(*harm)
        return covered and (bool(self.affected) or not self._new_writers(known))

    def _new_writers(self, known: Iterable[Signature]) -> set[str]:
        """A finding of a write stands for all its writers, so a further one is a further fault."""
        related = (s for s in known if s.kind == self.kind and s.harmed & self.harmed)
        listed = (name for s in related for name in (*s.culprits, *s.also_leaking))
        return set(map(function_of, self.also_leaking)).difference(map(function_of, listed))
