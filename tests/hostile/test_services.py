"""A run reaches nothing that it did not start, and says which tests that leaves unchecked."""

import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from projects import Project, copy_is_slow

from isolation_suite import chroma_server

SERVERS = """
import ctypes, os, socket, subprocess, sys, threading, time
import pytest
from addresses import *

def connect(address, family=socket.AF_INET):
    with socket.socket(family) as client:
        client.connect(address)

def reaches(*where):
    try:
        connect(*where)
    except OSError:
        return False
    return True
"""
KEPT_OUT = """
from servers import *

@pytest.fixture(scope="module")
def database():
    connect(("127.0.0.1", CLOSED))

def test_tcp(): reaches(("127.0.0.1", TCP))
def test_unix(): reaches(UNIX, socket.AF_UNIX)
def test_abstract(): reaches(ABSTRACT, socket.AF_UNIX)
def test_fails(): connect(("localhost", CLOSED))
def test_fixture(database): pass
def test_fixture_again(database): pass
def test_missing_socket(): connect(UNIX + "-not", socket.AF_UNIX)

def test_udp():
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        try:
            client.sendto(b"x", ("127.0.0.1", UDP))
        except OSError:
            pass

def test_skips():
    if not reaches(("127.0.0.1", CLOSED)):
        pytest.skip("no database")

@pytest.mark.skipif(not reaches(("127.0.0.1", CLOSED)), reason="no database")
def test_skipif(): pass

def test_other_program():
    subprocess.run(["bash", "-c", f": </dev/tcp/127.0.0.1/{TCP}"], check=True)

def test_native_client():
    libc = ctypes.CDLL(None, use_errno=True)
    address = bytes([socket.AF_INET, 0, *TCP.to_bytes(2), 127, 0, 0, 1]).ljust(16, b"\\0")
    with socket.socket() as client:
        if libc.connect(client.fileno(), address, 16):
            why = os.strerror(ctypes.get_errno())
            raise RuntimeError(f'connection to server at "127.0.0.1", port {TCP} failed: {why}')
"""
SELF_CONTAINED = """
from servers import *
from unittest import mock

def test_closed_port(): assert not reaches(("127.0.0.1", CLOSED))
def test_own_name(): socket.getfqdn("127.0.0.1"), socket.getaddrinfo("localhost", 80)

def test_polls_its_own_server():
    code = f"import socket; socket.create_server(('127.0.0.1', {FREE})).accept(); input()"
    assert not reaches(("127.0.0.1", FREE))
    with subprocess.Popen([sys.executable, "-Sc", code], stdin=subprocess.PIPE) as server:
        while not reaches(("127.0.0.1", FREE)):
            time.sleep(0.01)
        server.communicate(b"\\n")

def test_fails_with_its_own_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("own"), unix.listen()
        connect(tcp.getsockname()), connect("own", socket.AF_UNIX)
    assert False

def test_fails_on_a_mock():
    mock.Mock(side_effect=ConnectionRefusedError(111, "Connection refused: db:8432"))()
"""


def listed_tests(ran, section):
    return {name.partition("::")[2]: reason for name, reason in ran.listed(section).items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def services(tmp_path_factory):
    """Listeners outside the sandbox, by the names that the suites know them by."""
    path = str(tmp_path_factory.mktemp("s") / "db")
    wanted = {
        "TCP": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "UDP": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "UNIX": (socket.AF_UNIX, socket.SOCK_STREAM, path),
        "ABSTRACT": (socket.AF_UNIX, socket.SOCK_STREAM, "\0" + path),
    }
    with ExitStack() as stack:
        found = {}
        for name, (family, kind, address) in wanted.items():
            server = found[name] = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            server.setblocking(False)
            if kind == socket.SOCK_STREAM:
                server.listen()
        yield found


@copy_is_slow
def test_tests_kept_from_a_service_are_unchecked_and_no_others(tmp_path, sandbox, services):
    names = {name: server.getsockname() for name, server in services.items()}
    names |= {"TCP": names["TCP"][1], "UDP": names["UDP"][1]}
    names |= {"CLOSED": free_port(), "FREE": free_port()}
    files = {"servers.py": SERVERS, "test_out.py": KEPT_OUT, "test_own.py": SELF_CONTAINED}
    files["addresses.py"] = "\n".join(f"{name} = {value!r}" for name, value in names.items())

    ran = Project(tmp_path, files).fuzz("--sandbox", sandbox)

    assert (ran.status, ran.findings) == (3, []), ran.output
    addresses = {
        "TCP": ["tcp", "other_program", "native_client"],
        "UDP": ["udp"],
        "UNIX": ["unix", "abstract", "missing_socket"],
        "CLOSED": ["fails", "fixture", "fixture_again", "skips", "skipif"],
    }
    expected = {f"test_{t}": str(names[name]) for name, tests in addresses.items() for t in tests}
    unchecked = listed_tests(ran, "unchecked")
    assert unchecked.keys() == expected.keys(), ran.output
    for test, address in expected.items():
        assert address in unchecked[test] and "--allow" in unchecked[test]
    failing = listed_tests(ran, "always_failing").keys()
    assert failing == {"test_fails_with_its_own_server", "test_fails_on_a_mock"}
    for name, server in services.items():
        with pytest.raises(BlockingIOError):
            server.recv(1) if name == "UDP" else server.accept()


def test_other_hosts_and_names_are_unchecked_even_if_the_test_passes(tmp_path, require):
    """The suite first makes sure that loopback is all the network there is."""
    suite = """
        import socket
        import pytest

        assert [name for _, name in socket.if_nameindex()] == ["lo"]

        def test_address():
            with pytest.raises(OSError):
                socket.create_connection(("192.0.2.1", 8432))

        def test_name():
            with pytest.raises(OSError):
                socket.create_connection(("db.test", 8432))

        def test_name_in_connect():
            with pytest.raises(OSError), socket.socket() as client:
                client.connect(("db.test", 8432))
    """
    ran = Project(tmp_path, {"test_far.py": suite}).fuzz("--sandbox", require("overlay"))

    reasons = listed_tests(ran, "unchecked")
    assert ran.status == 3, ran.output
    assert "192.0.2.1:8432" in reasons["test_address"]
    assert "db.test:8432" in reasons["test_name"]
    assert "db.test:8432" in reasons["test_name_in_connect"]


@pytest.fixture
def redis(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield port
        finally:
            server.kill()


def ask(port, command):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(f"{command}\r\n".encode())
        return client.recv(1000).split()[-1].lstrip(b":").decode()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--network", "--allow=localhost:{}"])
def test_runs_reach_a_real_redis_one_at_a_time_and_without_faults(tmp_path, sandbox, redis, option):
    files = {
        "app.py": f"""
            import socket
            SETTINGS = {{"key": "a"}}

            def ask(command):
                with socket.create_connection(("127.0.0.1", {redis})) as client:
                    client.sendall(command.encode() + b"\\r\\n")
                    return client.recv(1000)
        """,
        "conftest.py": "",
        "test_redis.py": """
            import time, app

            def test_has_the_database_to_itself():
                app.ask("INCR runs")
                if app.ask("INCR inside") != b":1\\r\\n":
                    app.ask("INCR overlaps")
                time.sleep(0.03)
                app.ask("DECR inside")
                assert app.SETTINGS["key"] == "a"

            def test_leaks():
                app.SETTINGS["key"] = "b"
        """,
    }
    ran = Project(tmp_path, files).fuzz(option.format(redis), "--sandbox", sandbox, "--jobs", 4)

    assert ran.only("victim")["culprits"] == ["test_redis.py::test_leaks"]
    assert not ran.listed("unchecked")
    assert int(ask(redis, "GET runs")) > 5
    assert ask(redis, "EXISTS overlaps") == "0"
    assert any("configuration faults" in line for line in ran.report["coverage"]["not_checked"])


@copy_is_slow
@pytest.mark.slow
def test_outside_state_keeps_a_test_from_being_called_clean_or_failing(tmp_path, sandbox, redis):
    source = f"""
        import redis
        def test_passes():
            assert redis.Redis(port={redis}).ping()
        def test_fails():
            assert redis.Redis(port={redis}).get("seeded")
    """
    project = Project(tmp_path, {"test_a.py": source})
    ran = project.fuzz("--allow", f"127.0.0.1:{redis}", "--sandbox", sandbox)

    assert (ran.status, ran.findings, ran.listed("always_failing")) == (3, [], {}), ran.output
    assert "no run can put back" in listed_tests(ran, "unchecked")["test_fails"]
    assert "many times over" in " ".join(ran.output.split()).partition("Unchecked")[0]


@pytest.mark.slow
def test_the_chroma_guard_holds_with_the_network_on(tmp_path):
    with chroma_server(tmp_path) as server:
        source = f"""
            import chromadb
            def test_writes():
                chromadb.HttpClient("127.0.0.1", {server.port}).create_collection("journal")
        """
        ran = Project(tmp_path, {"test_a.py": source}).fuzz("--network")
        assert ran.only("chroma-write")["culprits"] == ["test_a.py::test_writes"]
        assert server.client().list_collections() == []
