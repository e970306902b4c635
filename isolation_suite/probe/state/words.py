"""The names and constants in a function, and marks for what it can reach without naming it."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from types import CodeType

from isolation_suite.model.events import ANY_ATTRIBUTE, ANY_MODULE, ANY_PROGRAM, ANY_WORD, ERASES
from isolation_suite.probe.state.plain import BUILTINS

__builtins__ = BUILTINS

_UNNAMING = frozenset({"globals"})
_IMPORTING = frozenset({"import_module", "__import__", "modules"})
_BY_COMPUTED_NAME = frozenset({"vars", "dir", "__dict__", "attrgetter", "getmembers"})
_BY_GIVEN_NAME = frozenset({"getattr", "hasattr"})
_SPAWNING = frozenset({"_fork_exec", "posix_spawn", "system"})
_ERASING = frozenset({"clear", "cache_clear", "pop", "popitem", "remove", "discard"})
_DELETES_AN_ENTRY = dis.opmap["DELETE_SUBSCR"]
_MARKS = frozenset({ANY_WORD, ANY_ATTRIBUTE, ANY_MODULE, ANY_PROGRAM, ERASES})
_LONGEST_WORD = 100
_STEPS = {"LOAD_ATTR": ".", "BINARY_SUBSCR": "[", "PRECALL": ")", "CALL": ")"}
_SPELLED_OUT = re.compile(r"v(\.|['v]\[)*'(['v](\.|['v]\[)*)?\)")
"""The arguments: a variable or a part of one, a string, and perhaps a default."""


def words_of(code: CodeType, own: bool) -> Iterator[str]:
    names = code.co_names
    if not _SPAWNING.isdisjoint(names):
        yield ANY_PROGRAM
    if not _ERASING.isdisjoint(names) or _DELETES_AN_ENTRY in code.co_code[::2]:
        yield ERASES
    if "fork" in names:
        yield from (ANY_WORD, ANY_PROGRAM)
    if own:
        outline = _outline(code) if (_BY_GIVEN_NAME | _UNNAMING) & {*names} else ""
        spelled_out = all(map(_SPELLED_OUT.match, outline.split("g")[1:]))
        computes = not (spelled_out and _BY_COMPUTED_NAME.isdisjoint(names))
        imports = not _IMPORTING.isdisjoint(names)
        yield from [ANY_MODULE] * imports + [ANY_ATTRIBUTE] * computes
        if (imports and computes) or "*" in outline:
            yield ANY_WORD
    values = [code.co_name, *names, *code.co_consts]
    for value in values:
        if type(value) is tuple or type(value) is frozenset:
            values += value
        elif type(value) is int and value.bit_length() < _LONGEST_WORD:
            yield str(value)
        elif type(value) is str and len(value) < _LONGEST_WORD:
            yield from set(value.split(".")) - _MARKS


def _outline(code: CodeType) -> str:
    """One sign for each instruction."""
    try:
        return "".join(map(_sign, dis.get_instructions(code)))
    except Exception:  # A test has patched something that `dis` needs.
        return "g*"


def _sign(step: dis.Instruction) -> str:
    if step.opname == "LOAD_CONST":
        return "'" if type(step.argval) is str else "v"
    if step.opname.startswith("LOAD_") and step.argval in _BY_GIVEN_NAME:
        return "g"
    if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in _UNNAMING:
        return "*"
    if step.opname in ("BUILD_MAP", "BUILD_LIST", "BUILD_TUPLE") and not step.arg:
        return "v"
    if step.opname == "BINARY_OP" and step.argrepr == "[]":
        return "["
    simple = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_SMALL", "LOAD_COMMON")
    is_simple = step.opname.startswith(simple) and step.opname.count("LOAD") == 1
    return "v" if is_simple else _STEPS.get(step.opname, "?")
