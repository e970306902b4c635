"""Each incident is red without its fix and green with it, on a copy of the example service."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from projects import shell_env

EXAMPLE = Path(__file__).parents[2] / "examples" / "service"
SNAPSHOT = "data/deployment-state/snapshot.json"
NO_PLUGIN = ("-p", "no:isolation_suite")
TWO_FOLDERS = ("tests/daemons/orchestrator", "tests/mcp")
SMOKE = "tests/mcp/test_smoke.py::test_snapshot_tools"
CULPRIT = "tests/daemons/orchestrator/test_bridge.py::test_reads_the_given_snapshot"
MEMORY = "tests/memory/test_memories.py::test_recalls_the_nearest_memory"


class Service:
    def __init__(self, root):
        self.root = root

    def run(self, *command, **variables):
        """As from a shell: nothing of the run that these tests are in is inherited."""
        env = shell_env("SERVICE_", "CHROMA_", "INCIDENT", "PYTHONPATH")
        return subprocess.run(
            [sys.executable, "-m", *command],
            cwd=self.root,
            env=env | {"PYTEST_ADDOPTS": os.environ["PYTEST_ADDOPTS"]} | variables,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def pytest(self, *args, red=(), **variables):
        """Exactly the `red` tests must fail. Returns the output."""
        done = self.run("pytest", "-q", "-rfE", *args, **variables)
        lines = map(str.split, done.stdout.splitlines())
        failed = {words[1] for words in lines if words[:1] in (["FAILED"], ["ERROR"])}
        assert (failed, done.returncode) == (set(red), int(bool(red))), done.stdout
        return done.stdout

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def canonical(self):
        files = (file for file in (self.root / "data").rglob("*") if file.is_file())
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}

    def go_stale(self):
        shutil.copy(self.root / "tests/stale-overlay.toml", self.root / "local.toml")


def collections(store):
    with closing(sqlite3.connect(f"file:{store}/chroma.sqlite3?mode=ro", uri=True)) as database:
        return sorted(name for (name,) in database.execute("select name from collections"))


@pytest.fixture
def service(tmp_path):
    local = shutil.ignore_patterns(
        ".*", "__pycache__", "local.toml", "chroma", "*.sqlite3", "*.txt"
    )
    return Service(shutil.copytree(EXAMPLE, tmp_path / "service", ignore=local))


@pytest.fixture
def production_server(service, isolated_chroma_server):
    """A real server, which the copy's table declares to be production."""
    declaration = f'[tool.isolation.chroma]\nproduction = ["{isolated_chroma_server.url}"]\n'
    with (service.root / "pyproject.toml").open("a") as file:
        file.write(declaration)
    return isolated_chroma_server


@pytest.mark.slow
def test_green_and_harmless_in_any_order(service):
    before = service.canonical()
    ids = [line for line in service.pytest("--collect-only").splitlines() if "::" in line]
    assert f"{len(ids)} passed" in service.pytest()
    assert f"{len(ids)} passed" in service.pytest(*reversed(ids))
    assert service.canonical() == before


def test_lint_is_clean_until_the_snapshot_goes(service):
    assert service.run("isolation_suite", "lint").returncode == 0
    file = CULPRIT.partition("::")[0]
    service.edit(file, 'config_snapshot(settings, "bridge.snapshot_path")', "pass")
    service.edit(file, "# isolation: ignore", "#")
    lines = service.run("isolation_suite", "lint").stdout.splitlines()
    rules = [line.split(": ")[1] for line in lines if line.startswith(file)]
    assert rules == ["unnamed-leaf", "restored-from-copy"]


def test_1_unguarded_the_live_snapshot_is_rewritten_and_looks_the_same(service):
    content, mtime = service.canonical()[service.root / SNAPSHOT]
    service.pytest(SMOKE, *NO_PLUGIN, INCIDENT="1")
    assert (service.root / SNAPSHOT).read_bytes() == content
    assert (service.root / SNAPSHOT).stat().st_mtime_ns != mtime


def test_1_is_refused(service):
    before = service.canonical()
    assert "IsolationError" in service.pytest(SMOKE, INCIDENT="1", red=[SMOKE])
    assert service.canonical() == before


def test_1_fixed_four_workers_have_four_snapshots(service):
    before = service.canonical()
    service.pytest("tests/mcp", "tests/graph", "-n4", "--dist=each", "--junitxml=report.xml")
    report = ElementTree.parse(service.root / "report.xml")
    paths = sorted(Path(p.get("value")) for p in report.iterfind(".//*[@name='snapshot_path']"))
    run_root = paths[0].parents[2]
    assert paths == [run_root / f"worker-{n}/deployment-state/snapshot.json" for n in range(4)]
    assert service.canonical() == before


def test_2_hides_in_the_full_run_and_shows_with_two_folders(service):
    service.pytest(INCIDENT="2")
    service.pytest(*TWO_FOLDERS, INCIDENT="2", red=[SMOKE])


def test_2_checking_the_resolved_leaf_fails_the_culprit(service):
    resolver = "service.incidents:checked_snapshot_path"
    service.edit("pyproject.toml", resolver, "service.config:settings.bridge.snapshot_path")
    service.pytest("tests/daemons/orchestrator", "tests/graph", SMOKE, INCIDENT="2", red=[CULPRIT])


def test_2_fixed(service):
    service.pytest(*TWO_FOLDERS)


def test_3_unguarded_a_test_collection_lands_in_production(service):
    service.pytest(MEMORY, *NO_PLUGIN, INCIDENT="3")
    assert collections(service.root / "data/chroma") == ["test-memory-1"]


def test_3_is_refused_before_the_store_is_opened(service):
    assert "IsolationError" in service.pytest(MEMORY, INCIDENT="3", red=[MEMORY])
    assert not (service.root / "data/chroma").exists()


@pytest.mark.slow
def test_3_on_a_server_lands_only_when_unguarded(service, production_server):
    variables = {"INCIDENT": "3", "SERVICE_CHROMA_URL": production_server.url}
    service.pytest(MEMORY, red=[MEMORY], **variables)
    assert collections(production_server.path) == []
    service.pytest(MEMORY, *NO_PLUGIN, **variables)
    assert collections(production_server.path) == ["test-memory-1"]


def test_3_sqlite_and_file_stores_are_refused_even_with_the_plugin_off(service):
    service.go_stale()
    before = service.canonical()
    writers = [
        "tests/graph/test_graph.py::test_links_are_kept_once_and_sorted",
        "tests/graph/test_graph.py::test_concept_is_learned_once",
    ]
    service.pytest(*writers, *NO_PLUGIN, red=writers)
    assert service.canonical() == before

    service.edit("service/storage.py", "    assert_test_write_isolated(path)\n", "")
    service.pytest(*writers, *NO_PLUGIN)
    assert {file.name for file in service.canonical().keys() - before.keys()} == {
        "graph.sqlite3",
        "concepts.txt",
    }


def test_4_the_first_guard_crashes_the_daemon(service):
    daemon = "tests/daemons/test_daemon.py::test_daemon_writes_its_own_collection"
    assert "a test may not write to" in service.pytest(daemon, INCIDENT="4", red=[daemon])


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.slow
def test_4_fixed_a_daemon_fills_a_new_collection_but_never_test_names_or_declared_data(
    service, isolated_chroma_server, request, declared
):
    server = request.getfixturevalue("production_server") if declared else isolated_chroma_server
    (service.root / "tests/test_start.py").write_text(
        "import os, subprocess, sys, pytest\n"
        "@pytest.mark.parametrize('name', ['memories', 'test-memory-1'])\n"
        "def test_start(name):\n"
        "    env = os.environ | {'SERVICE_COLLECTION': name}\n"
        "    command = [sys.executable, '-m', 'service.daemon']\n"
        "    subprocess.run(command, env=env, input=b'hello', check=True)\n"
    )
    refused = ["test-memory-1", *["memories"] * declared]
    red = [f"tests/test_start.py::test_start[{name}]" for name in refused]
    service.pytest("tests/test_start.py", red=red, SERVICE_CHROMA_URL=server.url)
    assert collections(server.path) == ["memories"] * (not declared)
