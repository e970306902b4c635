"""Jobs reach what they started, and none of the servers that these tests start outside."""

import os
import socket
import subprocess
import sys

import pytest

from isolation_suite.sandbox.copy import landlock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="macOS lets loopback through")

CONNECT = """
import socket
for family, address in {targets!r}:
    with socket.socket(family) as client:
        print(client.connect_ex(address) == 0)
"""


@pytest.fixture
def outside(lab, monkeypatch):
    """Listeners by TCP, in the abstract namespace, and in a folder that jobs can see."""
    (lab.root / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{lab.root / 'bin'}:{os.environ['PATH']}")
    addresses = [("127.0.0.1", 0), f"\0{lab.root}", str(lab.root / "bin/s")]
    families = [socket.AF_INET, socket.AF_UNIX, socket.AF_UNIX]
    servers = [socket.create_server(a, family=f) for a, f in zip(addresses, families, strict=True)]
    yield [(int(server.family), server.getsockname()) for server in servers]
    for server in servers:
        server.close()


def test_outside_servers_are_out_of_reach(lab, outside):
    assert lab.say(CONNECT.format(targets=outside)).split() == ["False"] * 3


def test_network_lets_them_be_reached(lab, outside):
    assert lab.open(network=True).shares_ports
    assert lab.say(CONNECT.format(targets=outside)).split() == ["True"] * 3


def test_a_job_reaches_its_own_servers_and_shares_locks(lab):
    lab.run(
        """
        import multiprocessing, pty, socket
        os.chdir(tempfile.gettempdir())
        for family, address in [(socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "s")]:
            server = socket.create_server(address, family=family)
            socket.socket(family).connect(server.getsockname())
        multiprocessing.Lock()
        pty.openpty()
        """
    )


def test_an_outside_process_cannot_be_signalled(lab):
    lab.open()
    if lab.kind == "copy" and landlock.check() < 6:
        pytest.skip("Landlock confines signals from Linux 6.12")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as daemon:
        process = lab.start(f"assert os.getpid() != {daemon.pid}; os.kill({daemon.pid}, 0)")
        assert process.wait(30) == 1
