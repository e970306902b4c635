import os
import socket
import sys
from contextlib import closing

import pytest
from projects import Project, needs_kernel_guard

from isolation_suite.model import finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.runner.runner import Runner

pytestmark = needs_kernel_guard
SUITE = """
    import asyncio, os, subprocess, sys, time
    from contextlib import contextmanager, suppress
    import chromadb, pytest
    from chromadb.errors import NotFoundError
    from isolation_suite.plugin.chroma.server import free_port

    SILENT, REAL = int(os.environ["SILENT"]), int(os.environ["REAL"])
    ROW = dict(ids=["a"], embeddings=[[1.0]])
    NO_MODEL = dict(embedding_function=None)

    def test_reads():
        client = chromadb.HttpClient("localhost", SILENT, tenant="acme", database="live")
        assert client.heartbeat() and client.list_collections(limit=5) == []
        assert client.get_collection("journal").count() == 0
        with pytest.raises(NotFoundError):
            client.get_collection("test-journal")

    def test_http():
        chromadb.HttpClient("localhost", SILENT).create_collection("test-memory-1", **NO_MODEL)

    def test_existing_collection():
        chromadb.HttpClient("localhost", SILENT).get_collection("journal").add(**ROW)

    def test_async():
        async def write():
            client = await chromadb.AsyncHttpClient(f"https://me:secret@localhost:{SILENT}/eu")
            await client.delete_collection("journal")
        asyncio.run(write())

    def test_cloud():
        client = chromadb.CloudClient(
            "acme", "live", "secret", cloud_host="localhost", cloud_port=SILENT
        )
        client.create_collection("notes", **NO_MODEL)

    def test_child():
        mine = chromadb.HttpClient("localhost", SILENT, database="test_db")
        subprocess.run([sys.executable, "-c", f'''if True:
            import chromadb
            client = chromadb.HttpClient("localhost", {SILENT}, database="test_db")
            client.create_collection("shared", embedding_function=None)
            client.set_database("default_database")
            client.create_collection("test-child", embedding_function=None)'''])
        assert [c.name for c in mine.list_collections()] == ["shared"]
        open("shared", "w").close()

    def test_stranger_is_never_reached():
        client = chromadb.HttpClient("localhost", REAL, database="test_db")
        client.create_collection("allowed", **NO_MODEL).add(**ROW)
        client.set_database("default_database")
        client.create_collection("refused", **NO_MODEL)

    @contextmanager
    def own_server(path):
        port = free_port()
        code = "import sys, time, chromadb_rust_bindings as b; time.sleep(0.3); b.cli(sys.argv[1:])"
        words = ["chroma", "run", "--host", "127.0.0.1", "--port", str(port), "--path", str(path)]
        server = subprocess.Popen([sys.executable, "-c", code, *words])
        try:
            yield chromadb.HttpClient("127.0.0.1", port)  # As the first poll of a fixture would.
        finally:
            server.kill()
            server.wait()

    def test_own_server():
        with own_server("scratch") as client:
            client.create_collection("mine", **NO_MODEL).add(**ROW)

    def test_own_server_on_production():
        with own_server("live") as client:
            client.create_collection("mine", **NO_MODEL)

    def test_once():
        client = chromadb.HttpClient("localhost", SILENT, database="test_again")
        client.create_collection("once", **NO_MODEL)

    def test_fixture(isolated_chroma_server):
        isolated_chroma_server.client().create_collection("mine", **NO_MODEL)
"""
ONCE = RunShape.of("test_suite.py::test_once")


@pytest.fixture(scope="module", params=["overlay", pytest.param("copy", marks=pytest.mark.slow)])
def runner(request, require, tmp_path_factory, real_server):
    table = '[tool.isolation.chroma]\nproduction = ["live"]'
    files = {"pyproject.toml": table, "test_suite.py": SUITE}
    project = Project(tmp_path_factory.mktemp("standin"), files)
    given, sandbox = finding.Project(str(project.folder), sys.executable), require(request.param)
    with socket.socket() as silent, pytest.MonkeyPatch.context() as patch:
        silent.bind(("127.0.0.1", 0))
        patch.setenv("SILENT", str(port := silent.getsockname()[1]))
        patch.setenv("REAL", str(real_server.port))
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("PYTEST_PLUGINS", "isolation_suite.plugin.hooks")
        with closing(Runner(given, jobs=1, timeout=60, hash_seed=1, sandbox=sandbox)) as runner:
            yield runner, port


@pytest.fixture(scope="module")
def ran(runner):
    run, breaches = runner[0].run(RunShape(), Method(finish=True)), {}
    for caught in run.caught:
        if caught.kind is Kind.CHROMA_WRITE:
            target = caught.target.replace(str(runner[1]), "PORT")
            breaches.setdefault(caught.owner.split("::")[1], []).append((target, caught.after))
    return run, run.output, breaches


@pytest.mark.parametrize(
    ("test", "target", "after"),
    [
        ("test_http", "http://127.0.0.1:PORT", "create_collection 'test-memory-1'"),
        ("test_existing_collection", "http://127.0.0.1:PORT", "add 'journal'"),
        ("test_async", "https://127.0.0.1:PORT/eu", "delete_collection 'journal'"),
        ("test_cloud", "https://127.0.0.1:PORT", "create_collection 'notes'"),
        ("test_child", "http://127.0.0.1:PORT", "create_collection 'test-child'"),
    ],
)
def test_a_write_is_judged_against_the_address_that_was_asked_for(ran, test, target, after):
    assert ran[2].get(test) == [(target, after)], ran[1]


@pytest.mark.parametrize("test", ["test_reads", "test_fixture", "test_own_server", "test_once"])
def test_the_innocent_pass_unblamed(ran, test):
    assert test not in ran[2]
    assert ran[0].failed(f"test_suite.py::{test}") is False, ran[0].failure(
        f"test_suite.py::{test}"
    )


def test_a_child_shares_its_parents_stand_in(ran):
    assert "shared" in {os.path.basename(change.path) for change in ran[0].changes}, ran[1]


def test_only_a_second_run_inherits_the_data(runner, ran):
    fresh, second = (
        runner[0].run(RunShape(ONCE.paths, ONCE.order, before=before), Method())
        for before in ((), (ONCE,))
    )
    assert fresh.failed(ONCE.order[0]) is False
    assert "already exists" in second.failure(ONCE.order[0])


def test_the_suites_own_server_is_judged_by_its_folder(ran):
    ((target, after),) = ran[2]["test_own_server_on_production"]
    assert (target.rpartition("/")[2], after) == ("live", "create_collection 'mine'")


def test_a_listener_that_the_suite_did_not_start_is_left_alone(ran, real_server):
    assert ran[2]["test_stranger_is_never_reached"] == [
        (real_server.url, "create_collection 'refused'")
    ]
    client = real_server.client()
    assert [d["name"] for d in client._admin_client.list_databases()] == ["default_database"]
    assert client.list_collections() == []
