"""The positions of random generators."""

from __future__ import annotations

from _random import Random
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.contrast import Contrast
from isolation_suite.probe.state.kinds.natives import Value, checksum
from isolation_suite.probe.state.part import Entries, Guard
from isolation_suite.probe.state.plain import (
    BUILTINS,
    ancestor,
    is_atom,
    own_attributes,
)

__builtins__ = BUILTINS


class Generator(Value):
    """The position of a `random.Random`."""

    store = Store.RANDOM
    random = True

    def read(self) -> Entries:
        spare = (own_attributes(self.target) or {}).get("gauss_next")
        return {".getstate()": (Random.getstate(self.target), spare if is_atom(spare) else None)}

    def guard(self) -> Guard:
        return [memory.body(self.target, Random.__basicsize__)], []

    def show(self, key: Any, value: Any) -> str:
        return f"<random state #{hash(value[0]) & 0xFFFFFF:06x}>"

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        return [("", "its place in the sequence", "moved by draws or by a new seed")]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.LOW

    def write(self, key: Any, before: Any, after: Any) -> None:
        Random.setstate(self.target, before[0])
        (own_attributes(self.target) or {})["gauss_next"] = before[1]


class NumpyGenerator(Generator):
    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._legacy = ancestor(type(target), "numpy.random.mtrand.RandomState")

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = (
            self._legacy.get_state(self.target, legacy=False)
            if self._legacy
            else self.target.bit_generator.state
        )
        return state

    def read(self) -> Entries:
        name = ".get_state()" if self._legacy else ".bit_generator.state"
        return {name: _NumpyState(self._state())}

    def guard(self) -> None:  # type: ignore[override]
        return None

    def weight(self) -> int:
        return 200

    def show(self, key: Any, value: Any) -> str:
        return f"<random state {checksum(value.data)}>"

    def write(self, key: Any, before: Any, after: Any) -> None:
        if self._legacy:
            self._legacy.set_state(self.target, before.state)
        else:
            self.target.bit_generator.state = before.state


class _NumpyState:
    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state
        values = [*state["state"].values(), *(v for k, v in state.items() if k != "state")]
        self.data = b"".join(repr(v).encode() if is_atom(v) else v.tobytes() for v in values)

    def __eq__(self, other: object) -> bool:
        return type(other) is _NumpyState and other.data == self.data
