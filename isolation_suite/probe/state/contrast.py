"""Finds the parts in which two values differ, where the whole values are too long to read."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from isolation_suite.model.secrets import is_secret_name, is_secret_option, mask, mask_value
from isolation_suite.probe.state.plain import (
    BUILTINS,
    GONE,
    ancestor,
    class_name,
    is_a,
    own_attributes,
    slot_values,
    slots_of,
)
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

Contrast = tuple[str, str, str]
"""The way from a value to a part, such as `.options['debug']`, and its old and new text."""

_SHORT, _AROUND = 60, 25
_MOST_PARTS, _MOST_ENTRIES, _DEEPEST = 3, 2000, 4


def contrasts(before: Any, after: Any, *, unordered: bool = False) -> list[Contrast]:
    if unordered:
        old, new = ({describe(item, 1) for item in items} for items in (before, after))
        return [("", _beyond(old, new), _beyond(new, old))]
    return _inside("", before, after, _DEEPEST) or [("", _brief(before), _brief(after))]


def _inside(way: str, before: Any, after: Any, depth: int) -> list[Contrast]:
    """Empty if no difference can be seen."""
    if before is after:
        return []
    texts = describe(before), describe(after)
    differs = texts[0] != texts[1]
    if differs and max(map(len, texts)) <= _SHORT:
        return [(way, _brief(before), _brief(after))]
    if is_a(before, (str, bytes)) and is_a(after, (str, bytes)):
        return [(way, *_windows(*map(mask, texts)))] * differs
    if type(before) is type(after) and type(before) in (list, tuple) and len(before) != len(after):
        return [(way, *_middles(before, after))]
    old, new = _entries(before), _entries(after)
    steps = {**old, **new} if type(before) is type(after) else [s for s in new if s in old]
    found = (
        contrast
        for step in (steps if depth and not is_secret_name(way) else ())
        for contrast in _inside(way + step, old.get(step, GONE), new.get(step, GONE), depth - 1)
    )
    return list(islice(found, _MOST_PARTS)) or [(way, _brief(before), _brief(after))] * differs


def _entries(value: Any) -> dict[str, Any]:
    """By the step that leads to each."""
    if is_a(value, dict):
        return {f"[{describe(k, 1)}]": v for k, v in islice(dict.items(value), _MOST_ENTRIES)}
    if type(value) in (list, tuple) and not any(map(is_secret_option, value)):
        return {f"[{index}]": item for index, item in enumerate(value[:_MOST_ENTRIES])}
    is_mock = ancestor(type(value), "unittest.mock.NonCallableMock")
    if is_mock or is_a(value, (type, ModuleType, FunctionType)):
        return {}
    attributes = ((own_attributes(value) or {}) | slot_values(value, slots_of(type(value)))).items()
    return {f".{k}": v for k, v in attributes if type(k) is str and not k.startswith("__")}


def _brief(value: Any) -> str:
    """An object with much in it is told by its first few public attributes that are short."""
    text, name = describe(value), class_name(type(value)).rpartition(".")[2]
    is_bare = text == f"<{name}>"
    if not (is_bare or (len(text) > _SHORT and text.startswith(f"{name}("))):
        return text if len(text) <= 2 * _SHORT else describe(value, 1)
    public = ((step[1:], item) for step, item in _entries(value).items() if step[1] != "_")
    texts = ((key, mask_value(key, describe(item, 1))) for key, item in public if item is not None)
    told = [f"{key}={shown}, " for key, shown in texts if len(shown) <= _SHORT and shown[0] != "<"]
    return f"{name}({''.join(told[:_MOST_PARTS])}...)" if told else f"<{name}>"


def _windows(old: str, new: str) -> tuple[str, str]:
    start = max(0, _shared(old, new) - _AROUND)
    end = start + 3 * _AROUND
    one, other = (
        f"{'...' * bool(start)}{t[start:end]}{'...' * (len(t) > end)}" for t in (old, new)
    )
    return one, other


def _middles(before: Any, after: Any) -> tuple[str, str]:
    """Without the items at either end that both have."""
    if any(map(is_secret_option, (*before, *after))):
        return describe(before), describe(after)
    old, new = ([describe(item, 1) for item in items] for items in (before, after))
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    one, other = (
        ", ".join(
            ["..."] * bool(head) + _few(texts[head : len(texts) - tail]) + ["..."] * bool(tail)
        )
        for texts in (old, new)
    )
    return f"[{one}]".replace("..., ...", "..."), f"[{other}]".replace("..., ...", "...")


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    unequal = (
        index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]
    )
    return next(unequal, min(len(old), len(new)))


def _beyond(own: set[str], other: set[str]) -> str:
    texts = ["..."] * bool(own & other) + _few(sorted(own - other))
    return "{" + ", ".join(texts) + "}" if texts else "set()"


def _few(texts: list[str]) -> list[str]:
    more = len(texts) - _MOST_PARTS
    return texts[:_MOST_PARTS] + [f"and {more} more"] * (more > 0)
