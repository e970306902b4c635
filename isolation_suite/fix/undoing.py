"""The code that puts leaked state back, for each store."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from isolation_suite.fix.source import Unpatchable
from isolation_suite.model.state import ABSENT, Leak, Store
from isolation_suite.plugin.chroma.internals import SHARED_CLASS, SHARED_MODULE
from isolation_suite.search.investigate.libraries import reset_of

_SAVED = "__saved__"
_MOST_SINGLY = 3
_FIXTURE = re.compile(r"fixture\('(\w+)'\)")
_SETTERS = {
    "os.getcwd()": ("{os}.getcwd()", "{os}.chdir(%s)"),
    "os.umask()": (f"{{os}}.umask(0)\n{{os}}.umask({_SAVED})", "{os}.umask(%s)"),
    "locale.setlocale(LC_ALL)": (
        "{locale}.setlocale({locale}.LC_ALL)",
        "{locale}.setlocale({locale}.LC_ALL, %s)",
    ),
    "csv.field_size_limit()": ("{csv}.field_size_limit()", "{csv}.field_size_limit(%s)"),
    "gc.isenabled()": ("{gc}.isenabled()", "({gc}.enable if %s else {gc}.disable)()"),
    "gc.get_threshold()": ("{gc}.get_threshold()", "{gc}.set_threshold(*%s)"),
    "numpy.geterr()": ("{numpy}.geterr()", "{numpy}.seterr(**%s)"),
    "numpy.get_printoptions()": ("{numpy}.get_printoptions()", "{numpy}.set_printoptions(**%s)"),
}
"""Where the setter is not the getter with `set` for `get`."""


@dataclass(frozen=True)
class Undoing:
    """Its code is in the form that `Patch.code` takes."""

    name: str
    setup: tuple[str, ...] = ()
    teardown: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    fixtures: tuple[str, ...] = ()


def undoing(leaks: Sequence[Leak], *, at_top_level: bool = False) -> Undoing:
    def place(leak: Leak) -> tuple[str, str, str]:
        reset = reset_of(leak.name)
        return (reset, "", "") if reset else ("", leak.store, leak.holder)

    parts = []
    for (reset, _, _), group in groupby(sorted(leaks, key=place), place):
        alike = list(group)
        if reset:
            parts.append(Undoing(_reset_name(reset), teardown=(reset,)))
        elif alike[0].store in _BY_STORE:
            parts += _BY_STORE[alike[0].store](alike)
        else:
            raise Unpatchable
    if not parts:
        raise Unpatchable
    saving = [part for part in parts if any(_SAVED in line for line in part.setup)]
    setup, teardown = list[str](), list[str]()
    for part in parts:
        variable = "saved" if len(saving) == 1 and not at_top_level else f"saved_{part.name}"
        setup += (line.replace(_SAVED, variable) for line in part.setup)
        teardown += (line.replace(_SAVED, variable) for line in part.teardown)
    return Undoing(
        f"{'restore' if setup or parts[0].contexts else 'reset'}_{parts[0].name}",
        tuple(setup),
        tuple(dict.fromkeys(teardown)),
        tuple(dict.fromkeys(context for part in parts for context in part.contexts)),
        tuple(dict.fromkeys(filter(None, map(fixture_of, leaks)))),
    )


def fixture_of(leak: Leak) -> str:
    """The wider fixture whose value holds the state, if any."""
    found = _FIXTURE.match(leak.name)
    return found[1] if found else ""


def snake(text: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z][a-z0-9]*", text)
    return "_".join(words).lower() or "state"


def _last_word(name: str) -> str:
    return snake(re.findall(r"[A-Za-z]\w*", f"state {name}")[-1])


def _reset_name(reset: str) -> str:
    return _last_word(re.findall(r"\{[\w.:]+\}", reset)[0])


def _expression(leak: Leak, name: str) -> str:
    try:
        ast.parse(name, mode="eval")
    except SyntaxError:
        raise Unpatchable from None
    if fixture_of(leak):
        return _FIXTURE.sub(r"\1", name, count=1)
    module = leak.module or name.partition(".")[0]
    if not name.startswith(module):
        module = name  # The leak is a submodule's name in its package.
    found = re.fullmatch(r"(?:\.(\w+))?(.*)", name[len(module) :])
    assert found
    if found[1] and found[2].startswith("(") and "." not in module:
        return f"{{{module}}}.{found[1]}{found[2]}"
    return f"{{{module}:{found[1]}}}{found[2]}" if found[1] else f"{{{module}}}{found[2]}"


def _saving(name: str, getter: str, *teardown: str) -> Undoing:
    return Undoing(name, (f"{_SAVED} = {getter}",), teardown)


def _attributes(leaks: list[Leak]) -> list[Undoing]:
    first = leaks[0]
    holder, word = _expression(first, first.holder), _last_word(first.holder)
    if first.holder.startswith("logging."):
        word = "logger"
    is_module = first.holder == first.module
    if is_module and len(leaks) > _MOST_SINGLY:
        return [_saving(word, f"vars({holder}).copy()", f"vars({holder}).update({_SAVED})")]
    found, added = [], []
    for leak in leaks:
        key = leak.name[len(leak.holder) + 1 :]
        if not key.isidentifier():
            raise Unpatchable
        if leak.before == ABSENT:
            added.append(key)
            continue
        # Reading it as an attribute could bind a method, or run a descriptor.
        raw = not is_module and (leak.after == ABSENT or leak.before.startswith("<function"))
        getter = f"vars({holder})[{key!r}]" if raw else f"{holder}.{key}"
        name = word if (key.startswith("_") and not is_module) or word == "logger" else snake(key)
        found.append(
            _saving(snake(key) if len(leaks) > 1 else name, getter, f"{holder}.{key} = {_SAVED}")
        )
    if len(added) == 1:
        removal = f"if {added[0]!r} in vars({holder}):\n    del {holder}.{added[0]}"
    else:
        removal = f"for name in {tuple(added)}:\n    if name in vars({holder}):\n"
        removal += f"        delattr({holder}, name)"
    return [Undoing(word, teardown=(removal,))] * bool(added) + found


def _items(leaks: list[Leak]) -> list[Undoing]:
    first = leaks[0]
    holder = "{os}.environ" if first.store is Store.VARIABLE else _expression(first, first.holder)
    word = _last_word(fixture_of(first) or re.sub(r"\[.*", "", first.holder))
    return [Undoing(word, contexts=(f"{{unittest:mock}}.patch.dict({holder})",))]


def _collection(leak: Leak) -> Undoing:
    whole, word = _expression(leak, leak.name), _last_word(leak.name)
    if leak.store is Store.LIST:
        return _saving(word, f"list({whole})", f"{whole}[:] = {_SAVED}")
    refill = "update" if leak.store is Store.SET else "extend"
    return _saving(word, f"list({whole})", f"{whole}.clear()", f"{whole}.{refill}({_SAVED})")


def _cache(leak: Leak) -> Undoing:
    clear = f"{_expression(leak, leak.holder)}.cache_clear()"
    return Undoing(_last_word(leak.holder), teardown=(clear,))


def _context(leak: Leak) -> Undoing:
    variable, default = _expression(leak, leak.holder), "None" * (leak.before == ABSENT)
    getter = f"{variable}.set({variable}.get({default}))"
    word = _last_word(leak.holder)
    return Undoing(word, (f"{word}_token = {getter}",), (f"{variable}.reset({word}_token)",))


def _module(leak: Leak) -> Undoing:
    key = leak.name.removeprefix("sys.modules[").removesuffix("]")
    if leak.before == ABSENT:
        return Undoing("modules", teardown=(f"{{sys}}.modules.pop({key}, None)",))
    entry = f"{{sys}}.modules[{key}]"
    return _saving(_last_word(key), entry, f"{entry} = {_SAVED}")


def _setting(leak: Leak) -> Undoing:
    """Also a generator's position, which has a getter and a setter too."""
    word = re.sub(r"^get_?", "", re.findall(r"(\w+)\(|$", leak.name)[0] or "state")
    if leak.name in _SETTERS:
        getter, setter = _SETTERS[leak.name]
    elif signal := re.fullmatch(r"signal\.getsignal\((\w+)\)", leak.name):
        number = f"{{signal}}.{signal[1]}"
        getter, setter = f"{{signal}}.getsignal({number})", f"{{signal}}.signal({number}, %s)"
    else:
        getter = _expression(leak, leak.name)
        setter = re.sub(r"\bget(\w*\}?)\(\)$", r"set\1(%s)", getter)
    if "%s" not in setter:
        raise Unpatchable
    name = "random_state" if leak.random else snake(word)
    return _saving(name, getter, setter.replace("%s", _SAVED))


def _zone(leak: Leak) -> Undoing:
    return Undoing("time_zone", teardown=("{time}.tzset()",))


def _collection_in_memory(leak: Leak) -> Undoing:
    """A patch must never delete from a store that outlives the process."""
    found = re.fullmatch(r"chromadb\.EphemeralClient\(\)\.get_collection\((.*)\)", leak.name)
    if not found or leak.before != ABSENT:
        raise Unpatchable
    drop = f"{{{SHARED_MODULE}:{SHARED_CLASS}}}.clear_system_cache()"
    return Undoing("chroma", teardown=(drop,))


def _files(leaks: list[Leak]) -> list[Undoing]:
    """What is there as the test starts may be the user's, so the code never deletes that."""
    found = []
    for leak in leaks:
        # A database may be open, and another program may be writing to a canonical file.
        if not leak.restorable or "table " in leak.before + leak.after:
            raise Unpatchable
        path, word = _path(leak.name), snake(PurePosixPath(leak.name).name)[:30]
        variable = "path" if len(leaks) == 1 else word
        if "folder" not in (leak.before, leak.after):
            setup = f"{_SAVED} = {variable}.read_bytes() if {variable}.exists() else None"
            teardown = (
                f"if {_SAVED} is None:\n    {variable}.unlink(missing_ok=True)\n"
                f"else:\n    {variable}.write_bytes({_SAVED})"
            )
        elif leak.before == ABSENT:
            setup = f"existed = {variable}.exists()"
            teardown = f"if not existed:\n    {{shutil}}.rmtree({variable}, ignore_errors=True)"
        else:
            raise Unpatchable
        found.append(Undoing(word, (f"{variable} = {path}", setup), (teardown,)))
    if len(found) > 1 and any("folder" in (leak.before, leak.after) for leak in leaks):
        raise Unpatchable
    return found


def _path(name: str) -> str:
    if "*" in name or name.startswith("/"):
        raise Unpatchable
    start, _, rest = name.partition("/")
    if start == "~":
        return f"{{pathlib:Path}}.home() / {rest!r}"
    if start == "<tmp>":
        return f"{{pathlib:Path}}({{tempfile}}.gettempdir()) / {rest!r}"
    return f"{{pathlib:Path}}({name!r}).absolute()"


def _singly(undo: Callable[[Leak], Undoing]) -> Callable[[list[Leak]], list[Undoing]]:
    return lambda leaks: list(map(undo, leaks))


_BY_STORE: dict[Store, Callable[[list[Leak]], list[Undoing]]] = {
    Store.ATTRIBUTE: _attributes,
    Store.FILE: _files,
    **dict.fromkeys((Store.ITEM, Store.VARIABLE), _items),
    **dict.fromkeys((Store.LIST, Store.DEQUE, Store.SET), _singly(_collection)),
    **dict.fromkeys((Store.SETTING, Store.RANDOM), _singly(_setting)),
    Store.CACHE: _singly(_cache),
    Store.CONTEXT: _singly(_context),
    Store.MODULE: _singly(_module),
    Store.ZONE: _singly(_zone),
    Store.CHROMA: _singly(_collection_in_memory),
}
