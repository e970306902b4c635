"""The settings of every logger, less pytest's own handlers."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.kinds.containers import undone
from isolation_suite.probe.state.part import Difference, Entries, Part
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    class_module,
    class_name,
    is_a,
    own_attributes,
)
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_ROOT, _MANAGER, _LOGGER = logging.root, logging.root.manager, logging.Logger
_DEFAULTS = {"level": 0, "disabled": False, "propagate": True, "handlers": [], "filters": []}
_MACHINERY = frozenset({"name", "parent", "manager", "_cache"})
_DISABLE = (None, "disable")


class Loggers(Part):
    """Entries are by logger and attribute, and only where they differ from a new logger's."""

    store = Store.ATTRIBUTE

    def __init__(self) -> None:
        super().__init__(None)
        self._watched: list[Any] = []
        self._mark = b""

    def _namespaces(self) -> dict[str, dict[str, Any]]:
        loggers = {**_MANAGER.loggerDict, "": _ROOT}
        return {n: own_attributes(x) or {} for n, x in loggers.items() if is_a(x, _LOGGER)}

    def read(self) -> Entries:
        entries: Entries = {_DISABLE: vars(_MANAGER)["_disable"]}
        self._watched = [_MANAGER.loggerDict, _MANAGER, vars(_MANAGER), _ROOT]
        # From 3.13 the attributes may be the referents of the object and not of its dictionary.
        self._watched += _MANAGER.loggerDict.values()
        for name, namespace in self._namespaces().items():
            self._watched += (namespace, namespace.get("handlers"), namespace.get("filters"))
            for key, value in list(namespace.items()):
                if type(value) is list:
                    value = [each for each in value if not _is_pytests(each)]
                    if value:
                        entries[name, key] = value
                elif key not in _MACHINERY and value is not _DEFAULTS.get(key, GONE):
                    entries[name, key] = value
        self._mark = memory.referents(self._watched)
        return entries

    def differences(self) -> list[Difference]:
        if memory.referents(self._watched) == self._mark:
            return []
        return [
            (key, *(_DEFAULTS.get(key[1], GONE) if value is GONE else value for value in values))
            for key, *values in super().differences()
        ]

    def children(self) -> Iterable[tuple[Any, Any]]:
        return [
            ((name, f"{key}[{index}]"), each)
            for (name, key), value in self.saved.items()
            if type(value) is list
            for index, each in enumerate(value)
        ]

    def name(self, path: str, key: Any) -> str:
        return f"{self.holder(path, key)}.{key[1]}"

    def holder(self, path: str, key: Any) -> str:
        if key == _DISABLE:
            return "logging.root.manager"
        return f"logging.getLogger({key[0]!r})" if key[0] else "logging.getLogger()"

    def show(self, key: Any, value: Any) -> str:
        return describe(value, 1)

    def store_of(self, before: Any) -> Store:
        return Store.LIST if type(before) is list else self.store

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        if key[1] != "handlers" or type(after) is not list or len(after) <= len(before):
            return Harm.HIGH
        return Harm.LOW if class_name(type(after[-1])) == "NullHandler" else Harm.MEDIUM

    def get_value(self, key: Any) -> Any:
        return self.saved.get(key, _DEFAULTS.get(key[1], GONE))

    def write(self, key: Any, before: Any, after: Any) -> None:
        name, attribute = key
        if key == _DISABLE:
            vars(_MANAGER)["_disable"] = before
        elif before is GONE:
            self._namespaces()[name].pop(attribute, None)
        elif type(before) is list:
            items = self._namespaces()[name][attribute]
            items[:] = undone(list(items), before, after)
        else:
            self._namespaces()[name][attribute] = before
        _MANAGER._clear_cache()  # type: ignore[attr-defined]


def _is_pytests(handler: object) -> bool:
    return class_module(type(handler)).startswith("_pytest.")
