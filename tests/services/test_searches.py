"""Whole searches of suites that use servers, as a user starts them."""

import re
import shutil
import signal
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
from projects import TOOL, Project, needs_kernel_guard, processes_under

pytestmark = needs_kernel_guard
SHOP = Path(__file__).parents[2] / "examples/shop"
NO_TABLE = """
    import psycopg
    def test_counts():
        psycopg.connect("host=db user=app").execute("select count(*) from orders")
    def test_adds():
        assert 1 + 1 == 2
"""


@pytest.mark.slow
def test_the_example_shop(tmp_path, sandbox, installed):
    installed("postgresql", "redis")
    project = Project(tmp_path, {})
    shutil.copytree(SHOP, project.folder, dirs_exist_ok=True)

    ran = project.fuzz("--sandbox", sandbox, "--budget", 280)

    states = {s["name"]: s for f in ran.findings if f["kind"] == "victim" for s in f["state"]}
    orders = states["postgresql table public.orders in shop on db"]
    assert (orders["before"], orders["proved"]) == ("0 rows", True)
    assert orders["after"] == "2 rows: (id=1, total=40), (id=2, total=25)"
    assert states["redis key 'shop:closed' in database 0"]["proved"]
    assert "your own postgresql" in " ".join(ran.output.split())
    assert project.replay().status == 1


@pytest.mark.slow
def test_a_test_that_lacks_a_schema_is_unchecked_and_init_proposes_setup(tmp_path, installed):
    installed("postgresql")
    declared = '[tool.isolation.services.postgres]\naddress = "db:7000"'
    project = Project(
        tmp_path, {"test_a.py": NO_TABLE, "alembic.ini": "", "pyproject.toml": declared}
    )

    ran = project.fuzz()

    assert (ran.status, ran.findings, ran.listed("always_failing")) == (3, [], {}), ran.output
    assert "`setup`" in ran.listed("unchecked")["test_a.py::test_counts"]
    assert project.tool("init", "--write").status == 0
    table = tomllib.loads((project.folder / "pyproject.toml").read_text())["tool"]["isolation"]
    assert [entry["setup"] for entry in table["services"].values()] == ["alembic upgrade head"]


def test_no_server_outlives_a_killed_search(tmp_path, sandbox, installed):
    installed("postgresql")
    source = """
        import psycopg
        def test_waits():
            psycopg.connect("host=db user=app").execute("select pg_sleep(100)")
    """
    project = Project(tmp_path, {"test_a.py": source})
    (temp := tmp_path / "temp").mkdir()

    def servers():
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            if str(temp) in (_read(entry / "cwd", Path.readlink)):
                found += [entry] * _read(entry / "comm", Path.read_text).startswith("postgres")
        return found

    command, env = [*TOOL, "fuzz", "--sandbox", sandbox], project.env | {"TMPDIR": str(temp)}
    with subprocess.Popen(command, cwd=project.folder, env=env, stdout=subprocess.PIPE) as search:
        while not (started := servers()):
            assert search.poll() is None, search.stdout.read()
            time.sleep(0.1)
        search.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while (servers() or processes_under(tmp_path)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (bool(started), servers(), processes_under(tmp_path)) == (True, [], [])


def _read(path, how):
    try:
        return str(how(path))
    except OSError:
        return ""


@pytest.mark.slow
def test_workers_that_make_the_same_table_blame_no_test(tmp_path, installed):
    installed("postgresql")
    source = """
        import psycopg, pytest

        @pytest.fixture(scope="session")
        def db():
            with psycopg.connect("host=db user=app", autocommit=True) as db:
                db.execute("create table notes (text text)")
                yield db

        @pytest.mark.parametrize("n", range(8))
        def test_reads(db, n):
            assert not db.execute("select * from notes").fetchall()
    """
    project = Project(tmp_path, {"test_a.py": source}, plugins=["xdist"])

    ran = project.fuzz("--workers", 2)

    assert {finding["kind"] for finding in ran.findings} <= {"second-run"}, ran.output
    assert not ran.listed("flaky")
    assert any("its own database" in line for line in ran.report["coverage"]["not_checked"])


DJANGO_ON_POSTGRESQL = {
    "pytest.ini": "[pytest]\npythonpath = .\nDJANGO_SETTINGS_MODULE = settings\n",
    "settings.py": """
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
        DATABASES = {"default": {
            "ENGINE": "django.db.backends.postgresql", "NAME": "app", "USER": "me", "HOST": "db"
        }}
    """,
}


@pytest.mark.slow
def test_a_django_suite_on_its_test_database(tmp_path, installed):
    installed("postgresql")
    files = {
        **DJANGO_ON_POSTGRESQL,
        "test_a.py": """
            from concurrent.futures import ThreadPoolExecutor
            from django.contrib.auth.models import Group
            from django.db import connection

            def test_no_groups(db):
                assert Group.objects.count() == 0

            def test_rolled_back(db):
                assert Group.objects.create(name="staff").pk

            def test_imports_in_a_thread(db):
                def work():
                    Group.objects.create(name="imported")
                    connection.close()
                with ThreadPoolExecutor() as pool:
                    pool.submit(work).result()
        """,
    }
    ran = Project(tmp_path, files, plugins=["pytest_django.plugin"]).fuzz("--budget", 280)

    finding = ran.only("victim")
    (state,) = finding["state"]
    assert finding["culprits"] == ["test_a.py::test_imports_in_a_thread"]
    assert "table public.auth_group" in state["name"] and state["proved"], ran.output
    assert (state["before"], state["after"]) == ("0 rows", "1 row: (id=1, name='imported')")


@pytest.mark.slow
def test_django_test_classes_keep_working_after_one_has_closed_the_connection(tmp_path, installed):
    installed("postgresql")
    test_class = """
        class Test{}(TestCase):
            def test_creates(self): assert Group.objects.create(name="staff").pk
            def test_counts(self): assert Group.objects.count() == 0
    """
    imports = """
        from django.contrib.auth.models import Group
        from django.test import TestCase
    """
    files = {**DJANGO_ON_POSTGRESQL, "test_a.py": imports + "".join(map(test_class.format, "ABC"))}
    project = Project(tmp_path, files, plugins=["pytest_django.plugin"])
    ran = project.fuzz("--rounds", 0, "--verbose", "--budget", 280)

    failure_counts = re.findall(r"run, (\d+) failed", ran.output)
    assert set(failure_counts) == {"0"}, ran.output
    assert not [leak for leak in ran.report["leaks"] if "connections" in leak["name"]]


@pytest.mark.slow
def test_a_second_run_shows_among_tests_that_leave_the_same(tmp_path, installed):
    installed("redis")
    source = """
        import redis
        db = redis.Redis()
        def test_careless(): db.get("k"), db.set("k", 1)
        def test_also_careless(): db.get("k"), db.set("k", 1)
        def test_tidies(): db.delete("k")
        def test_needs_it_absent(): assert db.set("k", 1, nx=True)
        def test_tidies_again(): db.delete("k")
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz("--verbose")
    shared = "for second runs on used files: leaks undone, 2 run, 1 failed"
    assert shared in ran.output
    assert {test for f in ran.findings for test in f["affected"]} == {
        "test_a.py::test_needs_it_absent"
    }
