"""Which parts an object has, by its type. A new kind of object is a line in `_BY_BASE`."""

from __future__ import annotations

from _weakref import ref
from collections import deque
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from isolation_suite.plugin.chroma import internals
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.kinds import (
    attributes,
    caches,
    containers,
    contexts,
    databases,
    natives,
    randomness,
)
from isolation_suite.probe.state.part import Part
from isolation_suite.probe.state.places import Origin, Places
from isolation_suite.probe.state.plain import (
    ATOMS,
    BUILTINS,
    class_module,
    class_name,
    class_namespace,
    identity,
    lineage,
    slots_of,
)

__builtins__ = BUILTINS

Plan = tuple[type[Part], ...]

_BY_BASE: dict[str, Plan] = {
    "builtins.bytearray": (natives.Buffer,),
    "array.array": (natives.Buffer,),
    "numpy.ndarray": (natives.Buffer,),
    "random.SystemRandom": (),
    "_random.Random": (randomness.Generator,),
    "numpy.random.mtrand.RandomState": (randomness.NumpyGenerator,),
    "numpy.random._generator.Generator": (randomness.NumpyGenerator,),
    "_io.StringIO": (natives.Stream,),
    "_io.BytesIO": (natives.Stream,),
    "itertools.count": (natives.Counter,),
    "itertools.cycle": (natives.Progress,),
    "builtins.generator": (natives.Progress,),
    "builtins.list_iterator": (natives.Cursor,),
    "builtins.tuple_iterator": (natives.Cursor,),
    "builtins.range_iterator": (natives.Cursor,),
    "weakref.WeakKeyDictionary": (containers.WeakKeys,),
    "_thread.lock": (natives.Lock,),
    "_thread.RLock": (natives.Lock,),
    "_thread._local": (attributes.ThreadLocal,),
    "_contextvars.ContextVar": (contexts.ContextVariable,),
    "decimal.Context": (contexts.DecimalContext,),
    "sqlite3.Connection": (databases.Database,),
    "functools._lru_cache_wrapper": (caches.Cache, attributes.InstanceAttributes),
    "unittest.mock.NonCallableMock": (attributes.MockAttributes,),
    "builtins.staticmethod": (containers.Wrapper,),
    "builtins.classmethod": (containers.Wrapper,),
    # Watched as the process's own state, or mere machinery.
    "logging.Logger": (),
    "logging.Manager": (),
    "logging.LogRecord": (),
    "threading.Thread": (),
    "os._Environ": (),
    "unittest.mock._Call": (),
    "unittest.mock._patch": (),
    "unittest.mock.MagicProxy": (),
    "weakref.ReferenceType": (),
    "_frozen_importlib.ModuleSpec": (),
    "typing._Final": (),
    "typing.TypeVar": (),
    "pathlib.PurePath": (),
    "pathlib._local.PurePath": (),
    internals.COMPONENT: (),
    f"{internals.SHARED_MODULE}.{internals.SHARED_CLASS}": (),
}
_BY_TYPE: dict[str, Plan] = {
    "_io.TextIOWrapper": (natives.OpenFile,),
    "_io.BufferedReader": (natives.OpenFile,),
    "_io.BufferedWriter": (natives.OpenFile,),
    "_queue.SimpleQueue": (natives.SimpleQueue,),
}
"""A subclass could override what these read."""
_CONTAINERS: tuple[tuple[Any, type[Part]], ...] = (
    (dict, containers.Mapping),
    ((list, set, deque), containers.Collection),
    (tuple, containers.Tuple),
    (containers.FrozenMapping.BASE, containers.FrozenMapping),
    ((MappingProxyType, *(base for base, _ in containers.Wrapper.FIELDS)), containers.Wrapper),
)

MODULE: Plan = (attributes.Globals,)
CLASS: Plan = (attributes.ClassAttributes,)
FUNCTION: Plan = (attributes.FunctionAttributes,)


class Catalog:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.plans: dict[int, Plan] = dict.fromkeys(ATOMS, ())
        """By the identity of the type, which a metaclass cannot override."""
        self._watchers: dict[int, object] = {}

    def plan(self, value: object) -> Plan:
        kind = type(value)
        key = identity(kind)
        if key not in self.plans:
            self.plans[key] = self._choose(kind)
            self._watchers[key] = ref(kind, lambda _: self.plans.pop(key, None))
        if kind is FunctionType and "_clear_cache" in memory.function_attributes(value):  # type: ignore[arg-type]
            return caches.Dispatcher, caches.Dispatch
        return self.plans[key]

    def _choose(self, kind: type) -> Plan:
        if kind is FunctionType:
            return FUNCTION
        if issubclass(kind, (type, ModuleType)):
            return CLASS if issubclass(kind, type) else MODULE
        if self._places.origin(class_module(kind)) is Origin.TOOL:
            return ()
        names = [f"{class_module(base)}.{class_name(base)}" for base in lineage(kind)]
        if names[0] in _BY_TYPE:
            return _BY_TYPE[names[0]]
        for name in names:
            if name in _BY_BASE:
                return _BY_BASE[name]
        plan = [part for bases, part in _CONTAINERS if issubclass(kind, bases)]
        has_dictionary = any("__dict__" in class_namespace(base) for base in lineage(kind))
        if has_dictionary or slots_of(kind):
            plan.append(attributes.InstanceAttributes)
        return tuple(plan)
