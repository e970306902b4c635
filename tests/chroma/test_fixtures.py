import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.plugin.chroma import server


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_workers_get_their_own_clean_stores_whatever_the_shell_says(new_project, real_server):
    project = new_project()
    project.write(
        "test_it.py",
        """
        import json, os, subprocess, sys
        import pytest

        @pytest.mark.parametrize("turn", range(2))
        def test_clean(isolated_chroma, isolated_chroma_path, isolated_chroma_server, turn):
            server = isolated_chroma_server
            for client in (isolated_chroma, server.client()):
                assert client.list_collections() == []
                found = client.create_collection("test-memory-1", embedding_function=None)
                found.add(ids=["a"], embeddings=[[1.0]])
            with open(f"{os.environ['PYTEST_XDIST_WORKER']}.json", "w") as file:
                json.dump([server.port, str(server.path), str(isolated_chroma_path)], file)
        """,
    )
    ran = project.pytest(
        *("-p", "xdist", "-n", "2", "--dist", "each"),
        CHROMA_API_IMPL="chromadb.api.fastapi.FastAPI",
        CHROMA_SERVER_HOST="localhost",
        CHROMA_SERVER_HTTP_PORT=real_server.port,
        CHROMA_PERSIST_PATH=project.root / "live",
    )
    assert "4 passed" in ran.stdout, ran.stdout
    first, second = (json.loads((project.root / f"gw{n}.json").read_text()) for n in (0, 1))
    assert not set(first) & set(second)
    for port, *folders in (first, second):
        assert not listens(port)
        assert not any(map(os.path.exists, folders))
    assert real_server.client().list_collections() == []
    assert not (project.root / "live").exists()


def test_a_child_may_write_test_names_to_our_server(isolated_chroma_session_server):
    ours = isolated_chroma_session_server
    code = (
        f"import chromadb; chromadb.HttpClient('localhost', {ours.port})"
        ".create_collection('test-child', embedding_function=None)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    ours.client().delete_collection("test-child")


def test_the_server_goes_when_pytest_is_killed_though_a_fork_lives_on(new_project, tmp_path):
    project = new_project()
    project.write(
        "test_it.py",
        """
        import os, time
        def test_it(isolated_chroma_server):
            if fork := os.fork():
                print("\\nup", fork, isolated_chroma_server.port, isolated_chroma_server.path)
            time.sleep(120)
            os._exit(0)
        """,
    )
    with project.start("-u", "-m", "pytest", "-s", TMPDIR=tmp_path) as run:
        line = next(line for line in run.stdout if line.startswith("up "))
        fork, port, path = line.strip().split(" ", 3)[1:]
        try:
            assert listens(int(port))
            run.kill()
            for _ in range(1000):
                if not listens(int(port)):
                    break
                time.sleep(0.02)
            assert not listens(int(port))
            assert not Path(path).exists()
        finally:
            run.kill()
            os.kill(int(fork), signal.SIGKILL)


def test_a_stranger_on_the_port_is_not_taken_for_ours(real_server, monkeypatch):
    ports = iter([real_server.port, server.free_port()])
    monkeypatch.setattr(server, "free_port", lambda: next(ports))
    with server.chroma_server() as ours:
        assert ours.port != real_server.port
        assert ours.client().heartbeat()


def test_a_server_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "chromadb_rust_bindings.py").write_text("raise ImportError('thin client')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(UsageError, match="thin client"), server.chroma_server(tmp_path):
        pass
    assert not list(tmp_path.glob("chroma-server-*"))


def test_variables_are_bound_to_each_workers_server(new_project, real_server):
    project = new_project("""
        [tool.isolation.chroma.server]
        MEMORY_HOST = "{host}"
        MEMORY_PORT = "{port}"
        MEMORY_URL = "{url}/api/v2"
    """)
    project.write(
        "test_it.py",
        """
        import os, chromadb
        CLIENT = chromadb.HttpClient(os.environ["MEMORY_HOST"], int(os.environ["MEMORY_PORT"]))

        def test_it(isolated_chroma_server):
            assert os.environ["MEMORY_URL"] == isolated_chroma_server.url + "/api/v2"
            CLIENT.create_collection("memories", embedding_function=None)
            assert isolated_chroma_server.client().count_collections() == 1
            open(f"{isolated_chroma_server.port}.port", "x").close()
        """,
    )
    ran = project.pytest("-p", "xdist", "-n2", "--dist=each", MEMORY_PORT=real_server.port)
    assert "2 passed" in ran.stdout, ran.stdout
    assert [listens(int(file.stem)) for file in project.root.glob("*.port")] == [False, False]
    assert real_server.client().list_collections() == []


def test_an_older_chromadb_is_named_as_the_cause(new_project):
    project = new_project()
    source = "import chromadb\nchromadb.__version__ = '1.5.6'\ndef test_it(isolated_chroma): pass"
    project.write("test_it.py", source)
    assert "needs chromadb 1.5.7 or later" in project.pytest().stdout
