import re
import tomllib

import pytest

from isolation_suite.plugin.chroma.stores import Address, Server

APP = """
    import chromadb

    def remember(client, name):
        found = client.get_or_create_collection(name, embedding_function=None)
        found.upsert(ids=["a"], embeddings=[[1.0]])
"""
WAYS = """
    import os, subprocess, sys
    from contextlib import suppress
    import chromadb, pytest
    from chromadb.api import ServerAPI
    from chromadb.config import Settings, System
    from app import remember

    PORT = int(os.environ["PORT"])
    SEGMENT = "chromadb.api.segment.SegmentAPI"

    def daemon(name):
        code = f"from app import *; remember(chromadb.HttpClient('localhost', {PORT}), {name!r})"
        return subprocess.run([sys.executable, "-c", code]).returncode

    def test_bad_fork():  # First: a fork of a process with an embedded client can hang.
        if not (pid := os.fork()):
            with suppress(Exception):
                remember(chromadb.HttpClient("localhost", PORT), "from-a-fork")
            os._exit(0)
        os.waitpid(pid, 0)

    def test_good_daemon():
        assert daemon("memories") == 0

    def test_bad_daemon():
        daemon("test-memory-1")

    def test_good_reads():
        found = chromadb.HttpClient("localhost", PORT).get_collection("memories")
        assert found.query(query_embeddings=[[1.0]])["ids"] == [found.get()["ids"]] == [["a"]]

    def test_bad_swallowed():
        with suppress(Exception):
            chromadb.PersistentClient("data/vectors")

    def test_bad_retried():
        with pytest.raises(Exception, match="refused open"):
            chromadb.PersistentClient("data/vectors")

    def test_bad_ephemeral_redirected_by_variables(monkeypatch):
        monkeypatch.setenv("CHROMA_API_IMPL", "chromadb.api.fastapi.FastAPI")
        monkeypatch.setenv("CHROMA_SERVER_HOST", "localhost")
        monkeypatch.setenv("CHROMA_SERVER_HTTP_PORT", str(PORT))
        remember(chromadb.EphemeralClient(), "redirected")

    def test_bad_client_made_persistent(monkeypatch):
        monkeypatch.setenv("IS_PERSISTENT", "true")
        chromadb.Client(Settings())

    def test_bad_symlink(tmp_path):
        (tmp_path / "link").symlink_to(os.path.abspath("data"))
        chromadb.PersistentClient(tmp_path / "link" / "vectors")

    def test_bad_look_alike():
        chromadb.PersistentClient("test_chroma/../latest")

    def test_bad_legacy_backend():
        chromadb.PersistentClient("data/vectors", Settings(chroma_api_impl=SEGMENT))

    def test_bad_admin():
        chromadb.AdminClient(Settings(is_persistent=True, persist_directory="live"))

    def test_bad_system_without_a_client():
        System(Settings(is_persistent=True, persist_directory="live")).instance(ServerAPI)

    def test_bad_database_argument():
        client = chromadb.HttpClient("localhost", PORT)
        client._server._add(["b"], client.get_collection("memories").id, [[1.0]], database="test")

    def test_good_test_database():
        chromadb.AdminClient(Settings(is_persistent=True, persist_directory="shared")
                             ).create_database("unit_test")
        remember(chromadb.PersistentClient("shared", database="unit_test"), "memories")

    def test_bad_settings_reused():
        settings = Settings()
        chromadb.AdminClient(Settings(is_persistent=True, persist_directory="other")
                             ).create_database("unit_test")
        client = chromadb.PersistentClient("other", settings, database="unit_test")
        client.get_settings().is_persistent = False
        client.set_database("default_database")
        remember(client, "memories")

    def test_bad_relative_path_after_chdir(tmp_path, monkeypatch):
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            client = chromadb.PersistentClient("data/vectors")
            remember(client, "memories")
        remember(client, "memories")

    def test_good_disposable(tmp_path):
        for client in (
            chromadb.EphemeralClient(),
            chromadb.RustClient(str(tmp_path / "rust")),
            chromadb.PersistentClient(tmp_path),
            chromadb.PersistentClient("test_chroma"),
        ):
            remember(client, "memories")
            client.delete_collection("memories")
"""


@pytest.fixture(scope="module")
def ways(new_project, real_server):
    project = new_project('[tool.isolation.chroma]\nproduction = ["live"]')
    project.write("app.py", APP)
    project.write("test_ways.py", WAYS)
    return project, project.pytest("--tb=short", PORT=real_server.port).stdout


@pytest.mark.parametrize("name", re.findall(r"def (test_bad\w+)", WAYS))
def test_is_refused_and_named(ways, name):
    assert re.search(rf"^(FAILED|ERROR) test_ways.py::{name}\b", ways[1], re.M)
    assert f"test_ways.py::{name}: refused " in ways[1]


@pytest.mark.parametrize("name", re.findall(r"def (test_good\w+)", WAYS))
def test_is_allowed(ways, name):
    assert re.findall(rf"^(\w+) test_ways.py::{name}\b", ways[1], re.M) == ["PASSED"]


def test_only_the_daemons_production_name_landed(ways, real_server):
    assert [(c.name, c.count()) for c in real_server.client().list_collections()] == [
        ("memories", 1)
    ]
    assert not [
        name for name in ("data", "live", "latest", "chroma") if (ways[0].root / name).exists()
    ]
    assert "refused get_or_create_collection 'test-memory-1'" in ways[1]


def test_holds_unconfigured_and_the_suggested_line_works(new_project):
    project = new_project()
    project.write("other.ini", "[pytest]")
    project.write(
        "tests/unit/test_it.py",
        "import chromadb\ndef test_it(): chromadb.PersistentClient('../../dätä \"x\"')",
    )
    args = ("--noconftest", "-c", "../../other.ini", "--tb=short")
    refused = project.pytest(*args, cwd="tests/unit")
    assert refused.returncode == 1
    table = "\n".join(
        re.search(r"(\[tool.isolation.chroma])\n.*?(disp.*)", refused.stdout).groups()
    )
    assert tomllib.loads(table)["tool"]["isolation"]["chroma"] == {"disposable": ['dätä "x"']}
    project.write("pyproject.toml", table)
    assert project.pytest(*args, cwd="tests/unit").returncode == 0


def test_arms_after_chromadb_was_imported_and_a_client_made(new_project):
    project = new_project()
    project.write("app.py", APP)
    ran = project.python(
        "-c",
        "from app import *; client = chromadb.PersistentClient('data');"
        "old = client.create_collection('older', embedding_function=None);"
        "from isolation_suite.plugin.chroma import internals; internals.arm();"
        "import os; os.environ['UNIT_TEST_MODE'] = 'true';"
        "old.add(ids=['a'], embeddings=[[1.0]]); remember(client, 'memories'); print('written');"
        "remember(client, 'Unit_Test')",
    )
    assert "written\n" in ran.stdout
    assert "refused get_or_create_collection 'Unit_Test'" in ran.stdout


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://user:secret@LocalHost:8000/api/v2", "http://127.0.0.1:8000"),
        ("http://[::1]:8000/", "http://127.0.0.1:8000"),
        ("https://db.example./staging/api/v2?key=secret", "https://db.example:443/staging"),
    ],
)
def test_addresses_are_normalised_and_lose_their_credentials(url, shown):
    assert str(Address.parse(url)) == shown


@pytest.mark.parametrize(
    ("key", "entry", "standing"),
    [
        ("disposable", "http://db.example:8000", "DISPOSABLE"),
        ("disposable", "http://db.example:*", "DISPOSABLE"),
        ("disposable", "http://db.example:8000/live", "DISPOSABLE"),
        ("disposable", "http://db.example", "UNDECLARED"),
        ("disposable", "http://db.example:800", "UNDECLARED"),
        ("disposable", "http://db.example:8000/li", "UNDECLARED"),
        ("production", "https://db.example", "PRODUCTION"),
        ("production", "http://db.example:8001", "UNDECLARED"),
    ],
)
def test_declared_addresses(monkeypatch, tmp_path, key, entry, standing):
    from isolation_suite.plugin import context
    from isolation_suite.plugin.settings import ChromaSettings, Settings

    table = Settings(tmp_path, chroma=ChromaSettings(**{key: (entry,)}))
    with monkeypatch.context() as patch:
        patch.setattr(context, "settings", lambda: table)
        patch.setattr(context.current_run(), "production", table.data)
        server = Server(Address.parse("http://db.example:8000/live/api/v2"))
        assert server.verdict()[0].name == standing
