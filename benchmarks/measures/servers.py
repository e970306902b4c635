"""What a private server adds to a run, and what watching 100 tables adds to a test."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.harness import SCRIPTS, Project, fresh
from benchmarks.results import Compare, Row

_CONNECTING = {
    "postgresql": ("pg8000.native", "Connection('app', database='app').run"),
    "mysql": ("pymysql", "connect(user='app', database='app', autocommit=True).query"),
    "redis": ("valkey", "Valkey().echo"),
}
_TABLES, _TESTS = 100, 500
_WATCHED = """
import pytest

@pytest.fixture(scope="session")
def sql():
    sql = {connect}
    for n in range({tables}):
        sql(f"create table t{{n}} (id int primary key)")
        sql(f"insert into t{{n}} values (1)")
    return sql

@pytest.mark.parametrize("n", range({tests}))
def test_reads(sql, n):
    sql("select * from t1")
"""


def measure(bench: Bench) -> Iterator[Row]:
    for kind, (module, connect) in _CONNECTING.items():
        head, connect = f"import {module}\n", f"{module}.{connect}"
        bodies = "pass", f"{connect}('select 1')"
        idle, used = _runs(bench, "", *(f"{head}def test(): {body}" for body in bodies))
        against = "a run that never connects"
        yield Row(f"{kind}, a run", used, idle, against, Compare.EXTRA, sandbox=bench.sandbox)
        if kind != "redis":
            sources = [
                head + _WATCHED.format(connect=each, tables=_TABLES, tests=count)
                for each in (connect, "len")
                for count in (_TESTS + 1, 1)
            ]
            watched, watched_idle = _per_test(_runs(bench, "watched", *sources))
            used, idle = _per_test(_runs(bench, "", *sources))
            yield Row(
                f"{kind}, a watched test with one query beside {_TABLES} tables",
                watched,
                watched_idle + used - idle,
                "one whose server is not watched",
                Compare.EXTRA,
                sandbox=bench.sandbox,
            )


def _per_test(seconds: list[float]) -> list[float]:
    return [(many - one) / _TESTS for many, one in zip(seconds[::2], seconds[1::2], strict=True)]


def _runs(bench: Bench, watched: str, *sources: str) -> list[float]:
    files = {f"test_{index}.py": source for index, source in enumerate(sources)}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for name, source in files.items():
            Path(folder, name).write_text(source)
        script = [sys.executable, "-P", "-m", "benchmarks.scripts.server_runs"]
        env = {"PYTHONPATH": str(SCRIPTS.parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        with fresh(Project("servers", Path(folder), Path(sys.executable))) as copy:
            words = [*script, bench.sandbox, str(bench.repeats), watched, *files]
            ran = copy.run(words, env | {"PATH": os.environ["PATH"]}).expect(0)
    return list(map(float, ran.output.split()[-len(files) :]))
