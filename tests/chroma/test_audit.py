import shutil
import socket
import sqlite3
from contextlib import closing

import pytest

from isolation_suite.cli.main import main
from isolation_suite.plugin.chroma import inventory

FOUND = [
    "default_tenant/default_database/Test_x",
    "default_tenant/default_database/test-memory-1",
    "default_tenant/second/unit_test",
]


@pytest.fixture(scope="module")
def filled(real_server):
    client = real_server.client()
    admin = client._admin_client
    admin.create_tenant("acme")
    admin.create_database("live", "acme")
    admin.create_database("second")
    admin.create_database("empty")
    for place in [*FOUND, "default_tenant/second/latest", "acme/live/test-session-1"]:
        tenant, database, name = place.split("/")
        client.set_tenant(tenant, database)
        client.create_collection(name, embedding_function=None)
    return real_server


@pytest.fixture
def folder(filled, tmp_path):
    return shutil.copytree(filled.path, tmp_path / "odd ?#% name")


@pytest.fixture
def audit(capsys):
    def run(*args):
        status = main(["audit", *map(str, args)])
        captured = capsys.readouterr()
        return status, (captured.out + captured.err).splitlines()

    return run


def witness(folder):
    paths = [folder, *folder.rglob("*")]
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def test_a_folder_is_listed_whole_and_unchanged_without_chromadb(folder, new_project):
    before = witness(folder)
    ran = new_project().python(
        "-c",
        "import sys; sys.modules['chromadb'] = None;"
        "from isolation_suite.cli.main import main; sys.exit(main())",
        *("audit", folder),
    )
    summary = "4 test-named of 5 collections in 4 databases."
    assert ran.stdout.splitlines() == ["acme/live/test-session-1", *FOUND, summary]
    assert ran.returncode == 1
    assert witness(folder) == before


@pytest.mark.parametrize("still_open", [False, True])
def test_wal_mode_is_read_to_its_end_and_gains_no_sidecar(folder, audit, still_open):
    with closing(sqlite3.connect(folder / "chroma.sqlite3", isolation_level=None)) as store:
        store.execute("pragma journal_mode = wal")
        store.execute("update collections set name = 'test-new' where name = 'latest'")
        if not still_open:
            store.close()
        before = witness(folder)
        assert "default_tenant/second/test-new" in audit(folder)[1]
        assert witness(folder) == before


def test_names_stay_text(folder, audit):
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as store, store:
        store.execute("update collections set name = ? where name = 'latest'", ["test\x1b[2J\n"])
    assert r"default_tenant/second/test\x1b[2J\n" in audit(folder / "chroma.sqlite3")[1]


def test_the_projects_test_words_decide(folder, new_project):
    project = new_project('[tool.isolation.chroma]\ntest_words = ["fake"]')
    ran = project.python("-m", "isolation_suite", "audit", folder)
    assert (ran.returncode, ran.stdout) == (0, "0 test-named of 5 collections in 4 databases.\n")


def test_a_server_is_listed_page_by_page_and_unchanged(filled, audit, monkeypatch):
    monkeypatch.setattr(inventory, "PAGE", 1)
    before = witness(filled.path)
    status, lines = audit(f"{filled.url}/api/v2/")
    assert (status, lines[:-1]) == (1, FOUND)
    assert "in 3 databases" in lines[-1]
    assert "checked default_tenant (see --tenant)" in lines[-1]
    assert audit(filled.url, "--tenant", "acme")[1][:-1] == ["acme/live/test-session-1"]
    assert audit(filled.url, "--database", "empty")[0] == 0
    assert witness(filled.path) == before


@pytest.mark.parametrize("option", ["--tenant", "--database"])
def test_a_misspelt_name_is_not_called_clean(filled, audit, option):
    assert audit(filled.url, option, "misspelt")[0] == 2


def test_what_is_no_store_is_bad_usage(tmp_path, audit):
    assert audit(tmp_path / "absent")[0] == audit(tmp_path)[0] == 2
    assert list(tmp_path.iterdir()) == []
    for content in (b"", b"not a database" * 20):
        (tmp_path / "chroma.sqlite3").write_bytes(content)
        assert audit(tmp_path)[0] == 2
    assert audit("http://127.0.0.1:port")[0] == audit(tmp_path.as_uri())[0] == 2


def test_a_silent_server_is_bad_usage_and_its_password_is_not_shown(audit):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        status, lines = audit(f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}")
    assert status == 2
    assert "Cannot reach http://127.0.0.1:" in lines[0]
    assert "secret" not in lines[0]
