"""The guard's decision, and what a refusal says."""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import Enum, auto

from isolation_suite.model.kind import Kind
from isolation_suite.plugin import context, disk
from isolation_suite.plugin.chroma import age
from isolation_suite.plugin.chroma.stores import Address, Folder, Standing, Store
from isolation_suite.plugin.context import Caller
from isolation_suite.plugin.control import Breach


class Act(Enum):
    OPEN = auto()
    """Opening an embedded store, which writes to its database file."""
    WRITE = auto()
    DELETE = auto()
    """Removing a collection, a database or everything. Removing records is a write."""


@dataclass(frozen=True)
class Change:
    verb: str
    act: Act
    names: tuple[str, ...] = ()
    """What it changes or creates."""
    database: str | None = None
    """None where it is not confined to one known database."""
    collection: str = ""
    """The id of the existing collection that it changes."""

    def __str__(self) -> str:
        return " ".join([self.verb, " to ".join(map(repr, self.names))]).rstrip()


def objection(caller: Caller, standing: Standing, change: Change, *, is_new: bool) -> str | None:
    """Why the change is refused, or None. `is_new`: it touches nothing from before the run."""
    in_test_database = change.database is not None and context.is_test_name(change.database)
    # An admin client has no database, and is the only way to create a test database.
    admin_opening = change.act is Act.OPEN and change.database is None
    if standing is Standing.UNDECLARED and (in_test_database or admin_opening):
        return None
    who = {
        Caller.PYTEST: "a test",
        Caller.CHILD: "a program that a test started",
        Caller.STRAY: "a program with a test signal",
    }[caller]
    if caller is Caller.PYTEST or (caller is Caller.CHILD and standing is Standing.PRODUCTION):
        if change.act is Act.OPEN:
            return "opening an embedded store writes to it"
        return f"{who} may not change it"
    if change.act is Act.DELETE:
        return f"{who} may not delete from it"
    if not in_test_database and any(context.is_test_name(str(name)) for name in change.names):
        return f"{who} may not write test names to it"
    if caller is Caller.CHILD and not is_new:
        return f"{who} may not change a collection that was there before the run"
    return None


def judge(store: Store, change: Change) -> None:
    __tracebackhide__ = True
    caller = context.caller()
    if caller is Caller.NONE:
        return
    standing, place = store.verdict()
    if standing is Standing.DISPOSABLE:
        return
    is_new = caller is Caller.CHILD and (
        (isinstance(store, Folder) and standing is Standing.UNDECLARED and age.is_new_store(place))
        or not change.collection
        or age.is_new_collection(change.collection, or_perhaps=change.verb in ("add", "upsert"))
    )
    if reason := objection(caller, standing, change, is_new=is_new):
        message = (
            f"refused {change} on the Chroma store {place}: it is {standing.value}, and {reason}.\n"
            "Use the isolated_chroma or isolated_chroma_server fixture, or a folder in tmp_path.\n"
            f"{_declaration(standing, place)}"
        )
        context.refuse(Breach(Kind.CHROMA_WRITE, place, "", str(change), message))


def _declaration(standing: Standing, place: str) -> str:
    table = context.settings()
    root = str(table.root)

    def as_written(entry: str) -> str:
        if "://" in entry:
            return str(Address.parse(entry))
        return disk.paths.relpath(entry, root) if disk.within(entry, root) else entry

    entries = dict.fromkeys(map(as_written, (*table.chroma.disposable, place)))
    first = "take it out of `production` and `protect`, and " * (standing is Standing.PRODUCTION)
    return (
        f"If it holds no real data, {first}say so in {table.root / 'pyproject.toml'}:\n"
        "    [tool.isolation.chroma]\n"
        f"    disposable = {json.dumps(list(entries), ensure_ascii=False)}"
    )
