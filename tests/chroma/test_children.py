"""What the programs that a run starts may do to stores that hold data, and what is innocent."""

import re
import sys

import pytest

from isolation_suite.plugin.chroma.server import chroma_server

APP = """
    import os, sys
    import chromadb

    def connect(store):
        if store.isdigit():
            return chromadb.HttpClient("127.0.0.1", int(store))
        return chromadb.PersistentClient(store)

    def act(verb, store, name="journal"):
        found = connect(store).get_or_create_collection(name, embedding_function=None)
        if verb != "delete":
            found.upsert(ids=["a", "b"], embeddings=[[2.0], [2.0]])
        if verb != "fill":
            found.delete(ids=["a"])

    def quietly(*words):
        try: act(*words)
        except Exception: pass

    if __name__ == "__main__":
        act(*sys.argv[1:])
"""
SUITE = """
    import multiprocessing, os, shutil, socket, subprocess, sys, tempfile, time
    from contextlib import contextmanager, suppress
    from unittest import mock
    import chromadb, pytest
    import app

    LIVE, OLD = os.environ["LIVE"], os.environ["OLD"]

    def child(*words, **options):
        return subprocess.run([sys.executable, "app.py", *words], **options).returncode

    def test_bad_production_server(): child("delete", LIVE)
    def test_bad_new_collection_in_production(): child("fill", LIVE, "notes")
    def test_bad_production_folder(): child("delete", "var/live")
    def test_bad_old_server(): child("delete", OLD)
    def test_bad_old_folder(): child("delete", "var/old")
    def test_bad_overwriting(): child("fill", "var/old")
    def test_bad_own_path(): child("delete", LIVE, env={**os.environ, "PYTHONPATH": "src"})
    def test_bad_no_variables(): child("delete", OLD, env={})
    def test_bad_cleared_environment():
        with mock.patch.dict(os.environ, clear=True):
            child("delete", OLD)
    def test_bad_isolated_mode(): os.system(f"{sys.executable} -I app.py delete {OLD}")

    @pytest.mark.skipif(sys.platform != "linux", reason="the child finds its run through /proc")
    def test_bad_variables_cleared_by_a_shell():
        os.system(f"env -i {sys.executable} app.py delete {OLD}")

    @pytest.mark.skipif(sys.platform != "linux", reason="the child finds its run through /proc")
    def test_bad_shell_in_a_cleared_environment():
        with mock.patch.dict(os.environ, clear=True):
            os.system(f"{sys.executable} app.py delete {OLD}")

    def test_bad_forkserver():
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            pool.apply(app.quietly, ("delete", LIVE))

    def test_bad_unknown_request():
        client = app.connect(LIVE)
        where = "/tenants/default_tenant/databases/default_database/collections"
        path = f"{where}/{client.get_collection('journal').id}/delete"
        client._server._session.post(client._server._api_url + path, json={"ids": ["a"]})

    def test_bad_conditional_commit():
        import asyncio
        async def commit():
            client = await chromadb.AsyncHttpClient("127.0.0.1", int(LIVE))
            await client._server._make_request("post", "/collections/x/conditional/commit", json={})
        asyncio.run(commit())

    def test_bad_unknown_binding():
        admin = chromadb.AdminClient(chromadb.Settings(is_persistent=True, persist_directory="var/old"))
        admin._server.bindings.delete_collection("journal", "default_tenant", "default_database")

    def test_good_fresh_store():
        assert child("both", "workspace/chroma") == child("both", "workspace/chroma") == 0

    def test_good_copied_store():
        shutil.copytree("var/old", "workspace/copy")
        assert child("delete", "workspace/copy") == 0

    def test_good_new_collection():
        assert child("fill", OLD, "notes") == child("delete", OLD, "notes") == 0

    def test_good_reading():
        assert app.connect(LIVE).get_collection("journal").get()["ids"] == ["a"]
        audit = [sys.executable, "-m", "isolation_suite", "audit", "var/live"]
        assert subprocess.run(audit).returncode == 0

    def test_good_temporary_folder():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            assert child("both", folder, "test-child") == 0
            app.act("both", folder)

    @contextmanager
    def own_server(folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        program = os.path.join(os.path.dirname(sys.executable), "chroma")
        with subprocess.Popen([program, "run", "--host", "127.0.0.1", "--port", port, "--path", folder]) as server:
            try:
                while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", int(port))):
                    time.sleep(0.05)
                yield port
            finally:
                server.kill()

    def test_good_own_server():
        with own_server("workspace/served") as port:
            app.act("both", port, "test-memory")
            assert child("both", port, "test-memory") == 0

    def test_bad_own_server_on_old_data():
        with own_server("var/older") as port:
            app.act("delete", port)
"""  # noqa: E501
SEED = """
import chromadb, sys, app
for store in sys.argv[1:]:
    found = app.connect(store).create_collection("journal", embedding_function=None)
    found.add(ids=["a"], embeddings=[[1.0]])
"""
READ = """
import sys, app
for store in sys.argv[1:]:
    got = app.connect(store).get_collection("journal").get(include=["embeddings"])
    print(got["ids"], got["embeddings"].tolist())
"""


@pytest.fixture(scope="module")
def production():
    with chroma_server() as server:
        yield server


@pytest.fixture(scope="module")
def stocked(new_project, real_server, production):
    table = f'[tool.isolation.chroma]\nproduction = ["var/live", "{production.url}"]'
    project = new_project(table)
    project.write("app.py", APP)
    stores = ["var/live", "var/old", "var/older", production.port, real_server.port]
    assert project.python("-c", SEED, *stores).returncode == 0
    return project, stores


@pytest.fixture(scope="module")
def output(stocked, real_server, production):
    project, _ = stocked
    project.write("test_suite.py", SUITE)
    return project.pytest("--tb=short", LIVE=production.port, OLD=real_server.port).stdout


@pytest.mark.parametrize("name", re.findall(r"def (test_bad\w+)", SUITE))
def test_is_refused_and_charged(output, name):
    if f"SKIPPED test_suite.py::{name}" not in output:
        assert re.search(rf"^FAILED test_suite.py::{name}\b", output, re.M), output
        assert f"test_suite.py::{name}: refused " in output


@pytest.mark.parametrize("name", re.findall(r"def (test_good\w+)", SUITE))
def test_is_allowed(output, name):
    assert re.findall(rf"^(\w+) test_suite.py::{name}\b", output, re.M) == ["PASSED"], output


def test_no_record_was_lost(stocked, output):
    project, stores = stocked
    assert project.python("-c", READ, *stores).stdout == "['a'] [[1.0]]\n" * len(stores)


def test_a_stray_signal_stops_test_names_with_no_pytest_and_lets_a_daemon_write(stocked):
    project, _ = stocked
    test = """
        import unittest, app
        class Memory(unittest.TestCase):
            def test_it(self): app.act("fill", "var/live", "test-memory-1")
    """
    project.write("plain_test.py", test)
    ran = project.python("-m", "unittest", "plain_test", UNIT_TEST_MODE="true")
    assert (ran.returncode, "it is declared production" in ran.stdout) == (1, True)
    daemon = project.python("app.py", "both", "var/live", "memories", UNIT_TEST_MODE="true")
    assert daemon.returncode == 0, daemon.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is found through /proc")
def test_a_server_of_a_production_folder_is_production_and_can_be_read(new_project, production):
    project = new_project(f'[tool.isolation.chroma]\nproduction = ["{production.path}"]')
    project.write("app.py", APP)
    test = f"""
        import subprocess, sys, app
        def test_reads(): app.connect("{production.port}").list_collections()
        def test_child(): subprocess.run([sys.executable, "app.py", "fill", "{production.port}", "new"])
    """  # noqa: E501
    project.write("test_it.py", test)
    output = project.pytest().stdout
    assert "1 failed, 1 passed" in output
    assert f"{production.path}: it is declared production" in output


def test_a_child_of_collection_is_guarded_without_pytests_own_variables(stocked, real_server):
    """pytest 8.0 and 8.1 set none by then."""
    project, _ = stocked
    source = f"""
        import os, subprocess, sys
        os.environ.pop("PYTEST_VERSION", None)
        subprocess.run([sys.executable, "app.py", "delete", "{real_server.port}"])
    """
    project.write("early/test_early.py", source)
    ran = project.pytest("early")
    assert (ran.returncode, "test_early.py: refused delete" in ran.stdout) == (2, True)
