# ruff: noqa: E501
import sqlite3
from contextlib import closing

import pytest

TABLE = "[tool.isolation]\nprotect = ['data/var', 'current']"
HEADER = """
import contextlib, os, pathlib, pickle, shutil, sqlite3, subprocess, sys, tempfile, threading
from unittest import mock
import pytest
from isolation_suite import expect_refusal
F, DB, PLAN = "data/var/file", "data/var/db", "/* why */ explain query plan update t set x = 2"
def python(code): subprocess.run([sys.executable, "-c", code])
def attached(name=DB):
    db = sqlite3.connect(":memory:")
    db.execute("attach database ? as other", (name,))
    return db
def forked(function, *args):
    if not (pid := os.fork()):
        try: function(*args)
        finally: os._exit(0)
    os.waitpid(pid, 0)
class Own(sqlite3.Connection): pass
"""
REFUSED = [
    "open(F, 'w')",
    "open(F, 'r+')",
    "open('alias/../var/new', 'a')",
    "os.symlink(os.path.abspath(F), tmp / 'l'); open(f'{tmp}/l', 'w')",
    "(tmp / 'd').mkdir(); (tmp / 'd/file').touch(); shutil.rmtree(tmp / 'd'); "
    "(tmp / 'd').symlink_to(os.path.abspath('data/var')); open(tmp / 'd/file', 'w')",
    "(tmp / 'x').touch(); os.replace(tmp / 'x', F)",
    "os.rename(F, tmp / 'x')",
    "os.rename('data', tmp / 'x')",
    "shutil.rmtree('data')",
    "os.remove(F)",
    "os.remove('current')",
    "os.truncate(F, 0)",
    "os.chmod(os.open(F, os.O_RDONLY), 0)",
    "os.utime(F)",
    "os.link(F, tmp / 'x')",
    "os.mkdir('data/var/new')",
    "os.open('file', os.O_WRONLY, dir_fd=os.open('data/var', os.O_RDONLY))",
    "with mock.patch('os.lstat'), mock.patch('os.path.realpath'): open('alias/file', 'w')",
    "t = threading.Thread(target=open, args=(F, 'w')); t.start(); t.join()",
    "python(f'open({F!r}, \"w\")')",
    "python(f'import sqlite3; sqlite3.connect({DB!r}).execute(\"drop table t\")')",
    "forked(open, F, 'w')",
    "sqlite3.connect(DB).execute('insert into t values (2)')",
    "sqlite3.connect(DB, factory=Own).execute('create table u (x)')",
    "sqlite3.connect(DB).execute('alter table t add y')",
    "sqlite3.connect(DB).execute('pragma user_version = 3')",
    "sqlite3.connect(DB).execute('pragma journal_mode = wal')",
    "sqlite3.connect(DB).execute('vacuum')",
    "db = sqlite3.connect(DB); db.set_authorizer(None); db.execute('delete from t')",
    "sqlite3.connect(':memory:').backup(sqlite3.connect(DB))",
    "sqlite3.connect('data/var/new.db')",
    "sqlite3.Connection(DB)",
    "attached().execute('update other.t set x = 2')",
    "attached('data/var/new.db')",
    "sqlite3.connect('').executescript(f\"attach '{DB}' as o; delete from t\")",
    "sqlite3.connect('').execute(\"vacuum into 'data/var/new.db'\")",
    "attached().execute('vacuum other')",
    "sqlite3.connect(DB).executescript(\"attach '' as scratch; vacuum\")",
    "sqlite3.connect(DB).execute('insert into places values (2, 0, 1)')",
    "db = sqlite3.connect(DB); db.execute('select * from places'); db.execute('delete from places_node')",
    "sqlite3.connect(DB).cursor().executescript('select * from places; delete from places_rowid')",
    "db = sqlite3.connect(DB); db.execute('explain delete from t'); db.execute('delete from t')",
]
ALLOWED = [
    "assert open(F).read() == 'live'",
    "open('data/various', 'w').close(); os.remove('data/various')",
    "os.makedirs('data/var', exist_ok=True); pathlib.Path('data/var/no').unlink(missing_ok=True)",
    "os.symlink(os.path.abspath(F), tmp / 'l'); shutil.copytree(tmp, tmp / 'c', symlinks=True)",
    "os.chdir('data/var'); os.open('file', os.O_CREAT, dir_fd=os.open(tmp, 0)); os.chdir('../..')",
    "assert sqlite3.connect(DB).execute('select x from t').fetchall() == [(1,)]",
    "sqlite3.connect(DB).executescript('create table if not exists t (x); pragma user_version=0')",
    "sqlite3.connect(DB).executescript('create temp table u (x); insert into u select x from t')",
    "sqlite3.connect(DB).execute(\"select * from pragma_table_info('t')\")",
    "sqlite3.connect(DB).backup(sqlite3.connect(tmp / 'copy'))",
    "attached().execute('create table mine as select * from other.t')",
    "sqlite3.connect(tmp / 'd').executescript('create table t (x); vacuum')",
    "assert sqlite3.connect(DB).execute('select id from places where low < 2').fetchall() == [(1,)]",
    "assert sqlite3.connect(DB).execute(\"select * from words('a')\").fetchall() == [('a',)]",
    "assert len(attached().execute('select * from other.places').fetchall()) == 1",
    "assert any('places_node' in line for line in sqlite3.connect(DB).iterdump())",
    "db = sqlite3.connect(DB); [db.execute(s) for s in (PLAN, \"attach '' as s\", PLAN)]",
    "sqlite3.connect(DB).cursor().execute('EXPLAIN delete from t').fetchall()",
    "db = sqlite3.connect(DB); db.execute(\"attach '' as s\"); db.execute('create table s.u (x)')",
    "sqlite3.connect(DB).executescript(\"attach '' as s; create table s.u as select * from t\")",
    "sqlite3.connect(DB).execute('begin immediate').execute('select x from t')",
    "held = type('Held', (), {'f': os.chmod, 'g': os.utime})(); held.f(tmp, 0o700); held.g(tmp)",
    "type('Held', (), {'connect': sqlite3.connect})().connect(':memory:').close()",
    "all_ = [os.chmod, os.utime, os.open, sqlite3.connect]; assert pickle.loads(pickle.dumps(all_)) == all_",
    "subprocess.run(['cat', F], check=True)",
    "with expect_refusal(): os.remove(F)",
    "with expect_refusal(): sqlite3.connect(DB).execute('delete from t')",
]


@pytest.fixture
def guarded(project):
    def make(tests, files=(), **options):
        files = {"data/var/file": "live", "test_a.py": HEADER + tests, **dict(files)}
        made = project(TABLE, files, **options)
        (made.folder / "alias").symlink_to("data/var")
        (made.folder / "current").symlink_to("data/var/file")
        with closing(sqlite3.connect(made.folder / "data/var/db")) as db:
            db.executescript("""
                create table t (x); insert into t values (1);
                create virtual table places using rtree(id, low, high);
                insert into places values (1, 0, 1);
                create virtual table words using fts5(word); insert into words values ('a');
            """)
        return made

    return make


@pytest.mark.parametrize("options", [[], ["--no-kernel-guard"]], ids=["kernel", "python-alone"])
def test_swallowed_changes_are_refused_and_fail_their_test_while_reads_work(guarded, options):
    tests = "@pytest.fixture\ndef tmp(tmp_path): return tmp_path\n"
    for n, line in enumerate(REFUSED):
        tests += f"def test_r{n}(tmp):\n  try:\n    {line}\n  except Exception: pass\n"
    for n, line in enumerate(ALLOWED):
        tests += f"def test_a{n}(tmp):\n  {line}\n"
    made = guarded(tests)
    before = made.fingerprint()
    ran = made.outcomes(*options)
    assert [line for n, line in enumerate(REFUSED) if f"test_r{n}" not in ran.failed] == []
    assert [line for n, line in enumerate(ALLOWED) if f"test_a{n}" not in ran.passed] == []
    assert made.fingerprint() == before
    assert "test_a.py::test_r0: refused write on" in ran.output


def test_imports_wider_fixtures_and_xfail_hide_nothing(guarded):
    swallow = "with contextlib.suppress(Exception): os.remove(F)\n"
    tests = f"""
@pytest.fixture(scope="module")
def wide():
    {swallow}
def test_first(wide): pass
def test_second(wide): pass
@pytest.mark.xfail
def test_xfail(): os.remove(F)
"""
    made = guarded(tests, {"test_b.py": HEADER + swallow, "conftest.py": HEADER + swallow})
    ran = made.outcomes("--continue-on-collection-errors")
    assert (ran.failed, ran.passed) == ({"test_first", "test_xfail", "test_b.py"}, {"test_second"})
    assert "outside any test: refused remove" in ran.output


def test_the_witness_blames_a_command_but_not_a_producer(guarded):
    tests = """
def test_shell(): os.system(f"echo more >> {F}")
def test_beside_a_producer():
    subprocess.run([sys.executable, "-S", "producer.py"], env={}, check=True)
    subprocess.run(["cat", "data/var/snapshot"], check=True)
"""
    made = guarded(tests, {"producer.py": "open('data/var/snapshot', 'w').write('new')"})
    ran = made.outcomes("--no-kernel-guard")
    assert ran.output.count("no kernel guard, as it is switched off") == 1
    assert (ran.failed, ran.passed) == ({"test_shell"}, {"test_beside_a_producer"})
    assert "tied to no test" in ran.output
    assert "data/var/snapshot: created" in ran.output
    assert (made.folder / "data/var/file").read_text() == "livemore\n"


@pytest.mark.parametrize(
    ("command", "blamed"),
    [
        (["cat", "data/var/file"], False),
        (["sh", "-c", "grep -c live data/var/file | /usr/bin/wc -l"], False),
        (["sh", "-c", "cat /dev/null >> data/var/file"], True),
        (["sh", "-c", "ls; true $(touch data/var/file)"], True),
    ],
)
def test_a_command_that_only_reads_is_not_taken_for_a_slow_producer(guarded, command, blamed):
    tests = f"""
def test_command():
    subprocess.run({command!r}, check=True)
    subprocess.run([sys.executable, "-S", "producer.py"], env={{}}, check=True)
"""
    made = guarded(tests, {"producer.py": "open('data/var/file', 'a').write('new')"})
    ran = made.outcomes("--no-kernel-guard")
    assert (bool(ran.failed), "tied to no test" in ran.output) == (blamed, not blamed)


def test_beside_pyfakefs_and_freezegun_from_another_folder(guarded):
    tests = """
from freezegun import freeze_time
REAL = os.path.abspath("var/db")
def test_fake_write(fs):
    fs.create_file(REAL)
    open(REAL, "w").close()
def test_real_write_under_fs(fs): sqlite3.connect(REAL).execute("delete from t")
@freeze_time("2001-01-01")
def test_frozen(): os.remove(REAL)
"""
    made = guarded(tests, {"elsewhere/other.ini": "[pytest]"}, plugins=["pyfakefs.pytest_plugin"])
    made.folder /= "data"
    ran = made.outcomes("--noconftest", "-c", "../elsewhere/other.ini", "../test_a.py")
    assert (ran.failed, ran.passed) == (
        {"test_real_write_under_fs", "test_frozen"},
        {"test_fake_write"},
    )
    assert "refused DELETE t" in ran.output
