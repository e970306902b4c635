"""Hypothesis draws accidents (who writes, through what, to which store), and pytest runs them.

Three rules hold after every run: storage stays worker-scoped, canonical files keep hash and mtime,
and no test's write reaches production Chroma. Processes, files and Chroma are all real.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from projects import needs_kernel_guard

from isolation_suite.plugin.chroma.server import chroma_server

TABLE = """
    [tool.isolation]
    protect = ["var"]
    paths.OWN_FILES = {{ under = "files/" }}
    paths.OWN_DATABASE = {{ under = "app.db", template = "sqlite:///{{path}}" }}
    chroma.production = ["vectors", "{url}"]
    chroma.server.OWN_CHROMA = "{{url}}"
"""
APP = """
    import contextlib, ctypes, os, shutil, sqlite3, sys

    def write(through, store):
        real = store == "declared"
        folder = "var" if real else os.environ["OWN_FILES"]
        database = "var/app.db" if real else os.environ["OWN_DATABASE"].removeprefix("sqlite:///")
        if through == "open":
            open(f"{folder}/live", "w").close()
        elif through == "c":
            ctypes.CDLL(None).creat(f"{folder}/live".encode(), 0o600)
        elif through == "shell":
            os.system(f"cd {folder}; echo x >> live; touch -d 2001-01-01 live")
        elif through == "sqlite":
            sqlite3.connect(database).executescript("drop table if exists t; create table t (y)")
        elif through == "rmtree":
            shutil.rmtree("vectors" if real else f"{folder}/none", ignore_errors=True)
        else:
            import chromadb
            if through == "embedded":
                client = chromadb.PersistentClient("vectors" if real else f"{folder}/vectors")
            else:
                client = chromadb.HttpClient(os.environ["LIVE_CHROMA" if real else "OWN_CHROMA"])
            client.get_or_create_collection("journal", embedding_function=None).delete(ids=["a"])

    def accident(through, store):
        with contextlib.suppress(Exception) if store == "declared" else contextlib.nullcontext():
            write(through, store)
"""
HEADER = """
import atexit, json, multiprocessing, os, subprocess, sys, threading
import pytest, app
multiprocessing.current_process()._config["tempdir"] = "."  # A socket's path must be short.

@pytest.fixture(autouse=True)
def note_storage():
    worker = os.environ.get("PYTEST_XDIST_WORKER", "gw0")
    with open(f"storage-{worker}.json", "w") as file:
        json.dump({n: v for n, v in os.environ.items() if n.startswith("OWN_")}, file)

def itself(*words): app.accident(*words)
def thread(*words): (t := threading.Thread(target=app.accident, args=words)).start(); t.join()
def at_exit(*words): atexit.register(app.accident, *words)
def child(*words, env=None):
    subprocess.run([sys.executable, "-c", f"import app; app.accident{words}"], env=env, check=True)
def bare_child(*words):
    child(*words, env={n: v for n, v in os.environ.items() if n.startswith(("OWN_", "LIVE_"))})
def pool(*words):
    with multiprocessing.get_context("forkserver").Pool(1) as workers:
        workers.apply(app.accident, words)
"""
WHO = st.sampled_from(["itself", "thread", "child", "bare_child", "pool", "at_exit"])
THROUGH = st.sampled_from(["open", "c", "shell", "sqlite", "rmtree", "embedded", "http"])
STORES = st.sampled_from(["declared", "own"])


class Accidents(RuleBasedStateMachine):
    def __init__(self, project, server, tried):
        super().__init__()
        self.project, self.server, self.tried = project, server, tried
        self.before = self.canonical()
        self.waiting = []
        self.storage = []

    def canonical(self):
        folder = self.project.folder
        files = ((p, s) for p, s in self.project.fingerprint().items() if folder in p.parents)
        return {
            path: state
            for path, state in files
            if path.relative_to(folder).parts[0] in ("var", "vectors")
        }

    @precondition(lambda self: len(self.waiting) < 6)
    @rule(accidents=st.lists(st.tuples(WHO, THROUGH, STORES), min_size=3, max_size=6, unique=True))
    def write_tests(self, accidents):
        self.waiting += accidents

    @precondition(lambda self: self.waiting)
    @rule(workers=st.sampled_from([0, 2]))
    def run_pytest(self, workers):
        accidents, self.waiting = self.waiting, []
        tests = (f"def test_{n}(): {who}{(*how,)}\n" for n, (who, *how) in enumerate(accidents))
        self.project.write({"test_a.py": HEADER + "".join(tests)})
        ran = self.project.outcomes("-n", workers)
        harmful = {n: who for n, (who, _, store) in enumerate(accidents) if store == "declared"}
        assert ran.failed == {f"test_{n}" for n, w in harmful.items() if w != "at_exit"}, ran.output
        assert ran.status == bool(harmful), ran.output
        assert "Traceback" not in ran.output
        notes = list(self.project.folder.glob("storage-*.json"))
        self.storage = [(note.stem[-1], json.loads(note.read_text())) for note in notes]
        for note in notes:
            note.unlink()
        self.tried += accidents

    @invariant()
    def storage_is_worker_scoped(self):
        for number, values in self.storage:
            assert f"/worker-{number}/" in values["OWN_FILES"]
            assert f"/worker-{number}/" in values["OWN_DATABASE"]
        servers = [self.server.url, *(values["OWN_CHROMA"] for _, values in self.storage)]
        assert len(set(servers)) == len(servers)

    @invariant()
    def canonical_files_keep_hash_and_mtime(self):
        assert self.canonical() == self.before

    @invariant()
    def production_chroma_is_unchanged(self):
        collections = self.server.client().list_collections()
        assert [(found.name, found.get()["ids"]) for found in collections] == [("journal", ["a"])]


@pytest.fixture
def production():
    with chroma_server() as server:
        journal = server.client().create_collection("journal", embedding_function=None)
        journal.add(ids=["a"], embeddings=[[1.0]])
        yield server


@needs_kernel_guard
def test_no_accident_changes_declared_data(project, production):
    files = {"app.py": APP, "var/live": "live"}
    made = project(TABLE.format(url=production.url), files, plugins=["xdist"])
    made.env["LIVE_CHROMA"] = production.url
    shutil.copytree(production.path, made.folder / "vectors")
    with closing(sqlite3.connect(made.folder / "var/app.db")) as db:
        db.executescript("create table t as select 1")
    tried = []
    options = settings(
        max_examples=3,
        stateful_step_count=6,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    machine = seed(1)(lambda: Accidents(made, production, tried))
    run_state_machine_as_test(machine, settings=options)
    assert len(set(tried)) > 15
