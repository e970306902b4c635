"""Single runs on real private servers: who is answered, on what data, and what is seen."""

import os
import shutil
import socket

import pytest
from projects import needs_kernel_guard

from isolation_suite.errors import UsageError
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import PutBack

pytestmark = needs_kernel_guard
WATCHED = Method(watch_tests=True)


def failures(run):
    assert run.results, run.output
    return {t.partition("::")[2]: run.failure(t) for t in run.results if run.failed(t)}


def left(run):
    return {k.name: (k.before, k.after) for k in run.leaks if k.on_disk and not k.warm_up}


def undoing(*tests):
    owners = frozenset(f"test_a.py::{test}" for test in tests)
    return Method(watch_tests=True, put_back=PutBack(None, None, owners))


def test_every_postgresql_client_is_answered(start, sandbox, installed):
    installed("postgresql")
    source = f"""
        import asyncio, os, subprocess
        import asyncpg, psycopg, psycopg2, pytest

        WHO = "select current_user || ' ' || current_database()"

        @pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "::1", "db", "/run/postgresql"])
        def test_psycopg(host):
            with psycopg.connect(host=host, user="Ann B", password="x", dbname="shop") as db:
                assert db.execute(WHO).fetchone() == ("Ann B shop",)

        def test_psycopg2_at_the_address_of_a_variable():
            cursor = psycopg2.connect(os.environ["DATABASE_URL"]).cursor()
            cursor.execute(WHO)
            assert cursor.fetchone() == ("bo stock",)

        def test_asyncpg():
            async def ask():
                return await (await asyncpg.connect("postgres://cy:pw@db/shop")).fetchval(WHO)
            assert asyncio.run(ask()) == "cy shop"

        @pytest.mark.skipif({not shutil.which("psql")}, reason="no psql")
        def test_psql():
            said = subprocess.check_output(["psql", os.environ["DATABASE_URL"], "-Atc", WHO])
            assert said == b"bo stock\\n"
    """
    with start(
        source, sandbox, DATABASE_URL="postgres://bo:pw@pg.example.com:6543/stock"
    ) as runner:
        run = runner.run(RunShape(), Method())
    assert (failures(run), run.blocked, run.servers) == ({}, [], ("postgresql",))


def test_the_users_own_server_is_not_contacted(start, sandbox, installed):
    installed("redis")
    source = """
        import os, redis
        def test_counts():
            assert redis.Redis.from_url(os.environ["REDIS_URL"]).incr("n") == 1
    """
    with socket.create_server(("127.0.0.1", 0)) as own:
        url = f"redis://user:secret@localhost:{own.getsockname()[1]}/3"
        with start(source, sandbox, REDIS_URL=url) as runner:
            first, second = (runner.run(RunShape(), Method()) for _ in range(2))
            again = runner.run(RunShape(before=(RunShape(),)), Method())
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()
    assert (failures(first), failures(second), first.blocked) == ({}, {}, [])
    assert "2 == 1" in failures(again)["test_counts"]


POSTGRESQL = """
    import psycopg

    def sql(text):
        with psycopg.connect("host=localhost user=app dbname=app", autocommit=True) as db:
            cursor = db.execute(text)
            return cursor.fetchall() if cursor.description else None

    def test_makes():
        sql("create table orders (id serial primary key, total int, password text)")
        sql("insert into orders (total) values (1), (2)")

    def test_changes():
        sql("insert into orders (total, password) values (40, 'hunter2hunter2')")
        sql("delete from orders where id = 1")
        sql("create view big as select * from orders")
        sql("alter database app set timezone to 'Asia/Tokyo'")

    def test_reads():
        assert sql("select total from orders order by id") == [(1,), (2,)]
        assert sql("select nextval('orders_id_seq')") == [(3,)]
        assert sql("select to_regclass('big')") == [(None,)]
        assert sql("show timezone") != [("Asia/Tokyo",)]
"""
MYSQL = """
    import pymysql

    def sql(text):
        with pymysql.connect(user="app", password="pw", database="app", autocommit=True) as db:
            cursor = db.cursor()
            cursor.execute(text)
            return list(cursor.fetchall())

    def test_makes():
        sql("create table orders (id int auto_increment primary key, total int, password text)")
        sql("insert into orders (total) values (1), (2)")

    def test_changes():
        sql("insert into orders (total, password) values (40, 'hunter2hunter2')")
        sql("delete from orders where id = 1")
        sql("create view big as select * from orders")

    def test_reads():
        assert sql("select total from orders order by id") == [(1,), (2,)]
        assert sql("show tables") == [("orders",)]
"""
SQLITE = """
    import sqlite3
    from contextlib import closing

    def sql(text):
        with closing(sqlite3.connect("app.sqlite3", isolation_level=None)) as db:
            return db.execute(text).fetchall()

    def test_makes():
        sql("create table orders (id integer primary key, total int, password text)")
        sql("insert into orders (total) values (1), (2)")

    def test_changes():
        sql("insert into orders (total, password) values (40, 'hunter2hunter2')")
"""


@pytest.mark.parametrize(
    ("kind", "source"), [("postgresql", POSTGRESQL), ("mysql", MYSQL)], ids="pm"
)
def test_rows_and_schema_are_named_and_put_back(start, require, installed, kind, source):
    installed(kind)
    with start(source, require("overlay")) as runner:
        seen, undone = (runner.run(RunShape(), m) for m in (WATCHED, undoing("test_changes")))
    leaks = left(seen)
    before, after = next(v for k, v in leaks.items() if k.startswith(f"{kind} table"))
    assert "(id=1, total=1" in before and "(id=3, total=40" in after
    assert "hunter2" not in after
    assert any("view" in name and "big" in name for name in leaks), leaks
    assert (list(failures(seen)), failures(undone)) == (["test_reads"], {})


def test_the_rows_of_a_sqlite_file_are_named(start, require):
    with start(SQLITE, require("overlay")) as runner:
        before, after = left(runner.run(RunShape(), WATCHED))["app.sqlite3"]
    assert "orders" in before + after and "(id=3, total=40" in after
    assert "hunter2" not in after


def test_redis_keys_are_named_and_put_back(start, require, installed):
    installed("redis")
    source = """
        import redis
        cache = redis.Redis(db=2, password="any")

        def test_makes():
            cache.hset("cart", "tea", 1)

        def test_changes():
            cache.flushdb()
            cache.set("closed", "yes", ex=600)

        def test_reads():
            assert (cache.keys(), cache.hgetall("cart")) == ([b"cart"], {b"tea": b"1"})
    """
    with start(source, require("overlay")) as runner:
        seen, undone = (runner.run(RunShape(), m) for m in (WATCHED, undoing("test_changes")))
    assert left(seen)["redis key 'closed' in database 2"] == ("(absent)", "'yes', until it expires")
    assert left(seen)["redis key 'cart' in database 2"][1] == "(absent)"
    assert (list(failures(seen)), failures(undone)) == (["test_reads"], {})


def test_pools_and_mappers_that_set_themselves_up_are_no_leaks(start, require, installed):
    installed("redis")
    source = """
        import redis, sqlalchemy as sa
        from sqlalchemy import orm

        cache, engine = redis.Redis(), sa.create_engine("sqlite://")

        class Base(orm.DeclarativeBase): pass

        class Note(Base):
            __tablename__ = "notes"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

        def test_uses():
            assert cache.ping() and Note(id=1)
            cache.connection_pool.connection_kwargs["db"] = 3
    """
    with start(source, require("overlay")) as runner:
        run = runner.run(RunShape(), WATCHED)
    names = [k.name for k in run.leaks if k.name.startswith("test_a.") and not k.warm_up]
    assert [name.partition("connection_kwargs")[2] for name in names] == ["['db']"]


def test_what_an_import_does_to_a_server_is_not_charged_to_a_test(start, require, installed):
    installed("redis")
    source = """
        import redis
        cache = redis.Redis()
        cache.set("ready", 1)

        def test_innocent():
            assert cache.get("ready")
    """
    with start(source, require("overlay")) as runner:
        run = runner.run(RunShape(), WATCHED)
    assert (failures(run), left(run)) == ({}, {})


def test_a_server_that_the_suite_starts_is_left_alone(start, sandbox, installed):
    installed("redis")
    source = f"""
        import subprocess, time, redis

        def test_own():
            command = [{shutil.which("redis-server")!r}, "--maxclients", "77", "--port", "6379"]
            with subprocess.Popen(command) as server:
                try:
                    for _ in range(500):
                        try:
                            assert redis.Redis().config_get("maxclients")["maxclients"] == "77"
                            return
                        except redis.ConnectionError:
                            time.sleep(0.01)
                    raise TimeoutError
                finally:
                    server.kill()
    """
    with start(source, sandbox) as runner:
        run = runner.run(RunShape(), Method())
    assert (failures(run), run.servers) == ({}, ())


def test_another_server_starts_each_run_on_what_setup_left(start, sandbox, installed):
    installed("redis")
    table = """
        [tool.isolation.services.queue]
        address = "broker:7777"
        command = "redis-server --port {port} --dir {data} --appendonly yes"
        setup = '''python -c "import redis; redis.Redis('broker', 7777).set('n', 10)"'''
    """
    source = """
        import redis
        def test_counts():
            assert redis.Redis("broker", 7777).incr("n") == 11
    """
    with start(source, sandbox, table) as runner:
        assert [failures(runner.run(RunShape(), Method())) for _ in range(3)] == [{}] * 3


CONNECTS = """
    import socket
    def test_connects():
        socket.create_connection(("localhost", 7777))
"""


def test_a_server_that_will_not_start_is_an_error_with_its_log(start, sandbox):
    table = """
        [tool.isolation.services.queue]
        address = "localhost:7777"
        command = "echo no licence for {port}; exit 9"
    """
    with (
        pytest.raises(UsageError, match=r"(?s)queue server would not start.*no licence for \d"),
        start(CONNECTS, sandbox, table) as runner,
    ):
        runner.run(RunShape(), Method())


def test_a_server_that_dies_is_an_error_with_its_log(start, sandbox, installed):
    installed("redis")
    source = """
        import time, redis
        def test_ends_it():
            redis.Redis().shutdown(nosave=True)
            time.sleep(0.3)
    """
    with (
        pytest.raises(UsageError, match=r"(?s)redis server died.*exited with 0"),
        start(source, sandbox) as runner,
    ):
        runner.run(RunShape(), Method())


def test_a_setup_that_fails_is_an_error_with_its_output(start, require, installed):
    installed("redis")
    table = '[tool.isolation.services.redis]\nsetup = "echo no such revision; exit 3"'
    with (
        pytest.raises(UsageError, match=r"(?s)exited with 3.*no such revision"),
        start(CONNECTS, require("overlay"), table) as runner,
    ):
        runner.run(RunShape(), Method())


def test_a_missing_program_comes_with_its_install_command(start, require, monkeypatch):
    monkeypatch.setattr("isolation_suite.runner.services.programs.Kind.program", lambda _: None)
    with start(CONNECTS.replace("7777", "3306"), require("overlay"), PATH=os.defpath) as runner:
        (blocked,) = runner.run(RunShape(), Method()).blocked
    assert "apt install default-mysql-server" in blocked.reason
    assert "--network" not in blocked.reason
