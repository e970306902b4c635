"""SQLite databases in memory. Those on disk are watched as files."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from isolation_suite.model.state import Harm
from isolation_suite.model.stored import text_of
from isolation_suite.probe.state.kinds.natives import Value
from isolation_suite.probe.state.kinds.tables import Tables, contrast_tables, tables_of
from isolation_suite.probe.state.part import WHOLE, Entries
from isolation_suite.probe.state.plain import BUILTINS, ancestor, loaded

__builtins__ = BUILTINS

_FEW_PAGES, _MOST_PAGES = 64, 16_384
_VERSIONS = "schema", "data", "user"


class Database(Value):
    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._base = ancestor(type(target), "sqlite3.Connection")
        self._sqlite = loaded("_sqlite3")
        self._counters: list[Any] | None = None
        self._read: list[tuple[bytes, Tables]] = []
        self._in_memory = not self._ask(target, "pragma database_list")[0][2]

    def _ask(self, connection: Any, query: str) -> list[Any]:
        with closing(self._sqlite["Cursor"](connection)) as cursor:
            return list(cursor.execute(query))

    def read(self) -> Entries:
        try:
            self._base.total_changes.__get__(self.target)
        except self._sqlite["ProgrammingError"]:
            return {WHOLE: "closed"}
        entries = {".in_transaction": self._base.in_transaction.__get__(self.target)}
        if self._in_memory:
            pages = self._ask(self.target, "pragma page_count")[0][0]
            self.partial = pages > _MOST_PAGES
            old, self._counters = self._counters, self._count(pages)
            if pages > _FEW_PAGES and old == self._counters and WHOLE in self.saved:
                entries[WHOLE] = self.saved[WHOLE]
            elif self.partial:
                entries[WHOLE] = f"<database of {pages} pages>"
            else:
                entries[WHOLE] = self._base.serialize(self.target) if pages else b""
        return entries

    def _count(self, pages: int) -> list[Any]:
        """These move with any change, other than `deserialize` and a rollback to a savepoint."""
        versions = (self._ask(self.target, f"pragma {name}_version")[0][0] for name in _VERSIONS)
        own = (self._base.in_transaction, self._base.total_changes)
        return [pages, *(counter.__get__(self.target) for counter in own), *versions]

    def weight(self) -> int:
        return 500

    def reports(self, key: Any, before: Any, after: Any) -> bool:
        both = type(before) is type(after) is bytes
        return bool(self._tables(before) != self._tables(after) if both else before != after)

    def show(self, key: Any, value: Any) -> str:
        if type(value) is not bytes:
            return super().show(key, value)
        tables = (f"{name}: {text_of(table)}" for name, table in self._tables(value).items())
        return f"<database with {', '.join(tables) or 'no tables'}>"

    def contrast(self, key: Any, before: Any, after: Any) -> tuple[str, str]:
        both = type(before) is type(after) is bytes
        texts = contrast_tables(self._tables(before), self._tables(after)) if both else None
        return texts or super().contrast(key, before, after)

    def _tables(self, image: bytes) -> Tables:
        """Each image is asked about again: as the next change's start, or to be shown."""
        for known, tables in self._read:
            if known == image:
                return tables
        copy = self._base(":memory:")
        if image:
            copy.deserialize(image)
        self._read = [(image, tables_of(copy)), *self._read[:2]]
        return self._read[0][1]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.MEDIUM if type(after) is bytes else Harm.HIGH

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return type(before) is type(after) is bytes or after is True

    def write(self, key: Any, before: Any, after: Any) -> None:
        self._base.rollback(self.target)
        if key == WHOLE:
            # A backup keeps the connection on its database, which others may share.
            with closing(self._base(":memory:")) as copy:
                if before:
                    copy.deserialize(before)
                copy.backup(self.target)
