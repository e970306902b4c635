"""The attributes of modules, classes, instances and functions."""

from __future__ import annotations

import types
from _thread import _local
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from isolation_suite.model.state import Harm, Store
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.part import Entries, Guard, Part, guard_of
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    MODULES,
    can_be_patched,
    class_module,
    class_name,
    class_namespace,
    copy_of,
    is_a,
    lineage,
    loaded,
    module_namespace,
    own_attributes,
    real_key,
    slot_values,
    slots_of,
)

__builtins__ = BUILTINS

_NEAR = 4
_LAZY_IMPORT = getattr(types, "LazyImportType", None)
_DESCRIBING = {"__get__", "__set__", "__call__"}
_BOOKKEEPING = frozenset(
    """__warningregistry__ __builtins__ __spec__ __loader__ __cached__ __annotations__ __slotnames__
    __abstractmethods__ _abc_impl __dataclass_fields__ __dataclass_params__ __orig_bases__
    __parameters__ __type_params__ __signature__ __static_attributes__ __firstlineno__ __weakref__
    __dict__ __annotations_cache__ pytestmark _pytestfixturefunction __pytest_wrapped__ @py_builtins
    @pytest_ar _class_cleanups _classSetupFailed tearDown_exceptions _hypothesis_internal_settings
    _hypothesis_internal_use_generated_seed __all__ _pending_removals _iterating""".split()  # noqa: SIM905
)
"""What the interpreter, pytest and unittest keep on the user's objects."""
_LIBRARY_BOOKKEEPING = {
    "_patch_dict": ("_original", "in_dict"),
    "SimpleTestCase": ("client", "async_client", "atomics", "cls_atomics", "databases"),
    "BaseDatabaseWrapper": ("savepoint_state", "queries_log", "close_at"),
    "URLResolver": (
        "_app_dict",
        "_callback_strs",
        "_local",
        "_namespace_dict",
        "_populated",
        "_reverse_dict",
    ),
    "Signal": ("_dead_receivers",),
    "AST": ("lineno", "col_offset", "end_lineno", "end_col_offset"),
}
"""By base class, what Django and `unittest.mock` set anew for each test or keep for themselves,
the index of a project's URL patterns, and the source positions that Werkzeug rewrites in its
templates for each URL rule."""
_LIBRARIES = frozenset({"django", "unittest", "mock", "ast"})
_LIBRARY_NAMES = frozenset[str]().union(*_LIBRARY_BOOKKEEPING.values())


class Attributes(Part):
    store = Store.ATTRIBUTE
    is_named = True
    has_entries_as_children = True
    hidden = _BOOKKEEPING

    def namespace(self) -> dict[str, Any]:
        raise NotImplementedError

    def read(self) -> Entries:
        return copy_of(self.namespace())

    def guard(self) -> Guard | None:
        return guard_of(self.namespace())

    def children(self) -> Iterable[tuple[Any, Any]]:
        hidden = self._hidden()
        return [item for item in self.saved.items() if item[0] not in hidden]

    def select_children(self, keys: Sequence[Any]) -> Entries:
        hidden = self._hidden(*keys)
        return super().select_children([key for key in keys if key not in hidden])

    def _hidden(self, *keys: Any) -> frozenset[str]:
        if _LIBRARY_NAMES.isdisjoint(keys or self.saved):
            return self.hidden
        kind = self.target if is_a(self.target, type) else type(self.target)
        bases = (
            base for base in lineage(kind) if class_module(base).partition(".")[0] in _LIBRARIES
        )
        return self.hidden.union(*(_LIBRARY_BOOKKEEPING.get(class_name(b), ()) for b in bases))

    def name(self, path: str, key: Any) -> str:
        return f"{path}.{key}" if type(key) is str else f"vars({path})[...]"

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        return key not in self._hidden(key)

    def write(self, key: Any, before: Any, after: Any) -> None:
        if before is GONE:
            self.namespace().pop(real_key(key), None)
        else:
            self.namespace()[real_key(key)] = before


class Globals(Attributes):
    def __init__(self, target: ModuleType) -> None:
        super().__init__(target)
        self.submodules: set[str] = set()
        """The names that imports have bound since it was first seen."""

    def namespace(self) -> dict[str, Any]:
        return module_namespace(self.target)

    def read(self) -> Entries:
        return self.namespace().copy()

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        # Importing a submodule binds it in its package, which is told as a change to sys.modules.
        module = after if before is GONE else before if after is GONE else None
        if is_a(module, ModuleType):
            name = module_namespace(module).get("__name__")
            if type(name) is str and name == f"{self.saved.get('__name__')}.{key}":
                self.submodules.add(key)
                return False
        return key not in self.hidden

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        lazy = (before is GONE and "__getattr__" in self.saved) or _resolves(before, after)
        return Harm.LOW if lazy else super().harm(key, before, after)


def _resolves(before: Any, after: Any) -> bool:
    """A `lazy import` gave way to what it names, and not to a stand-in for that."""
    if type(before) is not _LAZY_IMPORT:
        return False
    name = repr(before).split("'")[1]
    parent, _, last = name.rpartition(".")
    named = MODULES.get(name), MODULES.get(name.partition(".")[0]), loaded(parent).get(last)
    return after is not None and any(after is each for each in named)


class ToolGlobals(Globals):
    """A module of pytest's or a plugin's, where only a patch can be a test's doing."""

    has_entries_as_children = False

    def children(self) -> Iterable[tuple[Any, Any]]:
        return ()

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        # The end of a patch counts too, or it could not cancel the start.
        code = FunctionType, BuiltinFunctionType, type
        ends = is_a(after, code) and before is not None and before is not GONE
        return ends or (is_a(before, code) and after is not None)


class ClassAttributes(Attributes):
    def namespace(self) -> dict[str, Any]:
        return class_namespace(self.target)

    def read(self) -> Entries:
        return self.namespace().copy()

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        if key == "__init__" and before is GONE and self._is_protocols_constructor(after):
            return False
        return super().reports(key, before, after)

    def _is_protocols_constructor(self, value: Any) -> bool:
        """`typing.Protocol` copies the inherited `__init__` to a subclass at its first instance."""
        inherited = [class_namespace(base).get("__init__") for base in lineage(self.target)[1:]]
        placeholder = loaded("typing").get("_no_init_or_replace_init", GONE)
        has_placeholder = any(each is placeholder for each in inherited)
        return has_placeholder and any(each is value for each in inherited)

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        shadows = any(key in class_namespace(base) for base in lineage(self.target)[1:])
        return Harm.HIGH if shadows else super().harm(key, before, after)

    def write(self, key: Any, before: Any, after: Any) -> None:
        # Writing to the dictionary alone would leave the method cache stale.
        if before is not GONE:
            type.__setattr__(self.target, key, before)
        elif key in self.namespace():
            type.__delattr__(self.target, key)


class InstanceAttributes(Attributes):
    """The instance dictionary, the slots and the class of an object."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._slots = slots_of(type(target))
        self._guarded: dict[str, Any] = {}

    def namespace(self) -> dict[str, Any]:
        found = own_attributes(self.target)
        return {} if found is None else found

    def read(self) -> Entries:
        entries = copy_of(self.namespace())
        if self._slots:
            entries |= slot_values(self.target, self._slots)
        entries["__class__"] = type(self.target)
        return entries

    def guard(self) -> Guard | None:
        self._guarded = namespace = self.namespace()
        views, containers = guard_of(namespace)
        if views and not memory.INSTANCES_HAVE_VERSIONS:
            return [], [namespace, self.target]
        # Only the project's objects are worth checking for a new `__dict__` or `__class__`.
        remote = self.vertex.reach < _NEAR or is_a(self.target, (dict, list, set, tuple))
        if self._slots or not remote:
            containers.append(self.target)
        return views, containers

    def weight(self) -> int:
        return 2

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        if key == "_wrapped" and type(before) is object and before is not GONE:
            return Harm.LOW  # A lazy proxy is filled.
        # A lazy proxy and a cached property keep what they worked out in the instance.
        came_or_went = before is GONE or after is GONE
        if came_or_went and ("_wrapped" in self.saved or self.is_worked_out(key)):
            return Harm.LOW
        return super().harm(key, before, after)

    def fills_itself(self, before: Any, after: Any) -> bool:
        """The attribute came or went, and its class has a `__getattr__` that keeps its answers."""
        hooks = (class_namespace(base).get("__getattr__") for base in lineage(type(self.target)))
        return (before is GONE or after is GONE) and any(
            type(hook) is FunctionType and "setattr" in hook.__code__.co_names for hook in hooks
        )

    def is_worked_out(self, key: Any) -> bool:
        """Its class has a cached property of that name, or a descriptor that acts like one."""
        kinds = (type(class_namespace(base).get(key)) for base in lineage(type(self.target)))
        return any(
            class_name(kind) == "cached_property"
            or (can_be_patched(kind) and {"__get__"} == _DESCRIBING & class_namespace(kind).keys())
            for kind in kinds
        )

    def write(self, key: Any, before: Any, after: Any) -> None:
        if key == "__class__":
            vars(object)[key].__set__(self.target, before)
        elif key not in self._slots:
            super().write(key, before, after)
        elif before is GONE:
            with suppress(AttributeError):  # It is unset already.
                self._slots[key].__delete__(self.target)
        else:
            self._slots[key].__set__(self.target, before)


class MockAttributes(InstanceAttributes):
    """A mock's calls and settings, under the names by which tests read them."""

    is_named = has_entries_as_children = False

    def children(self) -> Iterable[tuple[Any, Any]]:
        return [item for item in super().children() if item[0] not in _MOCK_LINKS]

    def name(self, path: str, key: Any) -> str:
        public = type(key) is str and key != "_mock_children"
        return super().name(path, key.removeprefix("_mock_") if public else key)


_MOCK_LINKS = ("_mock_parent", "_mock_new_parent", "_mock_call_args", "_spec_class", "__class__")


class ThreadLocal(Attributes):
    """What a `threading.local` holds for the thread that runs the tests."""

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._namespace: dict[str, Any] = _local.__getattribute__(target, "__dict__")

    def namespace(self) -> dict[str, Any]:
        return self._namespace


class FunctionAttributes(Attributes):
    """Attributes, code, default arguments and the variables of a closure."""

    is_named = False
    _FIELDS = ("__code__", "__defaults__", "__kwdefaults__")

    def __init__(self, target: FunctionType) -> None:
        super().__init__(target)
        cells = target.__closure__
        names = target.__code__.co_freevars if cells else ()
        self._cells = {
            f"__closure__[{name!r}]": cell
            for name, cell in zip(names, cells or (), strict=True)
            if name != "__class__"
        }
        self._guarded: dict[str, Any] = {}

    def namespace(self) -> dict[str, Any]:
        return memory.function_attributes(self.target)

    def read(self) -> Entries:
        function = self.target
        entries = self.namespace().copy()
        entries["__code__"] = function.__code__
        entries["__defaults__"] = function.__defaults__
        entries["__kwdefaults__"] = function.__kwdefaults__
        for name, cell in self._cells.items():
            with suppress(ValueError):
                entries[name] = cell.cell_contents
        return entries

    def guard(self) -> Guard:
        self._guarded = namespace = self.namespace()
        views, containers = guard_of(namespace) if namespace else ([], [])
        return [*views, memory.function_fields(self.target)], [*containers, *self._cells.values()]

    def write(self, key: Any, before: Any, after: Any) -> None:
        if key in self._FIELDS:
            setattr(self.target, key, before)
        elif key not in self._cells:
            super().write(key, before, after)
        elif before is GONE:
            del self._cells[key].cell_contents
        else:
            self._cells[key].cell_contents = before
