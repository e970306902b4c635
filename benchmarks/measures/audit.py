"""`audit` of a small and a large Chroma store, against listing it with Chroma's client."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import generated
from benchmarks.bench import Bench
from benchmarks.harness import (
    Unmeasured,
    Words,
    fresh,
    side_by_side,
)
from benchmarks.results import Row

_OPEN = """
import chromadb, sys
client = chromadb.PersistentClient("store", chromadb.Settings(anonymized_telemetry=False))
"""
_FILL = f"""{_OPEN}
for n in range(int(sys.argv[1])):
    client.get_or_create_collection(f"notes-{{n}}" if n % 5 else f"test-notes-{{n}}")
"""
_LIST = f"{_OPEN}print(*(collection.name for collection in client.list_collections()))"


def measure(bench: Bench) -> Iterator[Row]:
    with fresh(generated.write(bench, "empty", {}, Path(sys.executable))) as copy:
        for size in (5, bench.tests // 4):
            copy.run([sys.executable, "-c", _FILL, str(size)]).expect(0)
            audit: Words = [bench.tool, "audit", "store"]
            if f"of {size:,} collections" not in copy.run(audit).expect(1).output:
                raise Unmeasured(f"audit did not see all {size} collections")
            ours, theirs = side_by_side(
                copy, bench.repeats, audit, [sys.executable, "-c", _LIST], status=1
            )
            yield Row(f"{size:,} collections", ours, theirs, "`list_collections`")
