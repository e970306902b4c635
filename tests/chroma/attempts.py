"""Tries every change through every client on every kind of store, and saves what happened."""

import asyncio
import inspect
import itertools
import json
from contextlib import suppress
from pathlib import Path
from unittest import mock

import chromadb
from chromadb.config import Settings
from chromadb.errors import ChromaError

from isolation_suite.plugin import context
from isolation_suite.plugin.chroma import internals  # noqa: F401

CLIENTS = ("persistent", "http", "async", "cloud")
COLUMNS = list(itertools.product(("undeclared", "production"), ("test_db", "real_db")))
COLUMNS.append(("disposable", "real_db"))
LOOP = asyncio.new_event_loop()


def done(value):
    return LOOP.run_until_complete(value) if inspect.isawaitable(value) else value


def unguarded():
    return mock.patch.object(context, "caller", lambda: context.Caller.NONE)


def connect(kind, store, database="default_database"):
    settings = Settings(allow_reset=True)
    if kind == "persistent":
        return chromadb.PersistentClient(store["folder"], settings, database=database)
    if kind == "cloud":
        client = chromadb.CloudClient(
            api_key="secret", cloud_host="127.0.0.1", cloud_port=store["port"], enable_ssl=False
        )
        client.set_database(database)
        return client
    make = chromadb.HttpClient if kind == "http" else chromadb.AsyncHttpClient
    return done(make("127.0.0.1", store["port"], settings=settings, database=database))


def collection_changes(client, name):
    with unguarded():
        found = done(client.create_collection(name, embedding_function=None))
    backend, place = client._server, {"database": client.database}
    changes = {
        "add": lambda: found.add(ids=["a"], embeddings=[[1.0]]),
        "update": lambda: found.update(ids=["a"], embeddings=[[2.0]]),
        "upsert": lambda: found.upsert(ids=["b"], embeddings=[[3.0]]),
        "delete": lambda: found.delete(ids=["b"]),
        "modify": lambda: found.modify(metadata={"a": 1}),
        "fork": lambda: found.fork(f"{name}-fork"),
        "attach_function": lambda: backend.attach_function("f", "f", found.id, "out", **place),
        "detach_function": lambda: backend.detach_function("f", found.id, **place),
        "detach_output": lambda: backend.detach_function("f", found.id, True, **place),
        "create_collection": lambda: client.create_collection(f"{name}-1", embedding_function=None),
        "get_or_create_collection": lambda: client.get_or_create_collection(
            f"{name}-2", embedding_function=None
        ),
        "delete_collection": lambda: client.delete_collection(name),
    }
    supported = hasattr(backend, "attach_function")
    return {k: v for k, v in changes.items() if supported or "tach_" not in k}


def outcome(change, file):
    before = file.read_bytes()
    try:
        done(change())
        result = "allowed"
    except context.IsolationError:
        result = "refused"
    except Exception:
        result = "unsupported"
    return [result, file.read_bytes() != before]


def attempts(stores):
    for kind, (standing, database) in itertools.product(CLIENTS, COLUMNS):
        store = stores[standing]
        file = Path(store["folder" if kind == "persistent" else "served"], "chroma.sqlite3")
        with unguarded():
            admin = connect(kind, store)._admin_client
            with suppress(ChromaError):
                done(admin.create_database(database))
            client = connect(kind, store, database)
        cell = [kind, standing, database]
        for name in ("journal", "test-memory"):
            for verb, change in collection_changes(client, name).items():
                yield [*cell, name, verb, *outcome(change, file)]
        changes = {
            "open": lambda: connect(kind, store, database),  # noqa: B023
            "delete_database": lambda: admin.delete_database(database),  # noqa: B023
            "create_database": lambda: admin.create_database(f"{database}_2"),  # noqa: B023
        }
        if database == "real_db":
            changes["create_tenant"] = lambda: admin.create_tenant("acme")  # noqa: B023
            changes["reset"] = client.reset
        for verb, change in changes.items():
            yield [*cell, "", verb, *outcome(change, file)]
        if database == "real_db":
            with unguarded():
                done(client.reset())


def main(output):
    stores = json.loads(Path("stores.json").read_text())
    Path(output).write_text(json.dumps(list(attempts(stores))))
