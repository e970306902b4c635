"""What a database holds, a piece at a time, and how a change to it reads."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from isolation_suite.model.secrets import mask_value
from isolation_suite.model.state import ABSENT

TABLE, COUNTER, OTHER = "table", "counter", "other"
SLOW_COUNTER = "slow counter"
"""One that takes too long to put back after every test."""
MOST_ROWS = 100_000
"""Of one table, or of the keys of one Redis server."""

Row = tuple[object, ...]

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SHOWN_ROWS, _SHOWN_COLUMNS, _LONGEST_VALUE = 2, 5, 40


class Stored(NamedTuple):
    """Plain data, as it passes between interpreters."""

    sort: str
    text: str
    """Its value. Of a table, the definition of its columns."""
    holder: str = ""
    words: tuple[str, ...] = ()
    """A test that reads it is recorded with one of these. See `state.SERVER`."""
    place: tuple[object, ...] = ()
    """Where its server finds it."""
    making: str | bytes = ""
    """What its server needs to make it again. Empty if that cannot be done."""
    dropping: str = ""
    parent: str = ""
    """The name of what it comes and goes with."""
    columns: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()


def text_of(stored: Stored | None) -> str:
    """It differs for different values."""
    if stored is None:
        return ABSENT
    whole = crc32(ascii((stored.text, stored.rows, stored.making)).encode())
    return f"{contrast(None, stored)[1]} #{whole:x}"


def contrast(before: Stored | None, after: Stored | None) -> tuple[str, str]:
    """Of a table, only the rows and the columns that differ are shown."""
    old, new = (Counter(each.rows if each else ()) for each in (before, after))
    gone, added = list(old - new), list(new - old)
    names: Sequence[str] = ()
    if before and after and before.text != after.text and before.sort == TABLE:
        return _only(before.text, after.text), _only(after.text, before.text)
    if before and after and len(gone) == len(added):
        pairs = list(zip(gone, added, strict=True))
        varying = (c for i, c in enumerate(after.columns) if any(a[i] != b[i] for a, b in pairs))
        names = list(dict.fromkeys([*after.key, *varying]))
    return _side(before, gone, names), _side(after, added, names)


def undone(now: Stored, before: Stored, after: Stored) -> Stored:
    """`now` without the step from `before` to `after`, but with the rows that others changed."""
    if now.sort != TABLE or now == after or not now.text == before.text == after.text:
        return before
    old, new = Counter(before.rows), Counter(after.rows)
    return now._replace(rows=tuple((Counter(now.rows) - (new - old) + (old - new)).elements()))


def _only(definition: str, other: str) -> str:
    own = [column for column in definition.split("\n") if column not in other.split("\n")]
    return f"columns {', '.join(own)}" if own else "other columns"


def _side(stored: Stored | None, rows: list[Row], names: Sequence[str]) -> str:
    if stored is None or stored.sort != TABLE:
        return stored.text if stored else ABSENT
    names = (names or list(dict.fromkeys([*stored.key, *stored.columns])))[:_SHOWN_COLUMNS]
    cut = ["..."] * (len(names) == _SHOWN_COLUMNS < len(stored.columns))
    shown = []
    for row in rows[:_SHOWN_ROWS]:
        values = dict(zip(stored.columns, row, strict=True))
        shown.append(f"({', '.join([*(f'{n}={_value(n, values[n])}' for n in names), *cut])})")
    count = f"{len(stored.rows):,} row{'s' * (len(stored.rows) != 1)}"
    return f"{count}: {', '.join(shown + ['...'] * (len(rows) > _SHOWN_ROWS))}" if rows else count


def _value(column: str, value: object) -> str:
    if value is None:
        return "NULL"
    text = mask_value(
        column, value if type(value) is str and _NUMBER.fullmatch(value) else repr(value)
    )
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}...'"
