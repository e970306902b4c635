"""Links between concepts, in SQLite."""

import sqlite3
from contextlib import closing

from service.config import settings
from service.storage import for_writing


def link(source: str, target: str) -> None:
    with closing(sqlite3.connect(for_writing(settings.graph.path))) as database, database:
        database.execute(
            "create table if not exists links (source, target, unique (source, target))"
        )
        database.execute("insert or ignore into links values (?, ?)", (source, target))


def targets(source: str) -> list[str]:
    path = settings.graph.path
    if not path.exists():
        return []
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        rows = database.execute("select target from links where source = ? order by 1", (source,))
        return [target for (target,) in rows]
