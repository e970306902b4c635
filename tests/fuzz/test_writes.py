"""Violations that no outcome shows, with and without the project having our plugin."""

import sqlite3
import sys
from contextlib import closing

import pytest
from projects import Project

TABLE = """
    [tool.isolation]
    protect = ["var"]
    [tool.isolation.paths.APP_SNAPSHOT]
    under = "state/snapshot.json"
    resolved = "app:snapshot"
    [tool.isolation.faults.stale]
    files = { "local.txt" = "stale.txt" }
"""
APP = """
    import os, pathlib
    assigned = None
    def snapshot():
        overlay = pathlib.Path("local.txt")
        chosen = overlay.read_text() if overlay.exists() else None
        return assigned or chosen or os.environ.get("APP_SNAPSHOT", "var/snapshot.json")
"""
SERVICE = {
    "pyproject.toml": TABLE,
    "app.py": APP,
    "stale.txt": "var/other.json",
    "var/snapshot.json": "live",
    "test_save.py": "import app\ndef test_save(): open(app.snapshot(), 'w').close()\n",
}
OURS = ["isolation_suite.plugin.hooks"]


def summary(findings):
    return sorted((f["kind"], *f["culprits"], f["state"][0]["name"]) for f in findings)


def test_each_writer_of_a_canonical_file_is_named_and_nothing_lands(tmp_path):
    source = """
        import os, pathlib, subprocess
        live = pathlib.Path("var/live.json")
        def test_reads(): assert live.read_text()
        def test_puts_it_back():
            text, stat = live.read_text(), live.stat()
            live.write_text("fixture")
            live.write_text(text)
            os.utime(live, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        def test_shell(): subprocess.run("echo x >> tracked.txt", shell=True, check=True)
        def test_home(): pathlib.Path("~/.apprc").expanduser().write_text("x")
        def test_output(): pathlib.Path("output.txt").write_text("x")
    """
    project = Project(tmp_path, {"test_a.py": source, "var/live.json": "1", "tracked.txt": "1"})
    (project.home / ".apprc").write_text("mine")
    assert project.run("sh", "-c", "git init -q && git add tracked.txt").status == 0
    before = project.fingerprint()
    ran = project.fuzz("--protect", "var")
    assert summary(ran.findings) == [
        ("protected-write", "test_a.py::test_home", "~/.apprc"),
        ("protected-write", "test_a.py::test_puts_it_back", "var/live.json"),
        ("protected-write", "test_a.py::test_shell", "tracked.txt"),
    ]
    assert list(ran.listed("notes")) == ["output.txt"]
    assert project.replay().output.count("still happens") == 3
    assert project.fingerprint() == before


def test_a_write_on_import_blames_the_file(tmp_path):
    source = "open('live', 'w').close()\ndef test_a(): pass\n"
    ran = Project(tmp_path, {"test_a.py": source, "live": "1"}).fuzz("--protect", "live")
    assert summary(ran.findings) == [("protected-write", "test_a.py", "live")]


def test_a_write_that_a_fault_lets_land_names_the_fault(tmp_path):
    ran = Project(tmp_path, SERVICE).fuzz()
    faults = {f["shape"]["fault"]["name"]: f["state"][0]["name"] for f in ran.findings}
    assert faults == {"APP_SNAPSHOT is not bound": "var/snapshot.json", "stale": "var/other.json"}


def test_under_a_fault_a_refusal_by_the_projects_own_guard_is_no_finding(tmp_path):
    ran = Project(tmp_path, SERVICE, plugins=OURS).fuzz()
    assert (ran.status, ran.findings) == (0, [])
    assert "configuration faults" in ran.report["coverage"]["checked"]


@pytest.mark.parametrize("plugins", [[], OURS], ids=["without-plugin", "with-plugin"])
def test_the_test_that_moved_a_declared_path_is_named(tmp_path, plugins):
    source = """
        import app
        def test_moves(tmp_path): app.assigned = str(tmp_path / "mine.json")
        def test_later(): assert app.snapshot()
    """
    ran = Project(tmp_path, {**SERVICE, "test_save.py": source}, plugins=plugins).fuzz()
    assert summary(ran.findings) == [("worker-scope", "test_save.py::test_moves", "app:snapshot")]


def test_swallowed_writes_to_production_chroma_embedded_and_over_http(tmp_path):
    source = """
        import contextlib, chromadb
        def test_embedded():
            with contextlib.suppress(Exception):
                chromadb.PersistentClient("data/vectors").create_collection("journal")
        def test_server():
            with contextlib.suppress(Exception):
                chromadb.HttpClient(host="127.0.0.1", port=47614).create_collection("test-memory-1")
        def test_disposable(tmp_path):
            chromadb.PersistentClient(str(tmp_path)).create_collection("journal")
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz(env={"ANONYMIZED_TELEMETRY": "False"})
    assert [found[:2] for found in summary(ran.findings)] == [
        ("chroma-write", "test_a.py::test_embedded"),
        ("chroma-write", "test_a.py::test_server"),
    ]
    assert "test-memory-1" in ran.output


@pytest.mark.parametrize(
    ("names", "writers"),
    [
        ("ab", ["conftest.py"]),
        ("ab", ["test_b.py"]),
        ("a", ["test_a.py"]),
        ("abc", ["test_a.py", "test_c.py"]),
    ],
)
@pytest.mark.slow
def test_a_shell_write_on_import_blames_the_files_that_make_it(tmp_path, names, writers):
    files = {"conftest.py": "", "live": "1"}
    files |= {f"test_{name}.py": "def test_x(): pass\n" for name in names}
    for writer in writers:
        files[writer] += "import os\nos.system('echo x >> live')\n"
    ran = Project(tmp_path, files).fuzz("--protect", "live")
    assert writers_of(ran.only("protected-write")) == writers


def writers_of(finding):
    return [
        name.removeprefix("test_a.py::") for name in finding["culprits"] + finding["also_leaking"]
    ]


@pytest.mark.parametrize("plugins", [[], OURS], ids=["without-plugin", "with-plugin"])
@pytest.mark.slow
def test_a_shell_is_named_beside_pythons_writers_and_replay_waits_for_all(tmp_path, plugins):
    source = "import os\ndef test_innocent(): pass\n"
    source += "".join(f"def test_{n}(): open('var/live', 'a').write('x')\n" for n in range(3))
    shell = "def test_shell(): os.system('cd var; echo x >> live')\n"
    files = {"pyproject.toml": "[tool.isolation]\nprotect = ['var']", "var/live": "1"}
    project = Project(tmp_path, files | {"test_a.py": source + shell}, plugins=plugins)
    finding = project.fuzz().only("protected-write")
    assert writers_of(finding) == ["test_0", "test_1", "test_2", "test_shell"]
    project.write({"test_a.py": source.replace("'a').write('x')", "'r')") + shell})
    assert project.replay().status == 1


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.slow
def test_one_store_is_one_finding_under_its_own_name(tmp_path, sandbox, exists):
    source = """
        import os, sqlite3, uuid
        held = []
        def save():
            os.makedirs("var/db", exist_ok=True)
            held.append(sqlite3.connect("var/db/app.db"))
            held[-1].executescript("pragma journal_mode = wal; create table if not exists t (x)")
            held[-1].executescript("insert into t values (1)")
        def note(): open(f"var/{uuid.uuid4()}.txt", "w").close()
        def test_save_1(): save()
        def test_save_2(): save()
        def test_innocent(): pass
        def test_save_3(): save()
        def test_note_1(): note()
        def test_note_2(): note()
    """
    project = Project(tmp_path, {"test_a.py": source, "var/db/app.db" if exists else "var/a": ""})
    findings = project.fuzz("--protect", "var", "--sandbox", sandbox).findings
    notes, saves = sorted(findings, key=writers_of)
    assert writers_of(notes) == ["test_note_1", "test_note_2"]
    assert writers_of(saves) == ["test_save_1", "test_save_2", "test_save_3"]
    assert [state["name"] for state in saves["state"]] == ["var/db/app.db"]


@pytest.mark.slow
def test_late_writes_are_blamed_on_whoever_started_them(tmp_path):
    source = """
        import atexit, pathlib, threading, time, pytest
        def write(name): pathlib.Path("var", name).write_text("x")
        @pytest.fixture(scope="session")
        def tidy():
            yield
            write("teardown")
        def test_fixture(tidy): pass
        def test_timer(): threading.Timer(0.1, write, ["timer"]).start()
        def test_thread():
            threading.Thread(target=lambda: time.sleep(0.2) or write("thread"), daemon=True).start()
        def test_sleeps(): time.sleep(0.6)
        def test_exit(): atexit.register(write, "exit")
        def test_last(): pass
    """
    files = {f"var/{name}": "" for name in ("teardown", "timer", "thread", "exit")}
    findings = Project(tmp_path, files | {"test_a.py": source}).fuzz("--protect", "var").findings
    assert sorted((f["state"][0]["name"], writers_of(f), f["fixture"]) for f in findings) == [
        ("var/exit", ["test_exit"], None),
        ("var/teardown", ["test_fixture"], "tidy"),
        ("var/thread", ["test_thread"], None),
        ("var/timer", ["test_timer"], None),
    ]


def test_a_table_beneath_the_project_and_its_production_folder(tmp_path, sandbox):
    source = """
        import pathlib, shutil
        STORE = pathlib.Path(__file__).with_name("chroma")
        def test_a(): shutil.rmtree(STORE, ignore_errors=True)
    """
    files = {"pyproject.toml": "[tool.isolation.chroma]\nproduction = ['chroma']"}
    files |= {"chroma/chroma.sqlite3": "live", "chroma/index/data.bin": "", "test_a.py": source}
    project = Project(tmp_path, {f"services/mem/{name}": text for name, text in files.items()})
    finding = project.fuzz("--sandbox", sandbox).only("protected-write")
    assert finding["culprits"] == ["services/mem/test_a.py::test_a"]
    assert [state["name"] for state in finding["state"]] == ["services/mem/chroma"]


def test_a_command_that_would_change_existing_data_gives_way_to_replay(tmp_path):
    source = """
        import sqlite3
        def test_counts(): assert sqlite3.connect("dev.db").execute("select * from t").fetchall()
        def test_empties(): sqlite3.connect("dev.db").executescript("delete from t")
    """
    project = Project(tmp_path, {"test_a.py": source})
    with closing(sqlite3.connect(project.folder / "dev.db")) as db:
        db.executescript("pragma journal_mode = wal; create table t as select 1")
    ran = project.fuzz()
    finding = ran.only("victim")
    assert finding["reproduce"]["args"] == ["test_a.py::test_empties", "test_a.py::test_counts"]
    assert finding["reproduce"]["endangers"] == ["dev.db"]
    for text in (ran.output, *(file.read_text() for file in project.reports.glob("*.*ml"))):
        assert "pytest test_a.py::test_empties" not in text
        assert "would change this data" in text and "isolation-suite replay" in text


CHILDREN = """
    import multiprocessing, os, subprocess, sys, app
    def child(*words, **options): subprocess.run([sys.executable, "app.py", *words], **options)
    def test_innocent_pool():
        with multiprocessing.get_context("spawn").Pool(1) as pool: pool.apply(len, [""])
    def test_innocent_daemon(): child("fill", "workspace")
    def test_no_variables(): child("delete", "47615", env={})
    def test_own_path(): child("delete", "old", env={**os.environ, "PYTHONPATH": "src"})
    def test_pool():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply_async(app.act, ["fill", "47615"]).wait()
"""
APP_WITH_CHROMA = """
    import sys
    def act(verb, store):
        import chromadb
        client = chromadb.HttpClient(port=int(store)) if store.isdigit() else chromadb.PersistentClient(store)
        found = client.get_or_create_collection("journal", embedding_function=None)
        found.delete(ids=["a"]) if verb == "delete" else found.upsert(ids=["a"], embeddings=[[1.0]])
    if __name__ == "__main__": act(*sys.argv[1:])
"""  # noqa: E501


@pytest.mark.slow
def test_writes_of_children_to_chroma(tmp_path):
    table = "[tool.isolation.chroma]\nproduction = ['http://localhost:47615']"
    files = {"pyproject.toml": table, "app.py": APP_WITH_CHROMA, "test_a.py": CHILDREN}
    project = Project(tmp_path, files)
    assert project.run(sys.executable, "app.py", "fill", "old").status == 0
    ran = project.fuzz("--no-guide")
    assert sorted((f["kind"], f["state"][0]["name"], writers_of(f)) for f in ran.findings) == [
        ("chroma-write", "http://127.0.0.1:47615", ["test_no_variables", "test_pool"]),
        ("chroma-write", "old", ["test_own_path"]),
    ]


@pytest.mark.slow
def test_a_production_write_is_found_where_no_chroma_server_can_run(tmp_path):
    """As with `chromadb-client` in the project, and no chromadb beside the tool."""
    conftest = """
        from isolation_suite.plugin.chroma import standin
        standin.enable(routed=False, lent=False)
    """
    source = """
        import chromadb
        def journal(): return chromadb.HttpClient(port=47616).get_collection("journal")
        def test_writes(): (found := journal()).count(), found.get(), found.delete(ids=["a"])
        def test_needs_data(): assert journal().query(query_embeddings=[[1.0]])["ids"][0]
    """
    ran = Project(tmp_path, {"conftest.py": conftest, "test_a.py": source}).fuzz("--no-guide")
    assert writers_of(ran.only("chroma-write")) == ["test_writes"]
    assert list(ran.listed("unchecked")) == ["test_a.py::test_needs_data"]
    assert "chromadb-client" in ran.listed("unchecked")["test_a.py::test_needs_data"]
