"""Recognizes the SQL statements that write, in any dialect, and the objects that they name."""

from __future__ import annotations

import re

_NAME = r"""(?:(?:"[^"]+"|`[^`]+`|\[[^]]+\]|[\w$]+)\.){0,2}(?:"[^"]+"|`[^`]+`|\[[^]]+\]|[\w$]+)"""
_LITERAL_OR_COMMENT = re.compile(r"'[^']*+'|--[^\n]*+|/\*.*?\*/", re.DOTALL)
_WRITE = re.compile(
    rf"""
    (?:^|[;()])\s*+
    (?P<verb>insert|replace|merge|update|delete|truncate|drop|alter|create|rename|call|load)\s++
    (?:(?:or|ignore|replace|abort|fail|rollback|into|from|only|table|if|not|exists|unique|index
        |materialized|view|sequence|schema|database|trigger|function|concurrently|low_priority)\s++)*+
    (?P<names>{_NAME}(?:\s*,\s*{_NAME})*+)
    | (?:^|;)\s*+(?P<copy>copy)\s++(?P<copy_name>{_NAME})\s*+(?:\([^)]*+\)\s*+)?from\b
    """,
    re.IGNORECASE | re.VERBOSE,
)


def find_writes(sql: str) -> set[str]:
    """Return `VERB name` for each table or other object that the statements in `sql` write."""
    writes = set()
    for match in _WRITE.finditer(_LITERAL_OR_COMMENT.sub(" ", sql)):
        verb = match["verb"] or match["copy"]
        for name in re.findall(_NAME, match["names"] or match["copy_name"]):
            unquoted_name = re.sub(r"""["`\[\]]""", "", name).lower()
            writes.add(f"{verb.upper()} {unquoted_name}")
    return writes
