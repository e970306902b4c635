"""`lint` on 100,000 lines of tests that use a config, against only parsing them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import generated
from benchmarks.bench import Bench
from benchmarks.harness import (
    Unmeasured,
    fresh,
    side_by_side,
)
from benchmarks.results import Row

_CONFIG = """
    class Bridge:
        def __init__(self):
            self.retries = 3

    class Settings:
        def __init__(self):
            self.bridge = Bridge()

    settings = Settings()
"""
_TEST = """\
def test_retries_{n}(monkeypatch, tmp_path):
    bridge = settings.bridge
    monkeypatch.setattr(bridge, "retries", {n})
    log = tmp_path / "attempts.txt"
    for attempt in range(bridge.retries):
        log.write_text(f"attempt {{attempt}}")
    lines = [line.split() for line in log.read_text().splitlines()]
    assert lines[-1] == ["attempt", str({n} - 1)]


"""
_PROBLEM = "def test_assigns():\n    settings.bridge.retries = 0\n"
_PARSE = "import ast, pathlib\nfor p in pathlib.Path().rglob('*.py'): ast.parse(p.read_bytes())"
_TESTS_PER_FILE = 40
_LINES_PER_TEST = 50
"""Of `--tests`, whose default then gives 100,000 lines."""


def measure(bench: Bench) -> Iterator[Row]:
    tests = "".join(_TEST.format(n=n + 1) for n in range(_TESTS_PER_FILE))
    module = f"from app.config import settings\n\n\n{tests}{_PROBLEM}"
    count = bench.tests * _LINES_PER_TEST // tests.count("\n")
    files = {f"tests/test_part_{n}.py": module for n in range(count)}
    files["app/config.py"] = _CONFIG
    files["pyproject.toml"] = (
        '[tool.isolation]\nconfigs = ["app.config:settings"]\nprotect = ["var"]\n'
    )
    project = generated.write(bench, "lint", files, Path(sys.executable))
    with fresh(project) as copy:
        if copy.run([bench.tool, "lint"]).expect(1).output.count("unnamed-leaf") != count:
            raise Unmeasured("lint did not report the one problem in each file")
        ours, parsing = side_by_side(
            copy, bench.repeats, [bench.tool, "lint"], [sys.executable, "-c", _PARSE], status=1
        )
    lines = count * module.count("\n")
    yield Row(f"{lines:,} lines", ours, parsing, "`ast.parse`", target="3 s")
