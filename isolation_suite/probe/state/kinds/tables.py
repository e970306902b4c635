"""The tables of an SQLite database, for showing how it has changed."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from isolation_suite.model.stored import MOST_ROWS, TABLE, Stored, contrast
from isolation_suite.probe.state.plain import BUILTINS, loaded

__builtins__ = BUILTINS

Tables = dict[str, Stored]

_LISTING = "select name from sqlite_master where type = 'table' and rootpage order by 1"
_MOST_SHOWN = 2


def tables_of(connection: Any, most_rows: int = -1) -> Tables:
    """Closes the connection. By default every row is read."""
    tables = {}
    with closing(connection):
        connection.text_factory = lambda data: data.decode(errors="backslashreplace")
        for (name,) in connection.execute(_LISTING).fetchall():
            quoted = '"' + name.replace('"', '""') + '"'
            columns = connection.execute(f"pragma table_xinfo({quoted})").fetchall()
            tables[name] = Stored(
                TABLE,
                "\n".join(f"{column[1]} {column[2]}".strip() for column in columns),
                columns=tuple(column[1] for column in columns),
                key=tuple(column[1] for column in columns if column[5]),
                rows=tuple(connection.execute(f"select * from {quoted} limit {most_rows}")),
            )
    return tables


def tables_in(path: str) -> Tables | None:
    """None unless this run has SQLite, and that can read the file just now."""
    sqlite, quote = loaded("_sqlite3"), loaded("urllib.parse").get("quote", str)
    try:
        connection = sqlite["Connection"](f"file:{quote(path)}?mode=ro", uri=True, timeout=0)
        return tables_of(connection, MOST_ROWS)
    except (KeyError, sqlite.get("Error", KeyError)):
        return None


def contrast_tables(before: Tables, after: Tables) -> tuple[str, str] | None:
    """Those with other rows come first, and SQLite's own last. None if no table differs."""

    def rank(name: str) -> tuple[bool, bool]:
        rows = [tables[name].rows if name in tables else () for tables in (before, after)]
        return name.startswith("sqlite_"), rows[0] == rows[1]

    names = sorted((n for n in before | after if before.get(n) != after.get(n)), key=rank)
    texts = {n: contrast(before.get(n), after.get(n)) for n in names[:_MOST_SHOWN]}
    more = [f"and {len(names) - _MOST_SHOWN} more"] * (len(names) > _MOST_SHOWN)
    old, new = (
        "; ".join([*(f"table {n} {t[i]}" for n, t in texts.items()), *more]) for i in (0, 1)
    )
    return (old, new) if names else None
