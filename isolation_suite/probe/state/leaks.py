"""Turns a change of state into a leak: its name, its text, its harm and who can read it."""

from __future__ import annotations

import re
from binascii import crc32
from collections.abc import Container
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType

from isolation_suite.model.request import Method
from isolation_suite.model.secrets import (
    compute_long_mask,
    is_secret_name,
    mask,
    mask_value,
    mask_variables,
    strip_mask_digests,
)
from isolation_suite.model.shape import is_test
from isolation_suite.model.state import (
    ABSENT,
    ANEW,
    ContainerKey,
    Harm,
    Leak,
    Store,
    strip_addresses,
)
from isolation_suite.probe.state.contents import contents
from isolation_suite.probe.state.graph import Graph
from isolation_suite.probe.state.kinds.attributes import (
    ClassAttributes,
    Globals,
    InstanceAttributes,
)
from isolation_suite.probe.state.kinds.caches import Cache
from isolation_suite.probe.state.kinds.containers import Collection, Mapping, WeakKeys
from isolation_suite.probe.state.kinds.modules import Modules
from isolation_suite.probe.state.kinds.process import Environment
from isolation_suite.probe.state.part import Part, StateChange
from isolation_suite.probe.state.places import Origin
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    MODULES,
    as_key,
    class_module,
    class_name,
    identity,
    is_a,
    is_atom,
)
from isolation_suite.probe.state.text import describe, shorten
from isolation_suite.probe.state.vertex import PROCESS

__builtins__ = BUILTINS

_CACHE = re.compile(r"(?i)(?<![a-z])(?:cache[sd]?|memo(?:ized?)?|interned)(?![a-z])(?!_info)")
_COUNTER = re.compile(r"(?i)(?:count|counter|ids?|seq|sequence|serial|index|calls)\W*$")
_OF_A_DECORATOR = re.compile(r"\.test\w*\.__closure__\['self'\]\.\w+$")
_WORD = re.compile(r"[^\W\d]\w*")
_SCALAR_TYPES = (type, FunctionType, BuiltinFunctionType, Enum, PurePath)
_SCALAR_STORES = (Store.VARIABLE, Store.SETTING, Store.ZONE, Store.ATTRIBUTE)
_HOLDERS = (Mapping, Collection, WeakKeys)
_MACHINERY = re.compile(
    r"sqlalchemy\.(?:pool|dialects|util\.queue|sql\.compiler|orm\.(?:mapper|properties"
    r"|relationships|attributes|strategies|decl_api|instrumentation))|psycopg\._preparing"
    r"|sqlalchemy\.event\.attr:_exec_|psycopg:_begin_statement"
    r"|(?:redis|valkey)\.(?:_parsers|(?:asyncio\.)?connection:(?:_(?!\w*kwargs)|pid$))"
)
"""By module and attribute: pools, dialects and mappers, which set themselves up on first use."""


class Leaks:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._places = graph.places
        self._shown: dict[tuple[str, str], str] = {}
        self._public_texts: dict[str, str] = {}
        self.overwritten: set[str] = set()
        """The holders that this run has shown to belong among `PutBack.caches`."""

    def name(self, path: str) -> str:
        return self._masked("", path)

    def get_container(self, change: StateChange) -> ContainerKey:
        return type(change.part).__name__, self.name(change.holder)

    def is_warm_up(self, change: StateChange, caches: Container[str]) -> bool:
        if (verdict := change.part.is_warm_up(change)) is not None:
            return verdict
        if change.by_import or change.part.random:
            return True
        if change.drops_closed_handle and not self._is_own(change):
            return True  # The library opens another when it needs one.
        if self._harm(change) is not Harm.LOW:
            return False
        if type(change.part) is WeakKeys and not self._is_shared(change.key.key()):
            return True  # No other test has the key with which to look the entry up.
        if _is_of_the_process(change):
            return type(change.part) is not Modules or not self._is_own(change)
        holder = self.name(change.holder)
        return not (self._is_own(change) or holder in caches or holder in self.overwritten)

    def leak(self, change: StateChange, owner: str, fixture: str | None, method: Method) -> Leak:
        part = change.part
        warm_up = self.is_warm_up(change, method.put_back.caches if method.put_back else ())
        # In a run of many tests, only the names of their many warm-ups are of use.
        is_routine = warm_up and (method.reads or method.expected is not None) and is_test(owner)
        before, after = ("", "") if is_routine else self._texts(change)
        after = _told_apart(change, before, after)
        # A fixture that sets a library up leaves thousands of warm-ups, and no report shows those.
        has_contents = method.contents and not (warm_up and fixture)
        # Two orders of imports are compared by these digests, also for a library's state.
        is_by_import = method.watch_imports and not is_test(owner) and self._harm(change) > Harm.LOW
        parts = {}
        if has_contents or ((method.reads or is_by_import) and not warm_up):
            is_deep = method.contents or is_by_import or self._is_own(change)
            parts = self._parts(change, owner, is_deep)
        words, key = (
            self._words(change) if not warm_up or (method.reads and _fills(change)) else ((), "")
        )
        shown = (pair for pairs in parts.values() for pair in pairs if method.contents)
        return Leak(
            owner=owner,
            name=self.name(change.name),
            before=before,
            after=after,
            harm=self._harm(change),
            holder=self.name(change.holder),
            on_disk=part.on_disk,
            random=part.random,
            fixture=fixture,
            restorable=change.can_restore(),
            own=self._is_own(change),
            warm_up=warm_up,
            overwrites=_overwrites(change),
            grows=self._grows(change),
            local=self._graph.zones.is_local(part.vertex),
            words=words,
            key=key,
            digests=tuple((self.name(name), self._digest(name, parts[name])) for name in parts),
            contents=tuple((self.name(name), self._masked(name, text)) for name, text in shown),
            differing=self._differing(change) if has_contents else (),
            store=part.store_of(change.before),
            module="" if is_routine else _module_of(change.name),
            is_pinnable=warm_up or change.can_pin(),
            is_scalar=_is_scalar(change),
            left_by_fixture=change.left_by_fixture,
            adapter=type(part).__name__,
        )

    def _is_shared(self, value: object) -> bool:
        return is_a(value, _SCALAR_TYPES) or identity(value) in self._graph.vertices

    def _differing(self, change: StateChange) -> tuple[tuple[str, str, str], ...]:
        try:
            contrasts = change.part.differing(change.key, change.before, change.after)
        except Exception:
            return ()
        found = []
        for way, *texts in contrasts:
            before, after = (self._value(change, way, text) for text in texts)
            found.append((self.name(change.name + way), before, _told_apart(change, before, after)))
        return tuple(found)

    def _texts(self, change: StateChange) -> tuple[str, str]:
        part = change.part
        try:
            texts = part.contrast(change.key, change.before, change.after)
        except Exception:
            return f"<{class_name(type(change.before))}>", f"<{class_name(type(change.after))}>"
        return self._value(change, "", texts[0]), self._value(change, "", texts[1])

    def _value(self, change: StateChange, way: str, text: str) -> str:
        # These show no contents, whatever the file or the module is called.
        if change.part.on_disk or type(change.part) is Modules:
            return self._masked("", text)
        return self._masked(change.name + way * (not is_secret_name(change.name)), text)

    def _masked(self, name: str, text: str) -> str:
        if (name, text) not in self._shown:  # Masking is slow, and tests repeat each other.
            whole = self._places.canonical(text)
            self._shown[name, text] = shorten(mask_value(name, whole) if name else mask(whole))
        return self._shown[name, text]

    def _parts(
        self, change: StateChange, owner: str, deep: bool
    ) -> dict[str, list[tuple[str, str]]]:
        """A value that cannot be read whole is taken to differ from every other test's.

        The objects of libraries fill their own caches as they are used, so they are not read deep.
        """
        part, unique = change.part, [("", owner)]
        try:
            if part.by_value:
                return {change.name: [(change.name, part.show(change.key, change.after))]}
            filled = part.filled(change)
            if isinstance(part, Collection) and self._grows(change):
                filled = part.members(change) or filled
            if not deep and self._harm(change) < Harm.HIGH:
                return {name: [(name, describe(value, 1))] for name, value in filled}
            found = {name: contents(self._graph, name, value) for name, value in filled}
        except Exception:
            return {change.name: unique}
        return {name: pairs if whole else pairs + unique for name, (pairs, whole) in found.items()}

    def _grows(self, change: StateChange) -> bool:
        """A cache's list, such as the order of use of its keys, counts as a set."""
        part = change.part
        if type(part) is Collection and (part.base is set or self._harm(change) is Harm.LOW):
            return set(map(as_key, change.before)) <= set(map(as_key, change.after))
        return type(part) is Cache and not _overwrites(change)

    def _digest(self, name: str, pairs: list[tuple[str, str]]) -> str:
        """The result does not depend on `name`, since one location can have several."""
        if len(pairs) == 1 and pairs[0][1] == ABSENT:
            return ABSENT
        # The history stores digests, so a secret counts only in a mask, whose salt is not stored.
        public_pairs = [(path, self._strip_secrets(path, value)) for path, value in pairs]
        text = self._serialize(name, pairs)
        secret_digest = ""
        if public_pairs != pairs or mask_variables(text) != text:
            secret_digest = compute_long_mask(text)
            text = strip_mask_digests(mask(self._serialize(name, public_pairs)))
        return f"{crc32(text.encode()):x}.{len(text):x}{secret_digest}"

    def _strip_secrets(self, name: str, text: str) -> str:
        if is_secret_name(name):
            return strip_mask_digests(mask_value(name, text))
        if text not in self._public_texts:
            self._public_texts[text] = strip_mask_digests(mask(text))
        return self._public_texts[text]

    def _serialize(self, name: str, pairs: list[tuple[str, str]]) -> str:
        """A counter inside the value is left out: a Django field has one, which any order moves."""
        relative_pairs = []
        for path, value in pairs:
            if not (path.endswith("_counter") and path != name and value.lstrip("-").isdecimal()):
                relative_pairs.append((path.removeprefix(name), value))
        return strip_addresses(self._places.canonical(ascii(sorted(relative_pairs))))

    def _words(self, change: StateChange) -> tuple[tuple[str, ...], str]:
        part = change.part
        if words := part.words(change):
            return words, ""
        key = part.word(change.key)
        if part.on_disk or (type(part) is Modules and self._is_own(change)):
            return (key,), key
        if _is_of_the_process(change):
            return (), key if isinstance(part, Environment) else ""
        if part.by_value or (not key.isalnum() and not key.isidentifier()) or key.startswith("__"):
            key = ""
        package = change.name.partition(".")[0]
        if package in MODULES and self._places.origin(package) is Origin.STANDARD:
            return (), key  # The interpreter and C code read these without naming them.
        if isinstance(part, Globals):
            return (key,) * bool(key), key
        if not part.vertex.alive:  # What held it was changed too, and has its own readers.
            return tuple(_WORD.findall(change.holder)[-1:]), key
        holders = part.vertex.words(self._is_inner)
        if type(part) is ClassAttributes and self._is_own(change):
            holders = holders or {class_name(part.target).rpartition(".")[2]}
        if not (holders and key and part.is_named):
            return tuple(sorted(holders)), key
        if key.startswith("_") or self._harm(change) is Harm.LOW:
            # What compares or prints its holder passes over this.
            return (key,), key
        return tuple(sorted({*holders, key})), key

    def _is_inner(self, part: Part, key: str) -> bool:
        """A private attribute that every instance of a library's class has, as `Local._storage`."""
        if type(part) is not InstanceAttributes or not key.startswith("_"):
            return False
        return self._places.origin(class_module(type(part.target))) is Origin.LIBRARY

    def _is_own(self, change: StateChange) -> bool:
        if change.is_own is None:
            change.is_own = self._compute_is_own(change)
        return change.is_own

    def _compute_is_own(self, change: StateChange) -> bool:
        if type(change.part) is Modules:
            stub = self._harm(change) is Harm.HIGH
            return stub or self._places.origin(change.key) is Origin.PROJECT
        module = _module_of(change.name)
        library = module and self._places.origin(module) is not Origin.PROJECT
        return _is_of_the_process(change) or not (library or self._is_memo(change))

    def _is_memo(self, change: StateChange) -> bool:
        """What a library's object works out and keeps for itself, whoever holds that object."""
        of_a_decorator = _OF_A_DECORATOR.search(change.name)
        if of_a_decorator and not change.part.vertex.alive:
            return True
        part, key = change.part, change.key
        if type(part) in _HOLDERS and len(part.vertex.edges) == 1:
            ((part, key),) = part.vertex.edges
        if type(part) is not InstanceAttributes or type(key) is not str:
            return False
        if self._places.origin(class_module(type(part.target))) is not Origin.LIBRARY:
            return False
        if class_name(type(change.after)) == "_EmptyListener" and change.before is GONE:
            return True  # SQLAlchemy has looked for listeners, and found none.
        if of_a_decorator or _MACHINERY.match(f"{class_module(type(part.target))}:{key}"):
            return True
        private = key.startswith("_") and _CACHE.search(key)
        if not (private or (part is change.part and part.is_worked_out(key))):
            return False
        # The project's own cache is state, whichever library provides it.
        holder = f"{change.name.rpartition(key)[0]} {class_name(type(part.target))}"
        return "cache" not in holder.lower().replace("cached_", "")

    def _harm(self, change: StateChange) -> Harm:
        if change.harm is None:
            change.harm = self._compute_harm(change)
        return change.harm

    def _compute_harm(self, change: StateChange) -> Harm:
        part = change.part
        harm = part.harm(change.key, change.before, change.after)
        if change.by_import:
            return Harm.LOW
        if _is_of_the_process(change):
            return harm
        counted = type(change.before) is type(change.after) is int and _COUNTER.search(change.name)
        is_cache = _is_name_of_a_cache(change.name)
        warmed = is_cache and (harm is Harm.MEDIUM or type(part) in _HOLDERS)
        added = harm is Harm.MEDIUM or (change.before is GONE and is_cache)
        internal = added and "._" in change.name and not self._is_own(change)
        # Were these taken for a library's warm-up, a test that sets one on purpose would be missed.
        kept = self._is_memo(change) or (_is_filled_on_use(change) and self._is_own(change))
        return Harm.LOW if counted or warmed or internal or kept else harm


@lru_cache(maxsize=8192)
def _is_name_of_a_cache(name: str) -> bool:
    return _CACHE.search(name) is not None


def _is_scalar(change: StateChange) -> bool:
    if _is_of_the_process(change) and not change.part.on_disk:
        return change.part.store_of(change.before) in _SCALAR_STORES
    value = change.after
    is_simple = value is GONE or is_atom(value) or is_a(value, _SCALAR_TYPES)
    return is_simple and not change.part.by_value


def _told_apart(change: StateChange, before: str, after: str) -> str:
    if before != after:
        return after
    if change.part.by_value:
        return f"{after} (changed)"
    is_code = after.startswith(("<class ", "<function ", "<module "))
    return f"{after} {ANEW}" if is_code else f"{after} (replaced by a new object)"


def _is_filled_on_use(change: StateChange) -> bool:
    part, after = change.part, change.after
    if change.before is GONE and any(type(after) is k for k in (list, dict, set)) and not after:
        return True
    return type(part) is InstanceAttributes and part.fills_itself(change.before, after)


def _fills(change: StateChange) -> bool:
    return type(change.part) in (Cache, *_HOLDERS) and not change.by_import


def _overwrites(change: StateChange) -> bool:
    part = change.part
    if type(part) is Cache:
        return part.was_cleared(change.before, change.after)
    if type(part) not in _HOLDERS:
        return False
    is_replaced = part.harm(change.key, change.before, change.after) is Harm.HIGH
    # A cache that is keyed by `id()` replaces the entry of a dead object with the same address.
    return is_replaced and strip_addresses(change.name) == change.name


def _is_of_the_process(change: StateChange) -> bool:
    root = change.part.vertex.root
    return root is not None and root.tier == PROCESS


def _module_of(name: str) -> str:
    """The innermost module that the name starts with: a namespace package has no origin."""
    module = ""
    for word in name.split("."):
        if (inner := f"{module}.{word}" if module else word) not in MODULES:
            break
        module = inner
    return module
