"""A private server accepts what tests request with no leak in place, and refuses the rest."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from projects import Project, needs_kernel_guard

from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape

pytestmark = needs_kernel_guard

CONNECT = {
    "postgresql": "psycopg.connect(host='db', user=USER(), password=PASSWORD(), dbname=NAME())",
    "mysql": "pymysql.connect(host='db', user=USER(), password=PASSWORD(), database=NAME())",
    "redis": "redis.Redis('db', username=USER(), password=PASSWORD(), retry=None).ping()",
}
SUITE = """
    import os, uuid
    import psycopg, pymysql, redis

    NAME = lambda: os.environ.get("DB_NAME", "shop")
    USER = lambda: os.environ.get("DB_USER", "app")
    PASSWORD = lambda: os.environ.get("DB_PASSWORD", {password!r})

    def connect():
        {connect}

    def test_uses_archive(monkeypatch):
        monkeypatch.setenv("DB_NAME", "archive")
        connect()

    def test_connects(): connect()
    def test_leaks_name(): os.environ["DB_NAME"] = "other"
    def test_leaks_user(): os.environ["DB_USER"] = "other"
    def test_leaks_password(): os.environ["DB_PASSWORD"] = "other"
    def test_leaks_real_name(): os.environ["DB_NAME"] = "archive"
"""
REFUSALS = {
    "postgresql": {
        "name": 'database "other" does not exist',
        "user": 'role "other" does not exist',
        "password": 'password authentication failed for user "app"',
    },
    "mysql": {
        "name": "Unknown database 'other'",
        "user": "Access denied for user 'other'",
        "password": "Access denied for user 'app'",
    },
    "redis": {"user": "invalid username-password", "password": "invalid username-password"},
}


def get_failure_after(runner, leaking_test):
    test = "test_a.py::test_connects"
    run = runner.run(RunShape.of(f"test_a.py::{leaking_test}", test), Method())
    assert test in run.results, run.output
    return run.failure(test)


def build_suite(kind, password="secret"):
    return SUITE.format(connect=CONNECT[kind], password=password)


@pytest.mark.slow
@pytest.mark.parametrize("kind", CONNECT)
def test_a_leaked_credential_is_refused(start, require, installed, kind):
    installed(kind)
    with start(build_suite(kind), require("overlay")) as runner:
        # Only a test that has not run yet shows that the real server has this database.
        assert get_failure_after(runner, "test_leaks_real_name") == ""
        for credential, message in REFUSALS[kind].items():
            assert message in get_failure_after(runner, f"test_leaks_{credential}")


def test_postgresql_trusts_a_user_whose_tests_have_no_password(start, require, installed):
    installed("postgresql")
    with start(build_suite("postgresql", password=None), require("overlay")) as runner:
        assert get_failure_after(runner, "test_leaks_password") == ""


@pytest.mark.slow
def test_databases_named_at_random_or_by_worker_are_provisioned(start, require, installed):
    installed("postgresql")
    source = """
        import os, uuid
        import psycopg

        def test_first(): pass

        def test_random_name():
            psycopg.connect(host="db", user="app", dbname=uuid.uuid4().hex).close()

        def test_worker_name():
            name = "shop_" + os.environ["PYTEST_XDIST_WORKER"]
            psycopg.connect(host="db", user="app", dbname=name).close()
    """
    workers = (
        ("test_a.py::test_first", "test_a.py::test_random_name"),
        ("test_a.py::test_worker_name",),
    )
    with start(source, require("overlay"), PYTEST_ADDOPTS="-p xdist") as runner:
        run = runner.run(RunShape(workers=workers), Method())
    assert [run.failure(test) for tests in workers for test in tests] == ["", "", ""]
    assert len(run.results) == 3


def test_a_client_that_times_out_while_it_is_examined_gets_another_run(start, require, installed):
    installed("redis")
    source = """
        import time
        import redis

        def test_connects():
            time.sleep(2)
            assert redis.Redis("db", socket_timeout=1, retry=None).ping()
    """
    with start(source, require("overlay")) as runner:
        run = runner.run(RunShape(), Method())
    assert run.failed("test_a.py::test_connects") is False, run.failure("test_a.py::test_connects")


ORACLE_PREFIX = Path(os.environ.get("ORACLE_MYSQL_PREFIX", "/nonexistent"))
"""A conda environment with mysql-server, mysql-client and mysqlclient, as `.ci/run` creates."""
QUERY = "select database()"
PYTHON_CLIENT = (
    "import {0} as driver; "
    "db = driver.connect(host='127.0.0.1', user='root', password='root', database='shop'); "
    "cursor = db.cursor(); "
    f"cursor.execute('{QUERY}'); print(cursor.fetchone()[0])"
)
PROGRAM_OPTIONS = ["--no-defaults", "-h127.0.0.1", "-uroot", "-proot", "-Ne", QUERY, "shop"]
MYSQL_CLIENTS = {
    "PyMySQL": [sys.executable, "-c", PYTHON_CLIENT.format("pymysql")],
    "mysqlclient": [str(ORACLE_PREFIX / "bin/python"), "-c", PYTHON_CLIENT.format("MySQLdb")],
    "Oracle's program": [str(ORACLE_PREFIX / "bin/mysql"), *PROGRAM_OPTIONS],
    "MariaDB's program": [shutil.which("mariadb") or "/nonexistent", *PROGRAM_OPTIONS],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "server", [ORACLE_PREFIX / "bin/mysqld", Path("/usr/sbin/mariadbd")], ids=["Oracle", "MariaDB"]
)
def test_every_mysql_client_logs_in_with_a_password(start, require, server):
    if not server.exists():
        pytest.skip(f"{server} is not installed")
    clients = {
        name: command for name, command in MYSQL_CLIENTS.items() if Path(command[0]).exists()
    }
    source = f"""
        import subprocess, pytest
        CLIENTS = {clients!r}

        @pytest.mark.parametrize("name", CLIENTS)
        def test_logs_in(name):
            done = subprocess.run(CLIENTS[name], capture_output=True, text=True)
            assert done.stdout.split() == ["shop"], done.stderr
    """
    path = os.pathsep.join([str(server.parent), os.environ["PATH"]])
    with start(source, require("overlay"), PATH=path) as runner:
        run = runner.run(RunShape(), Method())
    assert [run.failure(test) for test in run.results] == [""] * len(clients)


@pytest.mark.slow
def test_tests_that_fail_or_skip_after_using_a_server_are_unchecked(tmp_path, installed):
    installed("redis")
    source = """
        import pytest, redis

        def test_passes(): assert redis.Redis().ping()
        def test_fails_by_itself(): assert 1 == 2
        def test_skips_by_itself(): pytest.skip("not today")
        def test_fails_on_the_server(): assert redis.Redis().get("seeded")

        def test_skips_on_the_server():
            if not redis.Redis().exists("seeded"):
                pytest.skip("no data")
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz()
    unchecked = ran.listed("unchecked")
    assert ran.status == 3
    assert list(unchecked) == [
        f"test_a.py::test_{verb}_on_the_server" for verb in ("fails", "skips")
    ]
    assert all("private" in reason for reason in unchecked.values())
    assert list(ran.listed("always_failing")) == ["test_a.py::test_fails_by_itself"]
