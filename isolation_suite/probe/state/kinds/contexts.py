"""Context variables and decimal contexts."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar, Token
from gc import get_referents
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.contrast import Contrast, contrasts
from isolation_suite.probe.state.kinds.natives import Value
from isolation_suite.probe.state.part import Difference, Entries, Guard, Part
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    loaded,
)
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS


class ContextVariable(Part):
    store = Store.CONTEXT
    target: ContextVar[Any]

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._unset: tuple[Token[Any], bytes] | None = None

    def read(self) -> Entries:
        value = self.target.get(GONE)
        if value is GONE and self._unset is None:
            # Only an unused token from a time when it was unset can unset a variable.
            token = self.target.set(None)
            self._unset = token, memory.body(token, Token.__basicsize__).tobytes()
            self.target.reset(token)
        return {".get()": value}

    def weight(self) -> int:
        return 20

    def children(self) -> Iterable[tuple[Any, Any]]:
        value = self.saved[".get()"]
        return [(".get()", self._default() if value is GONE else value)]

    def _default(self) -> Any:
        held = [each for each in get_referents(self.target) if each is not self.target.name]
        return held[-1] if held else GONE

    def show(self, key: Any, value: Any) -> str:
        return describe(self._default() if value is GONE else value)

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        return contrasts(*(self._default() if v is GONE else v for v in (before, after)))

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.HIGH

    def write(self, key: Any, before: Any, after: Any) -> None:
        if before is not GONE:
            self.target.set(before)
        elif self._unset and self.target.get(GONE) is not GONE:
            token, unused = self._unset
            memory.body(token, Token.__basicsize__)[-memory.WORD :] = unused[-memory.WORD :]
            self.target.reset(token)


class DecimalContext(Value):
    store = Store.ATTRIBUTE
    _FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")

    def context(self) -> Any:
        return self.target

    def read(self) -> Entries:
        context = self.context()
        entries = {f".{field}": getattr(context, field) for field in self._FIELDS}
        entries[".traps"] = sorted(s.__name__ for s, on in context.traps.copy().items() if on)
        return entries

    def guard(self) -> Guard | None:
        return [memory.body(self.target, type(self.target).__basicsize__)], []

    def write(self, key: Any, before: Any, after: Any) -> None:
        if key == ".traps":
            before = {signal: signal.__name__ in before for signal in self.context().traps}
        setattr(self.context(), key[1:], before)


class CurrentDecimalContext(DecimalContext):
    _mark = b""

    def context(self) -> Any:
        return loaded("_decimal")["getcontext"]()

    def guard(self) -> None:
        return None

    def differences(self) -> list[Difference]:
        context = self.context()
        mark = memory.body(context, type(context).__basicsize__).tobytes()
        if mark == self._mark:
            return []
        self._mark = mark
        return super().differences()
