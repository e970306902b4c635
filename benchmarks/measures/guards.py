"""What the guards add to loops of allowed file writes, SQLite inserts and Chroma adds."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import generated
from benchmarks.bench import Bench
from benchmarks.harness import (
    Unmeasured,
    fresh,
    in_turns,
)
from benchmarks.results import Compare, Row

_LOOPS = """
    import sqlite3
    import time
    from contextlib import closing, contextmanager
    from pathlib import Path

    @contextmanager
    def timed():
        start = time.perf_counter()
        yield
        print(f"<{time.perf_counter() - start}>")

    def test_files(tmp_path):
        # New files: ext4 flushes a rewritten one, and the wait would hide the guard.
        with timed():
            for n in range(5000):
                (tmp_path / f"{n}.txt").write_text("line" * 20)

    def test_sqlite(tmp_path):
        with closing(sqlite3.connect(tmp_path / "app.sqlite3")) as database:
            database.execute("create table numbers (n)")
            with timed(), database:
                for n in range(200_000):
                    database.execute("insert into numbers values (?)", (n,))

    def test_chroma(tmp_path):
        import chromadb

        client = chromadb.PersistentClient(tmp_path, chromadb.Settings(anonymized_telemetry=False))
        collection = client.create_collection("notes")
        with timed():
            for n in range(100):
                collection.add(ids=[str(n)], embeddings=[[n, 1.0, 2.0]])

    def test_refused():
        Path("var/live.txt").write_text("changed")
"""
_FILES = {
    "pyproject.toml": '[tool.isolation]\nprotect = ["var"]\n',
    "var/live.txt": "live",
    "test_loops.py": _LOOPS,
}
_CASES = {
    "files": "5,000 file writes",
    "sqlite": "200,000 SQLite inserts",
    "chroma": "100 Chroma adds",
}


def measure(bench: Bench) -> Iterator[Row]:
    project = generated.write(bench, "guards", _FILES, Path(sys.executable))
    with fresh(project) as copy:
        if copy.run(project.pytest("test_loops.py::test_refused")).expect(0, 1).status == 0:
            raise Unmeasured("a write to a protected file passed, so the guards are not on")

        def loop(*args: str) -> float:
            output = copy.run(project.pytest("-s", *args)).expect(0).output
            return float(re.findall(r"<([\d.]+)>", output)[0])

        for name, case in _CASES.items():
            guarded = partial(loop, f"test_loops.py::test_{name}")
            on, off = in_turns(bench.repeats, guarded, partial(guarded, "-p", "no:isolation_suite"))
            yield Row(case, on, off, "plugin off", Compare.PERCENT, "at most +5%")
