"""Canonical files stay as they are, their writers are named, and nobody else is."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest
from projects import Project


def database(path, *, wal=False):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript("pragma journal_mode=wal;" * wal + "create table t(n);")


def blamed(ran):
    assert {finding["kind"] for finding in ran.findings} <= {"protected-write"}, ran.output
    names = (name for f in ran.findings for name in (*f["culprits"], *f["also_leaking"]))
    return {name.partition("::test_")[2] for name in names}


def test_a_wal_reader_changes_nothing_but_a_write_left_in_the_wal_does(tmp_path, sandbox):
    suite = """
        import subprocess, sys

        def run(sql):
            code = f"import os, sqlite3; c = sqlite3.connect('data/a.db'); c.executescript({sql!r})"
            subprocess.run([sys.executable, "-Sc", code + "; os._exit(0)"], check=True)

        def test_reads(): run("select * from t")
        def test_writes(): run("insert into t values (1)")
    """
    project = Project(tmp_path, {"test_a.py": suite})
    database(project.folder / "data" / "a.db", wal=True)

    ran = project.fuzz("--sandbox", sandbox, "--protect", "data", "--no-guide")

    assert blamed(ran) == {"writes"}, ran.output


def test_a_protected_file_of_several_gigabytes_is_not_read_or_copied(tmp_path, sandbox):
    suite = """
        def test_reads():
            with open("data/huge", "rb") as file:
                assert file.read(1) == b"\\0"
    """
    project = Project(tmp_path, {"test_a.py": suite, "data/huge": ""})
    free = shutil.disk_usage(tmp_path).free
    os.truncate(
        project.folder / "data" / "huge", max(free, 2**32) * 2
    )  # Sparse, and too big to copy.

    ran = project.fuzz("--sandbox", sandbox, "--protect", "data", "--budget", 60)

    assert ran.status == 0, ran.output


def test_failures_that_the_sandbox_causes_are_unchecked(tmp_path, sandbox):
    """`outside` is only visible because it is on PATH, and is read-only in both sandboxes."""
    outside = tmp_path / "outside"
    database(outside / "a.db")
    suite = f"""
        import os, sqlite3, subprocess
        from unittest import mock
        DB = {str(outside / "a.db")!r}

        def test_append(): open(DB, "a").close()
        def test_chmod(): os.chmod(DB, 0o600)
        def test_sqlite(): sqlite3.connect(DB).execute("insert into t values (1)")
        def test_program(): subprocess.run(["touch", DB], check=True, capture_output=True)
        def test_renames_a_folder(): os.rename("folder", "other"), os.rename("other", "folder")
        def test_mock(): mock.Mock(side_effect=OSError(30, "Read-only file system", "x"))()
        def test_missing(): open("missing")
    """
    project = Project(tmp_path, {"test_a.py": suite, "folder/file": ""})

    ran = project.fuzz("--sandbox", sandbox, env={"PATH": f"{os.environ['PATH']}:{outside}"})

    refused = ["append", "chmod", "sqlite", "program"]
    refused += ["renames_a_folder"] * (sandbox == "overlay")
    assert (ran.status, ran.findings) == (3, []), ran.output
    assert set(ran.listed("unchecked")) == {f"test_a.py::test_{name}" for name in refused}
    assert set(ran.listed("always_failing")) == {"test_a.py::test_mock", "test_a.py::test_missing"}


@contextmanager
def producer(path):
    """Appends numbered lines for as long as the block lasts."""
    done, lines = threading.Event(), []

    def produce():
        while not done.wait(0.02):
            lines.append(f"{len(lines)}\n")
            with path.open("a") as file:
                file.write(lines[-1])

    path.touch()
    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert lines and path.read_text() == "".join(lines)


@pytest.mark.slow
def test_writers_are_named_while_a_producer_goes_unharmed(tmp_path, sandbox):
    data = tmp_path / "project" / "data"
    suite = f"""
        import os, sqlite3, subprocess
        from contextlib import closing
        from pathlib import Path
        REAL = {str(data)!r}

        def shell(command):
            subprocess.run(command, shell=True, check=True)

        def insert(path):
            with closing(sqlite3.connect(path)) as db, db:
                db.execute("insert into t values (1)")

        def test_python(): Path("data/a.txt").write_text("x")
        def test_python_absolute(): Path(REAL, "b.txt").write_text("x")
        def test_sqlite(): insert("data/a.db")
        def test_sqlite_absolute(): insert(REAL + "/b.db")
        def test_shell(): shell("echo x >> data/c.txt")
        def test_shell_absolute(): shell(f"echo x >> {{REAL}}/d.txt")
        def test_reads_the_feed(): Path("data/feed").read_text(), Path(REAL, "feed").read_text()
    """
    files = {f"data/{name}.txt": "real" for name in "abcd"}
    project = Project(tmp_path, {**files, "test_a.py": suite})
    for name in ("a.db", "b.db"):
        database(data / name)
    before = project.fingerprint()

    with producer(data / "feed"):
        ran = project.fuzz("--sandbox", sandbox, "--protect", "data")

    (data / "feed").unlink()
    assert project.fingerprint() == before
    ways = ("python", "sqlite", "shell")
    # SQLite opens a file alike to read and to write, so a copy can only say that it did not check.
    refused = {"sqlite_absolute"} if sandbox == "copy" else set()
    assert blamed(ran) == {*ways, *(f"{way}_absolute" for way in ways)} - refused, ran.output
    assert refused <= {name.partition("::test_")[2] for name in ran.listed("unchecked")}
    assert not ran.listed("always_failing") and "data/feed" not in ran.output


def test_a_swallowed_write_by_the_real_path_is_never_clean(tmp_path, sandbox):
    data = tmp_path / "project" / "data"
    suite = f"""
        import contextlib, os, sqlite3
        def quietly(command): os.system(f"cd {data}; {{command}} 2>/dev/null")

        def test_appends(): quietly("echo x >> a")
        def test_deletes(): quietly("rm -f b")
        def test_touches(): quietly("touch c")
        def test_moves(): quietly("mv d ..")
        def test_creates(): quietly("mkdir new")
        def test_changes_nothing(): quietly("cat a; mkdir -p . ../data; rm -f missing")
        def test_sqlite():
            with contextlib.suppress(sqlite3.Error):
                sqlite3.connect("{data}/e.db").executescript("insert into t values (1)")
    """
    project = Project(tmp_path, {"test_a.py": suite} | {f"data/{n}": "real" for n in "abcd"})
    database(data / "e.db")
    before = project.fingerprint()

    ran = project.fuzz("--sandbox", sandbox, "--protect", "data", "--no-guide")

    assert project.fingerprint() == before
    writers = {"appends", "deletes", "touches", "moves", "creates"}
    assert blamed(ran) == writers | ({"sqlite"} if sandbox == "overlay" else set()), ran.output
    assert ("data/e.db" in ran.listed("unchecked")) == (sandbox == "copy")


def test_a_reader_of_a_live_wal_database_is_not_blamed(tmp_path, sandbox):
    suite = """
        import sqlite3
        from contextlib import closing

        def run(statement):
            with closing(sqlite3.connect("data/live.db")) as db, db:
                return db.execute(statement).fetchall()

        def test_reads(): assert run("select * from t")[0] == (1,)
        def test_writes(): run("insert into t values (2)")
    """
    project = Project(tmp_path, {"test_a.py": suite})
    database(project.folder / "data/live.db", wal=True)
    with closing(sqlite3.connect(project.folder / "data/live.db", isolation_level=None)) as live:
        live.execute("insert into t values (1)")
        ran = project.fuzz("--sandbox", sandbox, "--protect", "data")
        assert live.execute("select * from t").fetchall() == [(1,)]
    assert blamed(ran) == {"writes"}, ran.output


def test_embedded_chroma_is_refused_by_either_path(tmp_path, sandbox):
    suite = f"""
        import chromadb
        def test_relative(): chromadb.PersistentClient("data/store")
        def test_absolute(): chromadb.PersistentClient({str(tmp_path / "project/data/store")!r})
    """
    project = Project(tmp_path, {"test_a.py": suite, "data/store/chroma.sqlite3": ""})
    before = project.fingerprint()
    ran = project.fuzz("--sandbox", sandbox, "--protect", "data")
    assert project.fingerprint() == before
    finding = ran.only("chroma-write")
    assert sorted(finding["culprits"] + finding["also_leaking"]) == [
        "test_a.py::test_absolute",
        "test_a.py::test_relative",
    ]
