"""Projects that are written for a measure."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import dedent

from benchmarks import corpus
from benchmarks.bench import Bench
from benchmarks.harness import Project, warm

_TESTS_PER_FILE = 20
_FILES_PER_FOLDER = 10
_APP = """
    import logging
    import time

    # Half computing and half waiting, as when a large application is read from disk.
    _until = time.process_time() + {half}
    while time.process_time() < _until:
        pass
    time.sleep({half})

    settings = {{"currency": "EUR"}}
    connections = []
    log = logging.getLogger("app")


    class Client:
        retries = 3


    def total(count):
        return sum(range(count))
"""
_CONFTEST = """
    import hashlib
    import time

    import pytest

    def compute(seconds):
        until = time.process_time() + seconds
        while time.process_time() < until:
            hashlib.sha256(bytes(100_000))

    @pytest.fixture(scope="session")
    def schema():
        compute({once})

    @pytest.fixture(autouse=True)
    def transaction(schema):
        compute({each})
"""


@dataclass(frozen=True)
class _Plant:
    place: float
    """How far through the default order it comes."""
    name: str
    body: str

    def position(self, tests: int) -> int:
        return int(self.place * tests)

    def id(self, tests: int) -> str:
        return f"{_file(self.position(tests))}::test_{self.name}"


_CULPRIT = _Plant(0.55, "sets_currency", "app.settings['currency'] = 'USD'")
_VICTIM = _Plant(0.05, "needs_currency", "assert app.settings['currency'] == 'EUR'")
# The default order passes: each victim comes before its culprits, or after a cleaner.
_VICTIMS = (
    _VICTIM,
    _Plant(0.15, "needs_region", "assert 'APP_REGION' not in os.environ"),
    _Plant(0.25, "needs_retries", "assert app.Client().retries == 3"),
    _Plant(0.35, "needs_a_connection", "assert len(app.connections) < 2"),
    _Plant(0.95, "needs_logging", "assert not app.log.disabled"),
)
_OTHERS = (
    _CULPRIT,
    _Plant(0.62, "sets_region", "os.environ['APP_REGION'] = 'north'"),
    _Plant(0.72, "sets_retries", "app.Client.retries = 0"),
    _Plant(0.45, "opens_reader", "app.connections.append('reader')"),
    _Plant(0.85, "opens_writer", "app.connections.append('writer')"),
    _Plant(0.10, "silences_logging", "app.log.disabled = True"),
    _Plant(0.50, "resets_logging", "app.log.disabled = False"),
)


def write(bench: Bench, name: str, files: Mapping[str, str], python: Path) -> Project:
    folder = bench.cache / "generated" / name
    shutil.rmtree(folder, ignore_errors=True)
    for path, text in {"pytest.ini": "[pytest]\npythonpath = .\n", **files}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(dedent(text), encoding="utf-8")
    return Project(name, folder, python)


def planted(bench: Bench, tests: int, import_seconds: float, seconds: float = 0) -> Project:
    """Five causes among harmless tests: one is hidden by a cleaner, and one takes two culprits.

    The tests are made to compute for `seconds` in all, a thirtieth of it in a session fixture.
    """
    plants = {plant.position(tests): plant for plant in (*_VICTIMS, *_OTHERS)}
    files = {"app.py": _APP.format(half=import_seconds / 2)}
    if seconds:
        files["conftest.py"] = _CONFTEST.format(once=seconds / 30, each=seconds * 29 / 30 / tests)
    for n in range(tests):
        filler = _Plant(0, f"total_{n}", f"assert app.total({n % 50}) == {sum(range(n % 50))}")
        test = plants.get(n, filler)
        text = files.get(_file(n), "import os\n\nimport app\n")
        files[_file(n)] = f"{text}\n\ndef test_{test.name}():\n    {test.body}\n"
    name = f"planted-{tests}-tests-{import_seconds:g}-s" + f"-{seconds:g}-s" * bool(seconds)
    project = write(bench, name, files, corpus.plain_python(bench))
    warm(project)
    return replace(project, known=frozenset(victim.id(tests) for victim in _VICTIMS))


def one_cause(tests: int) -> tuple[str, str]:
    """A culprit of the planted suite, and its victim."""
    return _CULPRIT.id(tests), _VICTIM.id(tests)


def _file(position: int) -> str:
    number = position // _TESTS_PER_FILE
    return f"tests/area_{number // _FILES_PER_FOLDER:03}/test_part_{number:04}.py"
