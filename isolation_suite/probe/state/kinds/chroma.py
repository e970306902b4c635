"""The collections of embedded Chroma stores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from isolation_suite.model.state import ABSENT, Harm, Store
from isolation_suite.plugin.chroma import internals
from isolation_suite.plugin.chroma.internals import OpenStore
from isolation_suite.plugin.disk import real, within
from isolation_suite.probe.state import memory
from isolation_suite.probe.state.contrast import Contrast
from isolation_suite.probe.state.failures import FailureRecorder
from isolation_suite.probe.state.kinds.natives import checksum
from isolation_suite.probe.state.part import Difference, Entries, Part
from isolation_suite.probe.state.plain import BUILTINS, GONE, loaded

__builtins__ = BUILTINS

MODULE, REGISTRY = internals.SHARED_MODULE, internals.SHARED_CLASS
_MEMORY = internals.IN_MEMORY
_MOST_RECORDS = 1000


class Records:
    """A collection at one moment, with its records if they are few and in memory."""

    def __init__(self, count: int, mark: str, rows: Any = None, metadata: Any = None) -> None:
        self.count = count
        self.mark = mark
        self.rows = rows
        self.metadata = metadata

    def __eq__(self, other: object) -> bool:
        return type(other) is Records and (self.count, self.mark) == (other.count, other.mark)


class Stores(Part):
    """Entries are by store, database and collection."""

    store = Store.CHROMA
    by_value = True

    def __init__(self, counts: Callable[[str], bool]) -> None:
        super().__init__(None)
        self._counts = counts
        self._folders: dict[str, str] = {}
        self._seen = {_MEMORY}
        self._mark: list[bytes] = []
        self.is_new: Callable[[str], bool] = lambda folder: False

    def _stores(self) -> Iterator[tuple[str, OpenStore]]:
        for name, system in list(internals.open_systems(loaded(MODULE)).items()):
            if opened := OpenStore.of(system):
                if name == _MEMORY:
                    yield name, opened
                elif self._counts(folder := self._folders.setdefault(name, real(name))):
                    yield folder, opened

    def in_use(self) -> bool:
        """Whether a store may have written to disk since the last reading."""
        return self._registry() != self._mark or any(s != _MEMORY for s, _ in self._stores())

    def _registry(self) -> list[bytes]:
        """Changes when any client opens or closes."""
        systems = internals.open_systems(loaded(MODULE))
        view = memory.version(systems)
        return [view.tobytes()] if view else []

    def holds(self, path: str) -> bool:
        """Whether the file belongs to an open store, which would not survive its replacement."""
        return any(within(path, s) or within(s, path) for s, _ in self._stores() if s != _MEMORY)

    def read(self) -> Entries:
        self._mark = self._registry()
        entries = {}
        for store, opened in self._stores():
            with FailureRecorder("a Chroma store"):
                found = _in_memory(opened) if store == _MEMORY else _on_disk(store)
                entries.update({(store, *key): records for key, records in found})
        return entries

    def differences(self) -> list[Difference]:
        found = super().differences()
        # What a store on disk held before it was opened is unknown, unless it did not exist.
        self._seen |= {key[0] for key, _, _ in found if self.is_new(key[0])}
        stores = {store for store, _ in self._stores()}
        found = [d for d in found if d[0][0] in self._seen and d[0][0] in stores | {_MEMORY}]
        self._seen = stores | {_MEMORY}
        return found

    def holder(self, path: str, key: Any) -> str:
        store, database, _ = key
        options = [] if store == _MEMORY else [repr(store)]
        options += [] if database == internals.DEFAULT_DATABASE else [f"database={database!r}"]
        client = "EphemeralClient" if store == _MEMORY else "PersistentClient"
        return f"chromadb.{client}({', '.join(options)})"

    def name(self, path: str, key: Any) -> str:
        return f"{self.holder(path, key)}.get_collection({key[2]!r})"

    def show(self, key: Any, value: Any) -> str:
        if value is GONE:
            return ABSENT
        return f"{value.count} record{'' if value.count == 1 else 's'} {value.mark}".rstrip()

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        old, new = (text.partition(" #")[0] for text in self.contrast(key, before, after))
        return [("", old, new)]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        grew = before is GONE or (after is not GONE and after.count > before.count)
        return Harm.MEDIUM if grew else Harm.HIGH

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        return before is GONE or before.rows is not None or before.count == 0

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        return False

    def write(self, key: Any, before: Any, after: Any) -> None:
        store, database, name = key
        opened = dict(self._stores())[store]
        if before is GONE:
            opened.drop(database, name)
        else:
            opened.refill(database, name, before.metadata, before.rows)


def _in_memory(opened: OpenStore) -> Iterator[tuple[tuple[str, str], Records]]:
    for database, each, count in opened.collections():
        rows, mark = None, ""
        if 0 < count <= _MOST_RECORDS:
            rows = opened.rows(database, each)
            metadatas = [sorted((metadata or {}).items()) for metadata in rows[2]]
            mark = checksum(repr((rows[1], metadatas)).encode())
        yield (database, each.name), Records(count, mark, rows, each.metadata)


def _on_disk(folder: str) -> Iterator[tuple[tuple[str, str], Records]]:
    # Asking Chroma would rewrite index files, and the test would be blamed for that.
    address = f"file:{loaded('urllib.parse')['quote'](folder)}/chroma.sqlite3?mode=ro"
    with closing(loaded("_sqlite3")["Connection"](address, uri=True)) as connection:
        for database, name, count in connection.execute(internals.COUNTS_QUERY).fetchall():
            yield (database, name), Records(count, "")
