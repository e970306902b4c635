"""What the plugin adds to plain pytest on marshmallow, with a table and without one."""

from __future__ import annotations

import compileall
import shutil
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import isolation_suite
from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.harness import (
    fresh,
    in_turns,
)
from benchmarks.results import Compare, Row

_TABLE = """
[tool.isolation]
protect = ["docs", "~/.config/app"]

[tool.isolation.paths.APP_SNAPSHOT]
under = "state/snapshot.json"

[tool.isolation.paths.APP_DATABASE]
under = "app.sqlite3"
"""
_ONE_TEST = """
import os, sys

def test_start():
    on = "isolation_suite" in sys.modules
    assert on == ("PYTHONPATH" in os.environ), "the plugin is not on"
    assert ("APP_SNAPSHOT" in os.environ) == (on and {declared})
    assert not {{"hypothesis", "rich", "chromadb"}} & set(sys.modules)
"""
_STARTS_PER_REPEAT = 4


def measure(bench: Bench) -> Iterator[Row]:
    yield from _with_table(bench, _TABLE, "", "at most +25 ms", "at most +5%")
    yield from _with_table(bench, "", ", no table", "nothing", "nothing")


def _with_table(
    bench: Bench, table: str, label: str, start_aim: str, run_aim: str
) -> Iterator[Row]:
    project = corpus.real(bench, "marshmallow")
    with fresh(project) as copy:
        with (copy.tree / "pyproject.toml").open("a") as file:
            file.write(table)
        (copy.tree / "test_start.py").write_text(_ONE_TEST.format(declared=bool(table)))
        installed = {"PYTHONPATH": str(_install(copy.scratch / "site"))}

        def with_and_without(repeats: int, path: str) -> list[float]:
            return in_turns(
                repeats,
                lambda: copy.run(project.pytest(path), installed).expect(0).seconds,
                lambda: copy.run(project.pytest(path)).expect(0).seconds,
            )

        on, off = with_and_without(_STARTS_PER_REPEAT * bench.repeats, "test_start.py")
        note = "imports no Hypothesis, rich or chromadb"
        yield Row(
            f"one empty test{label}", on, off, "not installed", Compare.EXTRA, start_aim, note
        )
        on, off = with_and_without(bench.repeats, "tests")
        yield Row(f"marshmallow{label}", on, off, "not installed", Compare.PERCENT, run_aim)


def _install(site: Path) -> Path:
    """Lays the package out as a wheel would, since pytest reads the file list of each plugin."""
    shutil.copytree(isolation_suite.__path__[0], site / "isolation_suite")
    compileall.compile_dir(site, quiet=1)
    files = [str(path.relative_to(site)) for path in site.rglob("*") if path.is_file()]
    installed = distribution("isolation-suite")
    info = site / f"isolation_suite-{installed.version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {installed.name}\nVersion: {installed.version}\n")
    (info / "entry_points.txt").write_text(installed.read_text("entry_points.txt") or "")
    (info / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    return site
