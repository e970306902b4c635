"""All that we know of Chroma's private API. `tests/chroma/test_chroma_api.py` fails if it moves.

The guard has two layers. Each method that is known to change a store says what it changes. Beneath
those, every request and every call of the Rust bindings is judged unless it is a known read.
"""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from importlib import import_module
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary, WeakSet

from isolation_suite.plugin import context
from isolation_suite.plugin.chroma import SERVER_MODULE, age, rules, standin
from isolation_suite.plugin.chroma.rules import Act, Change
from isolation_suite.plugin.chroma.stores import Address, Folder, Memory, Server, Standing, Store
from isolation_suite.plugin.context import Caller
from isolation_suite.plugin.imports import after_import

EMBEDDED = {"chromadb.api.rust": "RustBindingsAPI", "chromadb.api.segment": "SegmentAPI"}
REMOTE = {"chromadb.api.fastapi": "FastAPI", "chromadb.api.async_fastapi": "AsyncFastAPI"}
RUST_API = "chromadb.api.rust.RustBindingsAPI"
SHARED_MODULE, SHARED_CLASS = "chromadb.api.shared_system_client", "SharedSystemClient"
COMPONENT = "chromadb.config.Component"
IN_MEMORY = "ephemeral"
DEFAULT_TENANT, DEFAULT_DATABASE = "default_tenant", "default_database"

COLLECTIONS_QUERY = """
    select d.tenant_id, d.name, c.name from databases d
    left join collections c on c.database_id = d.id
"""
COUNTS_QUERY = f"""
    select d.name, c.name, count(e.id) from collections c
    join databases d on c.database_id = d.id
    left join segments s on s.collection = c.id left join embeddings e on e.segment_id = s.id
    where d.tenant_id = '{DEFAULT_TENANT}' group by c.id
"""

READING_BINDINGS = frozenset(
    """count count_collections get get_collection get_collection_by_id get_database
    get_max_batch_size get_tenant get_version heartbeat list_collections list_databases
    query""".split()  # noqa: SIM905
)
_READING_POSTS = r".*/collections/[^/]+/(conditional/get|get|query|search)"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CREATORS = ("create_collection", "get_or_create_collection")

Arguments = Mapping[str, Any]


def _by_name(act: Act) -> Callable[[str, Arguments], Change]:
    return lambda verb, a: Change(verb, act, (a["name"],), a.get("database", DEFAULT_DATABASE))


def _by_id(verb: str, a: Arguments) -> Change:
    # Chroma ignores the database argument of these calls, so we cannot trust it either.
    name, database = _collections.get(_id(a), (_id(a), None))
    names = tuple(filter(None, (name, a.get("new_name"), a.get("output_collection"))))
    # Of an unknown collection we can rule nothing out, so it counts as the worst change.
    worst = a.get("delete_output") or database is None
    return Change(verb, Act.DELETE if worst else Act.WRITE, names, database, _id(a))


def _id(a: Arguments) -> str:
    return str(a.get("collection_id") or a.get("input_collection_id") or a.get("id") or "")


def _database(act: Act) -> Callable[[str, Arguments], Change]:
    return lambda verb, a: Change(verb, act, (a["name"],), a["name"])


MUTATORS: Mapping[str, Callable[[str, Arguments], Change]] = {
    **dict.fromkeys(_CREATORS, _by_name(Act.WRITE)),
    "delete_collection": _by_name(Act.DELETE),
    **dict.fromkeys(("_add", "_update", "_upsert", "_delete", "_modify", "_fork"), _by_id),
    **dict.fromkeys(("attach_function", "detach_function"), _by_id),
    "create_database": _database(Act.WRITE),
    "delete_database": _database(Act.DELETE),
    "create_tenant": lambda verb, a: Change(verb, Act.WRITE, (a["name"],)),
    "reset": lambda verb, a: Change(verb, Act.DELETE),
}

_stores: WeakKeyDictionary[object, Store] = WeakKeyDictionary()
"""Where each backend was opened. Its `Settings` object may since have been reused and changed."""
_collections: dict[str, tuple[str, str | None]] = {}
"""The name and database of each collection id that Chroma has given to this process."""
_armed: WeakSet[object] = WeakSet()
"""Classes, and HTTP clients."""
_is_judged: ContextVar[bool] = ContextVar("judged", default=False)


def arm() -> None:
    """Guard Chroma's modules, now or whenever they are imported. Safe to call again."""
    for name in CLASSES:
        after_import(name, _arm_module)


def _arm_module(module: Any) -> None:
    for name, wrap in CLASSES[module.__name__].items():
        cls = getattr(module, name, None)  # Older releases lack some.
        if isinstance(cls, type) and cls not in _armed:
            _armed.add(cls)
            wrap(cls)


def _arm_model(cls: Any) -> None:
    original = cls.__init__

    @wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _collections.setdefault(str(self.id), (self.name, getattr(self, "database", None)))

    cls.__init__ = init


def _arm_client(cls: Any) -> None:
    """Judge an opening here: raising any later leaves a broken system in Chroma's cache."""
    original = cls.__init__
    signature = inspect.signature(original)

    @wraps(original)
    def init(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        settings = given["settings"]
        if settings.chroma_api_impl.rpartition(".")[0] in EMBEDDED:
            rules.judge(_local_store(settings), Change("open", Act.OPEN, (), given.get("database")))
        elif "database" in given and standin.enabled():
            _skip_cloud_login(given)
        original(*bound.args, **bound.kwargs)

    cls.__init__ = init


def _skip_cloud_login(given: dict[str, Any]) -> None:
    """A stand-in cannot say which tenant and database a key belongs to: take the client's word."""
    flag = "chroma_overwrite_singleton_tenant_database_access_from_auth"
    settings = given["settings"]
    if getattr(settings, flag, False) and standin.answers_for(_address(settings)):
        given["settings"] = settings.model_copy(update={flag: False})
        given["tenant"] = given["tenant"] or DEFAULT_TENANT
        given["database"] = given["database"] or DEFAULT_DATABASE


def _arm_embedded(cls: Any) -> None:
    original = cls.__init__

    @wraps(original)
    def init(self: Any, system: Any) -> None:
        __tracebackhide__ = True
        store = _stores[self] = _local_store(system.settings)
        rules.judge(store, Change("open", Act.OPEN))  # For a system built without a client.
        original(self, system)

    cls.__init__ = init
    _watch_attribute(cls, "bindings", _Bindings)
    _arm_mutators(cls)


def _arm_remote(cls: Any) -> None:
    original, get_client = cls.__init__, getattr(cls, "_get_client", None)

    @wraps(original)
    def init(self: Any, system: Any) -> None:
        original(self, system)
        if standin.enabled() and standin.answers_for(address := Address.parse(self._api_url)):
            self._session = standin.session(address, asynchronous=bool(get_client))

    cls.__init__ = init
    _watch_attribute(cls, "_session", _with_hook)
    if get_client:
        cls._get_client = lambda self: (
            self._session if "_session" in vars(self) else _with_hook(self, get_client(self))
        )
    _arm_mutators(cls)


def _watch_attribute(cls: type, name: str, watched: Callable[[Any, Any], Any]) -> None:
    """Also for the instances that exist already."""

    def get(self: Any) -> Any:
        if name not in vars(self):
            raise AttributeError(name)
        return watched(self, vars(self)[name])

    def put(self: Any, value: Any) -> None:
        vars(self)[name] = value

    setattr(cls, name, property(get, put, lambda self: vars(self).pop(name, None)))


class _Bindings:
    def __init__(self, backend: Any, bindings: Any) -> None:
        self._backend, self._bindings = backend, bindings

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._bindings, name)
        if name in READING_BINDINGS or _is_judged.get() or not callable(found):
            return found

        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            texts = (arg for arg in (*args, *kwargs.values()) if isinstance(arg, str))
            _judge_unknown(_store_of(self._backend), name, " ".join(texts), removes=False)
            return found(*args, **kwargs)

        return call


def _with_hook(backend: Any, client: Any) -> Any:
    if client not in _armed and isinstance(getattr(client, "event_hooks", None), dict):
        _armed.add(client)
        hook = partial(_on_request, _store_of(backend))

        async def async_hook(request: Any) -> None:
            hook(request)

        client.event_hooks["request"].insert(0, async_hook if hasattr(client, "aclose") else hook)
    return client


def _on_request(store: Store, request: Any) -> None:
    __tracebackhide__ = True
    method, path = request.method, request.url.path
    reads = method in ("GET", "HEAD") or (method == "POST" and re.fullmatch(_READING_POSTS, path))
    if not (reads or _is_judged.get()):
        verb = f"{method} {re.sub(rf'.*({_UUID}|/api/v[12])', '', path)}".strip()
        _judge_unknown(store, verb, path, removes=method != "POST")


def _judge_unknown(store: Store, verb: str, given: str, *, removes: bool) -> None:
    __tracebackhide__ = True
    collection = next((id_ for id_ in re.findall(_UUID, given) if id_ in _collections), "")
    rules.judge(store, _by_id(verb, {"id": collection, "delete_output": removes}))


def _arm_mutators(cls: type) -> None:
    for name in MUTATORS:
        if original := getattr(cls, name, None):
            setattr(cls, name, _guarded(name, original))


def _guarded(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @wraps(original)
    async def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        store, creates = _store_of(self), False
        if context.caller() is not Caller.NONE and store.verdict()[0] is not Standing.DISPOSABLE:
            given = signature.bind(self, *args, **kwargs).arguments
            place: Arguments = {key: given[key] for key in ("tenant", "database") if key in given}
            if MUTATORS[name] is _by_id and _id(given) not in _collections:
                with suppress(Exception):  # It is found only in the database that the call claims.
                    await _done(self.get_collection_by_id(UUID(_id(given)), **place))
            rules.judge(store, MUTATORS[name](name.lstrip("_"), given))
            creates = name == _CREATORS[0] and context.caller() is Caller.CHILD
            if creates and given.get("get_or_create") and not standin.enabled():
                creates = await _is_missing(self, given["name"], place)
        token = _is_judged.set(True)
        try:
            result = await _done(original(self, *args, **kwargs))
        finally:
            _is_judged.reset(token)
        if creates:
            guessed = standin.enabled() and bool(given.get("get_or_create"))
            age.note_new_collection(str(result.id), perhaps=guessed)
        return result

    @wraps(original)
    def guarded_at_once(self: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            guarded(self, *args, **kwargs).send(None)  # Nothing in it waits.
        except StopIteration as done:
            return done.value

    return guarded if inspect.iscoroutinefunction(original) else guarded_at_once


async def _done(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def _is_missing(backend: Any, name: str, place: Arguments) -> bool:
    try:
        await _done(backend.get_collection(name, **place))
    except Exception as error:
        return type(error).__name__ == "NotFoundError"
    return False


def _store_of(backend: Any) -> Store:
    if backend not in _stores:
        url = getattr(backend, "_api_url", None)
        store = Server(Address.parse(url)) if url else _local_store(backend._system.settings)
        _stores[backend] = store
    return _stores[backend]


def _local_store(settings: Any) -> Store:
    return Folder(os.fspath(settings.persist_directory)) if settings.is_persistent else Memory()


def _address(settings: Any) -> Address:
    from chromadb.api.base_http_client import BaseHTTPClient

    return Address.parse(
        BaseHTTPClient.resolve_url(
            str(settings.chroma_server_host),
            settings.chroma_server_ssl_enabled,
            settings.chroma_server_api_default_path,
            settings.chroma_server_http_port,
        )
    )


CLASSES: Mapping[str, Mapping[str, Callable[[Any], None]]] = {
    "chromadb.types": {"Collection": _arm_model},
    "chromadb.api.client": {"Client": _arm_client, "AdminClient": _arm_client},
    **{module: {name: _arm_embedded} for module, name in EMBEDDED.items()},
    **{module: {name: _arm_remote} for module, name in REMOTE.items()},
}


def serve(folder: str, configuration: str, tenant: str) -> None:
    """Give a store this tenant and serve it, as `chroma run` would but ten times as soon."""
    rust = import_module(SERVER_MODULE)
    database = rust.SqliteDBConfig(
        url=f"{folder}/chroma.sqlite3",
        hash_type=rust.MigrationHash.MD5,
        migration_mode=rust.MigrationMode.Apply,
    )
    rust.Bindings(
        allow_reset=False, sqlite_db_config=database, persist_path=folder, hnsw_cache_size=1
    ).create_tenant(tenant)
    rust.cli(["chroma", "run", configuration])


def open_systems(shared_module: Mapping[str, Any]) -> dict[str, Any]:
    """Chroma's own registry, by folder as it was written, given that module's globals."""
    client = shared_module.get(SHARED_CLASS)
    return client._identifier_to_system if client else {}


class OpenStore:
    """An embedded store, past its clients and the guard. For the watch on leaked state."""

    def __init__(self, bindings: Any) -> None:
        self._bindings = bindings

    @classmethod
    def of(cls, system: Any) -> OpenStore | None:
        found = (vars(component).get("bindings") for component in list(system._instances.values()))
        return next(map(cls, filter(None, found)), None)

    def collections(self) -> Iterator[tuple[str, Any, int]]:
        """Each with its database and its number of records."""
        for database in self._bindings.list_databases(None, None, DEFAULT_TENANT):
            where = DEFAULT_TENANT, database.name
            for each in self._bindings.list_collections(None, None, *where):
                yield database.name, each, self._bindings.count(str(each.id), *where)

    def rows(self, database: str, collection: Any) -> tuple[Any, Any, Any, Any]:
        """Ids, documents, metadata and embeddings."""
        fields, where = ["documents", "metadatas", "embeddings"], (DEFAULT_TENANT, database)
        got = self._bindings.get(str(collection.id), None, None, None, 0, None, fields, *where)
        return got.ids, got.documents, got.metadatas, got.embeddings

    def drop(self, database: str, name: str) -> None:
        self._bindings.delete_collection(name, DEFAULT_TENANT, database)

    def refill(self, database: str, name: str, metadata: Any, rows: Any) -> None:
        where = DEFAULT_TENANT, database
        found = self._bindings.create_collection(name, None, None, metadata, True, *where)
        if ids := self.rows(database, found)[0]:
            self._bindings.delete(str(found.id), ids, None, None, None, *where)
        if rows:
            ids, documents, metadatas, embeddings = rows
            self._bindings.upsert(
                str(found.id), ids, embeddings, metadatas, documents, None, *where
            )
