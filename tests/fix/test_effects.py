"""A patch that cures a finding is rejected if it changes what a test writes, reads or runs."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import projects
import pytest
from projects import needs_kernel_guard

from isolation_suite.model.finding import Project
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.runner.runner import Runner
from isolation_suite.runner.services.programs import KINDS

pytestmark = pytest.mark.slow

CULPRIT, VICTIM = "test_a.py::test_culprit", "test_b.py::test_victim"
NOTES = """
    import os, sqlite3

    def get_path():
        return os.environ.get("NOTES_PATH", "notes.db")

    def execute(statement):
        connection = sqlite3.connect(get_path(), isolation_level=None)
        try:
            connection.execute("create table if not exists notes (text)")
            return connection.execute(statement).fetchall()
        finally:
            connection.close()
"""
DEFAULT_PATH_TEST = "import notes\ndef test_victim():\n    assert notes.get_path() == 'notes.db'\n"
DESTRUCTIVE_STATEMENTS = {
    "sqlite": "notes.execute('delete from notes')",
    "unlink": "pathlib.Path(notes.get_path()).unlink(missing_ok=True)",
    "shell": "subprocess.run(f'echo > {notes.get_path()}', shell=True, check=True)",
}


def create_notes(project):
    with closing(sqlite3.connect(project.folder / "notes.db", isolation_level=None)) as connection:
        connection.execute("create table notes as select 'mine' as text")


def assert_no_patch(project, *phrases):
    before = project.fingerprint()
    ran = project.fix("--write")
    assert ran.status == 1 and "--- " not in ran.output, ran.output
    assert all(phrase in ran.output for phrase in phrases), ran.output
    assert project.fingerprint() == before


@pytest.mark.parametrize("has_data", [True, False], ids=["with data", "as in CI"])
@pytest.mark.parametrize("statement", DESTRUCTIVE_STATEMENTS)
def test_an_import_that_shields_data_is_not_undone(explained, statement, has_data):
    source = f"""
        import os, pathlib, subprocess, tempfile
        os.environ["NOTES_PATH"] = os.path.join(tempfile.mkdtemp(), "test.db")
        import notes

        def test_wipes():
            {DESTRUCTIVE_STATEMENTS[statement]}
    """
    files = {"notes.py": NOTES, "test_a.py": source, "test_b.py": DEFAULT_PATH_TEST}
    project, _ = explained(files, "test_a.py::test_wipes", VICTIM)
    if has_data:
        create_notes(project)
    assert_no_patch(
        project, "os.environ['NOTES_PATH'] shields notes.db", "test_a.py::test_wipes", "`protect`"
    )


def test_a_leak_that_shields_a_test_in_another_file_is_not_undone(explained):
    culprit = """
        import os

        def test_culprit(tmp_path):
            os.environ["NOTES_PATH"] = str(tmp_path / "test.db")
    """
    wiping_test = "import notes\ndef test_wipes():\n    notes.execute('delete from notes')\n"
    files = {"notes.py": NOTES, "test_a.py": culprit, "test_b.py": DEFAULT_PATH_TEST}
    project, _ = explained(files | {"test_c.py": wiping_test}, CULPRIT, VICTIM)
    create_notes(project)
    assert_no_patch(project, "test_c.py::test_wipes writes there (DELETE notes)")


def test_a_leak_that_shields_a_directory_from_random_names_is_not_undone(explained):
    files = {
        "uploads/README": "",
        "app.py": "directory = 'uploads'\n",
        "test_a.py": "import app\ndef test_culprit(tmp_path):\n    app.directory = tmp_path\n",
        "test_b.py": "import app\ndef test_victim():\n    assert app.directory == 'uploads'\n",
        "test_c.py": "import app, pathlib, uuid\ndef test_uploads():\n"
        "    pathlib.Path(app.directory, uuid.uuid4().hex).touch()\n",
    }
    project, _ = explained(files, CULPRIT, VICTIM)
    assert_no_patch(project, "app.directory shields uploads", "test_c.py::test_uploads")


def test_random_names_and_shared_fixtures_do_not_reject_a_harmless_patch(explained):
    source = """
        import pathlib, random, tempfile, uuid
        import pytest
        import app
        pathlib.Path(f"{uuid.uuid4().hex}.log").touch()

        @pytest.fixture(scope="module")
        def log_file():
            pathlib.Path("test.log").write_text("")

        def test_culprit(log_file):
            app.debug = True
            pathlib.Path(f"{uuid.uuid4().hex}.txt").touch()
            pathlib.Path(tempfile.mkdtemp(), "output").touch()

        def test_branches_on_the_leak(log_file):
            if app.debug:
                pathlib.Path("app.py").read_text()
    """
    victim = "import app\ndef test_victim():\n    assert not app.debug\n"
    files = {"app.py": "debug = False\n", "test_a.py": source, "test_b.py": victim}
    project, _ = explained(files, CULPRIT, VICTIM)
    ran = project.fix()
    assert ran.status == 0 and "monkeypatch.setattr(app" in ran.output, ran.output


@pytest.mark.parametrize(
    ("setter", "culprit"),
    [
        ("import seed\ndef test_sets(): pass", "test_a.py"),
        (
            "import os, notes\ndef test_sets():\n"
            "    notes.ready = not os.system('echo > notes.db')",
            "test_a.py::test_sets",
        ),
    ],
    ids=["import", "shell"],
)
def test_a_brittle_test_does_not_get_a_destructive_setup(explained, setter, culprit):
    files = {
        "notes.py": NOTES + "\n    ready = False\n",
        "seed.py": "import notes\nnotes.execute('delete from notes')\nnotes.ready = True\n",
        "test_a.py": setter,
        "test_b.py": "import notes\ndef test_victim():\n    assert notes.ready\n",
    }
    project, finding = explained(files, "test_a.py::test_sets", VICTIM)
    assert (finding["kind"], finding["culprits"]) == ("brittle", [culprit])
    create_notes(project)
    assert_no_patch(project, f"would make {VICTIM} write to notes.db")


SERVER_CLIENTS = {
    "redis": (
        "import redis\nexecute = redis.Redis().execute_command",
        "execute('flushdb') and execute('set', 'greeting', 1)",
        "execute('get', 'greeting')",
        "redis database 0 (FLUSHDB)",
    ),
    "postgresql": (
        "import psycopg\n"
        "def execute(sql):\n"
        "    with psycopg.connect('host=db user=app dbname=shop', autocommit=True) as db:\n"
        "        return db.execute(sql).rowcount",
        "execute('drop table if exists notes; create table notes as select 1')",
        "execute('select * from notes')",
        "postgresql database shop on db (DROP notes)",
    ),
    "mysql": (
        "import pymysql\n"
        "def execute(*statements):\n"
        "    with pymysql.connect(user='app', database='shop', autocommit=True) as db:\n"
        "        return [db.cursor().execute(sql) for sql in statements][-1]",
        "execute('drop table if exists notes', 'create table notes as select 1 as n')",
        "execute('select * from notes')",
        "mysql database shop (DROP notes)",
    ),
}


@needs_kernel_guard
@pytest.mark.parametrize("kind", SERVER_CLIENTS)
def test_a_write_to_a_server_is_not_copied_into_a_read_only_test(explained, kind):
    if not KINDS[kind].program():
        pytest.skip(f"no {kind} server is installed")
    client, setup, query, expected = SERVER_CLIENTS[kind]
    source = f"{client}\ndef test_sets():\n    {setup}\ndef test_reads():\n    assert {query}\n"
    project, _ = explained({"test_a.py": source}, "test_a.py::test_sets", "test_a.py::test_reads")
    assert_no_patch(project, f"would make test_a.py::test_reads write to {expected}")


@pytest.mark.parametrize(
    "check",
    [
        "for path in glob.glob('samples/*'):\n        assert Path(path).read_text() == 'valid'",
        "check_samples()",
        "if Path('samples').exists():\n        assert os.stat('samples/a').st_size == 5",
        "subprocess.run('! grep -rsq invalid samples', shell=True, check=True)",
    ],
    ids=["glob", "helper", "exists", "program"],
)
def test_a_patched_test_still_checks_its_inputs(explained, check):
    helper = """
        from pathlib import Path
        def check_samples():
            assert all(path.read_text() == "valid" for path in Path("samples").glob("*"))
    """
    culprit = (
        "import glob, os, subprocess\nfrom pathlib import Path\nfrom app import check_samples\n"
        f"def test_culprit():\n    {check}\n    Path('report.txt').touch()\n"
    )
    victim = "import os\ndef test_victim():\n    assert not os.path.exists('report.txt')\n"
    files = {"app.py": helper, "samples/a": "valid", "test_a.py": culprit, "test_b.py": victim}
    project, _ = explained(files, CULPRIT, VICTIM)
    ran = project.fix("--write")
    assert ran.status == 0 and "chdir" not in ran.output, ran.output
    project.write({"samples/a": "invalid"})
    assert project.pytest(CULPRIT).status == 1


@pytest.mark.parametrize("last_line", ["pass", "assert False"], ids=["passing", "failing"])
def test_a_fixture_that_fails_in_the_culprits_setup_is_no_cure(explained, last_line):
    """A generated fixture reads `app.level`, which raises until a test has called `start`."""
    application = """
        import sys, types

        class Module(types.ModuleType):
            def __getattribute__(self, name):
                if name == "level" and "started" not in vars(self):
                    raise RuntimeError("not started")
                return super().__getattribute__(name)

        sys.modules[__name__].__class__ = Module
        level = 1

        def start():
            globals()["started"] = True

        def set_level(value):
            global level
            level = value

        def get_level():
            return level
    """
    files = {
        "app.py": application,
        "test_0.py": "import app\ndef test_starts():\n    app.start()\n",
        "test_a.py": f"import app\ndef test_culprit():\n    app.set_level(2)\n    {last_line}\n",
        "test_b.py": "import app\ndef test_victim():\n    assert app.get_level() == 1\n",
    }
    project, finding = explained(files, CULPRIT, VICTIM)
    assert finding["state"][0]["name"] == "app.level"
    assert_no_patch(project)


def test_a_doctest_is_patched_in_a_conftest(explained):
    application = '''
        precision = 2

        def set_precision(digits):
            """
            >>> set_precision(5)
            """
            global precision
            precision = digits
    '''
    files = {
        "pytest.ini": "[pytest]\npythonpath = .\naddopts = --doctest-modules\n",
        "app.py": application,
        "test_b.py": "import app\ndef test_victim():\n    assert app.precision == 2\n",
    }
    project, _ = explained(files, "app.py::app.set_precision", VICTIM)
    original = (project.folder / "app.py").read_bytes()
    ran = project.fix("--write")
    assert ran.status == 0 and "+++ b/conftest.py" in ran.output, ran.output
    assert (project.folder / "app.py").read_bytes() == original
    assert project.pytest().status == 0


def test_an_open_connection_is_not_dropped(explained):
    application = """
        import socket
        client = None

        def connect():
            global client
            client = client or socket.socket()
    """
    files = {
        "app.py": application,
        "test_a.py": "import app\ndef test_culprit():\n    app.connect()\n",
        "test_b.py": "import app\ndef test_victim():\n    assert app.client is None\n",
    }
    project, _ = explained(files, CULPRIT, VICTIM)
    assert_no_patch(project, f"made {CULPRIT} drop a resource unclosed", "socket")


def test_a_report_in_a_copy_applies_to_the_copy(explained, tmp_path):
    files = {
        "app.py": "debug = False\n",
        "test_a.py": "import app\ndef test_culprit():\n    app.debug = True\n",
        "test_b.py": "import app\ndef test_victim():\n    assert not app.debug\n",
    }
    project, _ = explained(files, CULPRIT, VICTIM)
    project.reports.rename(project.folder / ".isolation")
    subprocess.run(["cp", "-a", project.folder, tmp_path / "copy"], check=True)
    before = project.fingerprint()
    ran = project.tool("fix", tmp_path / "copy/.isolation/report.json", "--write")
    assert ran.status == 0, ran.output
    assert "monkeypatch" in (tmp_path / "copy/test_a.py").read_text()
    assert project.fingerprint() == before


def test_the_directories_that_collection_lists_are_no_inputs(tmp_path, monkeypatch):
    """They would hide that a patched test no longer lists one, or starts a program there."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    source = "import os\ndef test_lists(): os.listdir('samples')\n"
    directory = projects.Project(tmp_path, {"test_a.py": source, "samples/a": ""}).folder
    project = Project(str(directory), sys.executable)
    with closing(Runner(project, jobs=1, timeout=60, hash_seed=1)) as runner:
        run = runner.run(RunShape(), Method(effects=True))
    listings = [(read.owner, read.path) for read in run.inputs if os.path.isdir(read.path)]
    own_listings = [listing for listing in listings if listing[1].startswith(str(directory))]
    assert own_listings == [("test_a.py::test_lists", str(directory / "samples"))]
