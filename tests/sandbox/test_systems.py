"""Other users, mounts and kernels than those of the process that runs these tests."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from projects import not_when_fuzzed

from isolation_suite.sandbox.environment import PACKAGE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
NOBODY = 65534

PRELUDE = """
import os, sys
from pathlib import Path
from isolation_suite.errors import UsageError
from isolation_suite.sandbox.inside import linux
from isolation_suite.plugin.kernel import libc
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.interface import Job, Site

site = Site(Path.cwd(), Path(sys.executable), "entry:main")

def run(sandbox, code, **relation):
    process = sandbox.start(Job(code.encode(), 0), **relation)
    assert process.wait(30) == 0 or process.held, process.output()
    return process

def changed(process):
    return sorted(os.path.relpath(c.path) for c in process.changes() if not c.temporary)

def own_mounts():
    try:
        if not linux.capabilities()[0] >> linux.CAP_SYS_ADMIN & 1:
            linux.enter_user_namespace()
        libc.call("unshare", linux.NEWNS)
        linux.mount("none", "/", flags=linux.REC | linux.PRIVATE)
    except OSError:
        sys.exit(77)

def refuse(*numbers):
    '''Fail these system calls from now on, as a container's profile does.'''
    import ctypes, struct
    program = [(0x20, 0, 0, 0)]
    for number in numbers:
        program += [(0x15, 0, 1, number), (6, 0, 0, 0x50001)]
    program.append((6, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in program))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.call("prctl", 22, 2, struct.pack("HP", len(program), ctypes.addressof(code)))

UNSHARE, LANDLOCK = {"x86_64": 272, "aarch64": 97}[os.uname().machine], 444
"""


def drive(lab, script, python=sys.executable, **options):
    command = [python, "-B", "-c", PRELUDE + textwrap.dedent(script), str(lab.kind)]
    done = subprocess.run(command, cwd=lab.project, capture_output=True, text=True, **options)
    if done.returncode == 77:
        pytest.skip("this system gives no mount namespace")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def drive_unprivileged(lab, monkeypatch):
    """Runs a script as ourselves, or as `nobody` if we are root, in a lab that it owns."""
    lab.open().close()
    if os.geteuid():
        yield lambda script: drive(lab, script)
        return
    as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    recent = "import sys, ctypes; sys.exit(sys.version_info < (3, 11))"
    for python in (sys.executable, "/usr/bin/python3"):
        try:
            if not subprocess.run(
                [python, "-c", recent], capture_output=True, **as_nobody
            ).returncode:
                break
        except OSError:
            continue
    else:
        pytest.skip("no Python 3.11 that another user may run")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name)
        shutil.copytree(lab.root, root, dirs_exist_ok=True)
        shutil.copytree(PACKAGE, root / "lib/isolation_suite")
        lab.root, lab.project, lab.home = root, root / lab.project.name, root / lab.home.name
        for variable, path in (("HOME", lab.home), ("TMPDIR", "t"), ("PYTHONPATH", "lib")):
            monkeypatch.setenv(variable, str(root / path))

        def run(script):
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", root], check=True)
            return drive(lab, script, python, **as_nobody)

        yield run


@not_when_fuzzed
def test_a_normal_user_keeps_their_permissions_and_reaches_nothing(lab, drive_unprivileged):
    data = lab.write("data", "canonical")
    before = lab.fingerprint()
    with socket.create_server(("127.0.0.1", 0)) as outside:
        job = f"""
import socket, subprocess
assert os.getuid() != 0
os.chmod("locked/file", 0)
assert not os.access("locked/file", os.R_OK) and subprocess.run(["cat", "locked/file"]).returncode
os.chmod("locked", 0)
subprocess.run(["sh", "-c", 'echo x > data; echo x > "$0"; touch "$0"', {str(data)!r}])
assert socket.socket().connect_ex({outside.getsockname()}) != 0
own = socket.create_server(("127.0.0.1", 0))
client = f"import socket; socket.create_connection({{own.getsockname()}})"
subprocess.run([sys.executable, "-c", client], check=True)
"""
        drive_unprivileged(
            f"""
            sandbox = open_sandbox(site, sys.argv[1])
            held = run(sandbox, "os.mkdir('locked'); Path('locked/file').touch(); held = hold()")
            for _ in range(2):
                process = run(sandbox, {job!r}, parent=held)
                assert {{"data", "locked"}} <= set(changed(process)), changed(process)
                process.close()
            sandbox.close()
            assert os.listdir(os.environ["TMPDIR"]) == []
            """
        )
    assert lab.fingerprint() == before


MOUNTS_BENEATH = """
own_mounts()
linux.mount(os.getcwd(), os.getcwd(), flags=linux.BIND)
os.chdir(os.getcwd())
linux.mount("tmpfs", "volume", "tmpfs")
linux.mount("tmpfs", os.path.expanduser("~/drive"), "tmpfs")
Path("volume/data").write_text("real")
sandbox = open_sandbox(site, sys.argv[1])
process = run(sandbox, '''
for name in ("volume/data", "sub/data", "data"):
    assert Path(name).read_text() == "real"
    Path(name).write_text("test")
Path("new").touch()
Path.home().joinpath("rc").touch()
''')
assert changed(process) == ["../home: me/rc", "data", "new", "sub/data", "volume/data"]
assert {Path(name).read_text() for name in ("volume/data", "sub/data", "data")} == {"real"}
sandbox.close()
"""


def add_mount_points(lab):
    for path in ("data", "sub/data", "volume/hidden", lab.home / "drive/hidden"):
        lab.write(path, "real")


def test_mounts_beneath_the_project_and_home(lab):
    lab.open().close()
    add_mount_points(lab)
    drive(lab, MOUNTS_BENEATH)


@not_when_fuzzed
def test_mounts_beneath_for_a_normal_user(lab, drive_unprivileged):
    add_mount_points(lab)
    drive_unprivileged(MOUNTS_BENEATH)


def test_a_full_disk_is_explained(lab):
    lab.open().close()
    script = """
        own_mounts()
        linux.mount("tmpfs", os.environ["TMPDIR"], "tmpfs", options="size=8m")
        try:
            sandbox = open_sandbox(site, sys.argv[1])
            run(sandbox, "Path('big').write_bytes(bytes(9 << 20))")
        except UsageError as error:
            print(error)
    """
    assert "the disk is full. Free some space there, or set TMPDIR" in drive(lab, script)


def test_each_sandbox_gives_way_to_the_next(make_lab):
    lab = make_lab("copy")
    lab.open().close()
    script = """
        def attempt(unconfined):
            try:
                sandbox = open_sandbox(site, None, unconfined)
            except UsageError as error:
                return print(error)
            print(sandbox.name, sandbox.confines, changed(run(sandbox, "Path('new').touch()")))
            sandbox.close()

        refuse(UNSHARE)
        attempt(True)
        refuse(LANDLOCK)
        attempt(True)
        attempt(False)
    """
    copy, unconfined, _, *reasons, remedy = drive(lab, script).splitlines()
    assert (copy, unconfined) == ("copy True ['new']", "unconfined False ['new']")
    assert [reason.split(":")[0].strip() for reason in reasons] == ["overlay", "copy"]
    assert "--unconfined" in remedy
    assert not (lab.project / "new").exists()


def test_a_sandbox_that_does_not_confine_fails_its_proof(make_lab):
    lab = make_lab("copy")
    script = """
        from isolation_suite.sandbox.copy.driver import CopySandbox
        from isolation_suite.sandbox.copy.inside import Plan
        plan = CopySandbox.plan
        CopySandbox.plan = lambda *args: tuple(Plan(*plan(*args))._replace(landlock=False))
        try:
            open_sandbox(site, "copy")
        except UsageError as error:
            print(error)
    """
    assert "a write that it should have stopped reached the disk" in drive(lab, script)


@not_when_fuzzed
def test_an_undumpable_child_keeps_its_own_temp_files(lab, drive_unprivileged):
    child = (
        "import ctypes, os, tempfile; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0);"
        "path = tempfile.mkstemp()[1]; os.chmod(path, 0o600); os.utime(path); os.remove(path)"
    )
    job = f"import subprocess; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    script = f"""
        sandbox = open_sandbox(site, sys.argv[1])
        print(changed(run(sandbox, {job!r})))
        sandbox.close()
    """
    assert drive_unprivileged(script) == "[]\n"


@not_when_fuzzed
def test_a_sandbox_opens_inside_an_overlay(make_lab):
    lab = make_lab("overlay")
    inner = """
sandbox = open_sandbox(site, None)
print(sandbox.name, changed(run(sandbox, "Path('new').touch()")), Path('new').exists())
sandbox.close()
assert os.path.exists(linux.__file__), "it swept up the sandbox that it runs in"
"""
    assert lab.say(argv=("-c", PRELUDE + inner)) == "overlay ['new'] False"
