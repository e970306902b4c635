"""A complete search of a real suite, a second one, and one after an edit, in plain runs."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import corpus, tool
from benchmarks.bench import Bench
from benchmarks.harness import fresh, plain_seconds
from benchmarks.results import Row


def measure(bench: Bench) -> Iterator[Row]:
    for name in bench.chosen(name for name, suite in corpus.SUITES.items() if suite.edited):
        project = corpus.real(bench, name)
        before = plain_seconds(project)
        with fresh(project) as copy:
            searches = {name: tool.search_in(bench, copy)}
            searches[f"{name}, again"] = tool.search_in(bench, copy)
            _edit(copy.tree / corpus.SUITES[name].edited)
            searches[f"{name}, after an edit"] = tool.search_in(bench, copy)
        plain = min(before, plain_seconds(project))
        row = partial(Row, baseline=plain, against="plain pytest", sandbox=bench.sandbox)
        for case, searched in searches.items():
            coverage, findings = searched.report.coverage, len(searched.report.findings)
            executions = sum(count for _, count in coverage.source_executions) / coverage.tests
            note = (
                f"{coverage.tests:,} tests, {executions:.1f} executions of each, "
                f"{coverage.runs} runs, {findings} findings"
            )
            yield row(case, searched.seconds, note=note)


def _edit(path: Path) -> None:
    """Adds a statement to the file's longest function."""
    lines = path.read_text().splitlines(keepends=True)
    functions = (n for n in ast.walk(ast.parse("".join(lines))) if isinstance(n, ast.FunctionDef))
    named = (function for function in functions if not function.name.startswith("__"))
    last = max(named, key=lambda node: (node.end_lineno or 0) - node.lineno).body[-1]
    lines.insert(last.lineno - 1, " " * last.col_offset + "_edited = True\n")
    path.write_text("".join(lines))
