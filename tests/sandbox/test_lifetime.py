"""Nothing outlasts its job, and nothing outlasts the driver."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
from projects import not_when_fuzzed, processes_under

from isolation_suite.sandbox.choose import open_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are read from /proc")

DAEMON = "import subprocess; subprocess.Popen(['sleep', '99'], start_new_session=True)"
DRIVER = f"""
import sys
from pathlib import Path
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.interface import Job, Site
print(flush=True)
sandbox = open_sandbox(Site(Path.cwd(), Path(sys.executable), "entry:main"), sys.argv[1])
held = sandbox.start(Job(b"held = hold()", 0))
held.wait(30)
code = b"Path('data').write_text('x'); Path.home().joinpath('rc').touch(); " + {DAEMON.encode()!r}
try:
    print(flush=True)
    while True:
        process = sandbox.start(Job(code, 0), parent=held)
        process.wait(30)
        process.close()
except KeyboardInterrupt:
    print("held:", held.held)
"""


def drive(lab):
    command = [sys.executable, "-B", "-c", DRIVER, lab.kind]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    return subprocess.Popen(command, cwd=lab.project, **options)


def assert_all_end(lab):
    deadline = time.monotonic() + 20
    while processes_under(lab.root) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert processes_under(lab.root) == []


def test_a_daemon_ends_with_its_job(lab):
    lab.open()
    lab.run(DAEMON)
    sleeping = [pid for pid in processes_under(lab.root) if _runs(pid, b"sleep")]
    assert sleeping == []
    lab.hold(parent=lab.hold())
    lab.start(f"{DAEMON}.wait()")
    lab.sandbox.close()
    assert_all_end(lab)
    assert list(lab.temp.iterdir()) == []


def _runs(pid, program):
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read().startswith(program)
    except OSError:
        return False


@not_when_fuzzed
def test_a_killed_driver_leaves_nothing_and_the_next_sweeps_up(lab):
    lab.write("data", "canonical")
    lab.open().close()
    before, rng = lab.fingerprint(), random.Random(0)
    for lines in (1, 1, 2, 2):
        with drive(lab) as driver:
            for _ in range(lines):
                driver.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            driver.kill()
        assert_all_end(lab)
    assert lab.fingerprint() == before
    with open("/proc/self/mountinfo") as mounts:
        assert str(lab.root) not in mounts.read()
    assert list(lab.temp.iterdir()) != []
    lab.open().close()
    assert list(lab.temp.iterdir()) == []


def test_ctrl_c_reaches_only_the_driver(lab):
    lab.open().close()
    with drive(lab) as driver:
        driver.stdout.readline()
        driver.stdout.readline()
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.stdout.read() == "held: True\n"


def test_two_sandboxes_leave_each_other_alone(lab):
    held = lab.hold("Path('mine').write_text('kept')")
    open_sandbox(lab.site(), lab.kind).close()
    assert lab.say("print(Path('mine').read_text())", parent=held) == "kept"
