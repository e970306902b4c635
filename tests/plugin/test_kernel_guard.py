"""Writes that Python cannot see."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from projects import needs_kernel_guard, processes_under

pytestmark = needs_kernel_guard

TABLE = "[tool.isolation]\nprotect = ['data/var']\nchroma.production = ['store']"
HEADER = """
import ctypes, os, shutil, sqlite3, subprocess, sys, time
import pytest
from isolation_suite import expect_refusal
libc = ctypes.CDLL(None)
def sh(line, **options): return subprocess.run(line, shell=True, **options).returncode
def sql(name, script):
    code = f"import sqlite3; c = sqlite3.connect('data/var/{name}'); c.executescript({script!r})"
    return subprocess.run([sys.executable, "-S", "-c", code + "; c.close()"]).returncode
def parquet(path):
    import pyarrow.parquet
    pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), path)
"""
REFUSED = [
    "sh('cd data/var; echo x >> live.txt')",
    "sh('echo x > data/var/new', env={})",
    "sh('exec 3<> data/var/live.txt')",
    "sh('echo x >> hard-link')",
    "sh('echo x > dangling')",
    "sh('touch data/var/live.txt')",
    "sh('chmod 0 data/var/live.txt')",
    "sh('truncate -s 0 data/var/live.txt')",
    "sh('sed -i s/live/dead/ data/var/live.txt')",
    "sh('rm -rf data')",
    "sh('mv data moved')",
    "sh('mv hard-link data/var/live.txt')",
    "sh('ln data/var/live.txt another')",
    "sh('mkdir data/var/folder; mkfifo data/var/pipe; ln -s x data/var/link')",
    "sh('rm store/chroma.sqlite3')",
    "shutil.rmtree('store', ignore_errors=True)",
    "os.system('setsid sh -c \"echo x >> data/var/live.txt\"')",
    "libc.fopen(b'data/var/live.txt', b'w')",
    "libc.open(b'data/var/live.txt', os.O_RDONLY | os.O_TRUNC)",
    "libc.syscall(437, -100, b'data/var/live.txt', (ctypes.c_uint64 * 3)(os.O_WRONLY), 24)",
    "parquet('data/var/table.parquet')",
    "sql('plain.db', 'delete from t')",
    "sql('plain.db', 'pragma journal_mode = off; delete from t')",
    "sql('wal.db', 'delete from t')",
    "sql('wal.db', 'pragma journal_mode = delete')",
    "sql('new.db', 'create table t (x)')",
    "sh('cp /dev/null data/var/wal.db')",
]
ALLOWED = [
    "assert not sh('cat data/var/live.txt; mkdir -p data/var; rm -f data/var/none')",
    "assert not sh('cp -r data/var c && rm -r c && echo x > data/various && rm data/various')",
    "assert sh('rmdir data/var')",
    "assert not sql('plain.db', 'begin immediate; select * from t; commit')",
    "assert not sql('wal.db', 'pragma journal_mode = wal; select * from t')",
    "db = sqlite3.connect('data/var/wal.db'); assert db.execute('select * from t'); db.close()",
    "with expect_refusal(): sh('rm data/var/live.txt')",
    "with expect_refusal(): parquet('data/var/table.parquet')",
    "with pytest.raises(ChildProcessError): os.wait()",
]
AS_ON_UBUNTU = """
from isolation_suite.plugin.kernel import launch
launch._only_ancestors_may_look = lambda: True
"""
"""Yama lets a process look only into its descendants, so there the keeper is pytest's parent."""


@pytest.fixture(params=["keeper-aside", "keeper-as-parent"])
def guarded(project, request):
    def make(tests, table=TABLE):
        files = {"data/var/live.txt": "live", "store/chroma.sqlite3": "live"}
        files |= {"test_a.py": HEADER + tests, "yama.py": AS_ON_UBUNTU}
        plugins = ["xdist", *["yama"] * (request.param == "keeper-as-parent")]
        made = project(table, files, plugins=plugins)
        os.link(made.folder / "data/var/live.txt", made.folder / "hard-link")
        (made.folder / "dangling").symlink_to("data/var/none")
        for name, mode in (("plain.db", "delete"), ("wal.db", "wal")):
            with closing(sqlite3.connect(made.folder / "data/var" / name)) as db:
                db.executescript(f"pragma journal_mode = {mode}; create table t as select 1 as x")
        return made

    return make


@pytest.mark.parametrize("workers", ["0", "2"])
def test_swallowed_writes_are_refused_and_fail_their_test_while_reads_work(guarded, workers):
    tests = ""
    for n, line in enumerate(REFUSED):
        tests += f"def test_r{n}():\n  try:\n    {line}\n  except Exception: pass\n"
    for n, line in enumerate(ALLOWED):
        tests += f"def test_a{n}():\n  {line}\n"
    made = guarded(tests)
    before = made.fingerprint()
    ran = made.outcomes("-n", workers)
    assert [line for n, line in enumerate(REFUSED) if f"test_r{n}" not in ran.failed] == []
    assert [line for n, line in enumerate(ALLOWED) if f"test_a{n}" not in ran.passed] == []
    after = made.fingerprint()
    # Two readers that close at once may each leave the side files to the other.
    after = {p: v for p, v in after.items() if workers == "0" or "wal.db-" not in p.name}
    assert after == before
    assert "data/var/live.txt, which [tool.isolation] protects, in the program 'sh'" in ran.output
    assert "no kernel guard" not in ran.output


def test_an_outside_producer_keeps_writing_and_raises_no_banner(guarded):
    made = guarded("""
def test_reads():
    for _ in range(2000):
        if sqlite3.connect("data/var/wal.db").execute("select count(*) from t").fetchone()[0] > first:
            return
        time.sleep(0.01)
    pytest.fail("no new row came")
first = sqlite3.connect("data/var/wal.db").execute("select count(*) from t").fetchone()[0]
""")  # noqa: E501
    done = threading.Event()

    def produce():
        with closing(sqlite3.connect(made.folder / "data/var/wal.db")) as db:
            while not done.wait(0.02):
                db.executescript("insert into t values (2)")
                (made.folder / "data/var/live.txt").write_text(str(time.time()))

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        ran = made.pytest()
    finally:
        done.set()
        producer.join()
    assert ran.status == 0, ran.output
    assert "isolation-suite:" not in ran.output


def test_a_reader_leaves_the_log_of_a_dead_producer_as_it_is(guarded):
    made = guarded("def test_reads(): assert not sql('wal.db', 'select * from u')")
    code = "import os, sqlite3; (db := sqlite3.connect('wal.db')).execute('create table u (x)')"
    made.run(sys.executable, "-c", f"import os; os.chdir('data/var'); {code}; os._exit(0)")
    before = {p: v for p, v in made.fingerprint().items() if not p.name.endswith("-shm")}
    assert made.pytest().status == 0
    assert before.items() <= made.fingerprint().items()


def test_a_daemon_that_outlives_pytest_still_works_and_is_still_refused(guarded):
    made = guarded("""
def test_starts():
    line = "while [ ! -e go ]; do sleep 0.02; done; echo x >> data/var/live.txt; echo x > done"
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen(line, shell=True, start_new_session=True, **quiet)
""")
    assert made.pytest("-W", "ignore").status == 0
    (made.folder / "go").touch()
    for _ in range(1000):
        if not processes_under(made.temp.parent):
            break
        time.sleep(0.02)
    assert processes_under(made.temp.parent) == []
    assert (made.folder / "done").read_text() == "x\n"
    assert (made.folder / "data/var/live.txt").read_text() == "live"
    assert not list(made.temp.glob("isolation-suite-*"))


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 2), (signal.SIGTERM, -15)])
def test_signals_reach_pytest(guarded, sent, status):
    made = guarded("def test_waits():\n    print('waiting', flush=True)\n    time.sleep(60)")
    command = [sys.executable, "-m", "pytest", "-s"]
    with subprocess.Popen(command, cwd=made.folder, env=made.env, stdout=subprocess.PIPE) as run:
        next(line for line in run.stdout if b"waiting" in line)
        run.send_signal(sent)
        run.communicate()
    assert run.returncode == status


def test_the_table_can_switch_it_off(guarded):
    test = "def test_free(): assert 'NoNewPrivs:\\t%d' in open('/proc/self/status').read()"
    with open("/proc/self/status") as status:
        inherited = "NoNewPrivs:\t1" in status.read()
    ran = guarded(test % inherited, TABLE + "\nkernel_guard = false").pytest()
    assert ran.status == 0
    assert ran.output.count("isolation-suite: no kernel guard, as it is switched off") == 1


def test_a_nested_run_guards_its_own_data_and_the_outer_runs(guarded):
    made = guarded("""
def test_nested():
    assert sh(f"cd inner; {sys.executable} -m pytest -p no:yama -rA > ../inner.log") == 1
    assert not sh("rm -r inner/own")
""")
    inner = """
        import os
        def test_own(): os.system("rm own/file")
        def test_outer(): os.system("rm ../data/var/live.txt")
    """
    table = "[tool.isolation]\nprotect = ['own']"
    made.write({"inner/pyproject.toml": table, "inner/own/file": "", "inner/test_in.py": inner})
    made.env["PYTHONPATH"] = str(made.folder)
    ran = made.pytest("test_a.py")
    assert ran.status == 0, ran.output
    assert "2 failed" in (made.folder / "inner.log").read_text()
    assert (made.folder / "data/var/live.txt").exists()
