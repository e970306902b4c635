"""Answers a client where no real Chroma can run, as with `chromadb-client` alone.

It keeps nothing. It only lets a test get as far as its first write, for the guard to judge.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from isolation_suite.plugin.chroma import HOLLOW_EVENT

_DATABASE = r"/tenants/([^/]+)/databases/([^/]+)"
_NO_ROWS = ("ids", "embeddings", "documents", "uris", "metadatas", "distances", "include")
_FIXED: dict[str, object] = {
    r"|/heartbeat": {"nanosecond heartbeat": 1},
    r"/version": "1.0.0",
    r"/pre-flight-checks": {"max_batch_size": 5461},
    r"/auth/identity": {"user_id": "", "tenant": "default_tenant", "databases": []},
    r".*/(collections_)?count": 0,
    r".*/(databases|collections)": [],
}


def answer(request: Any, path: str, has: Callable[[str, str], bool]) -> Any:
    """`has` says whether a collection of this database and name is taken to exist."""
    import httpx

    body = _reading(path, has) if request.method == "GET" else _posting(path, request.content)
    sys.audit(HOLLOW_EVENT)
    if body is not None:
        return httpx.Response(200, json=body)
    if request.method == "GET":
        return httpx.Response(404, json={"error": "NotFoundError", "message": "does not exist"})
    raise httpx.ConnectError("no Chroma server can run in the sandbox without chromadb")


def _reading(path: str, has: Callable[[str, str], bool]) -> object:
    if found := re.fullmatch(rf"{_DATABASE}/collections/([^/]+)", path):
        return _collection(*found.groups()) if has(found[2], found[3]) else None
    if found := re.fullmatch(_DATABASE, path):
        return {"id": _id(path), "tenant": found[1], "name": found[2]}
    if found := re.fullmatch(r"/tenants/([^/]+)", path):
        return {"name": found[1]}
    return next((body for pattern, body in _FIXED.items() if re.fullmatch(pattern, path)), None)


def _posting(path: str, content: bytes) -> object:
    if found := re.fullmatch(rf"{_DATABASE}/collections", path):
        return _collection(found[1], found[2], json.loads(content)["name"])
    if path.endswith("/get"):
        return {field: [] for field in _NO_ROWS}
    if path.endswith("/query"):
        return {field: [[]] for field in _NO_ROWS} | {"include": []}
    return None


def _collection(tenant: str, database: str, name: str) -> object:
    place = {"tenant": tenant, "database": database, "name": name}
    return {"id": _id(str(place)), "configuration_json": {}, **place}


def _id(text: str) -> str:
    return str(uuid5(NAMESPACE_URL, text))
