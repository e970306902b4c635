"""Fixtures that give each worker a disposable Chroma. They import nothing until they are used.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from chromadb.api import ClientAPI

    from isolation_suite.plugin.chroma.server import ChromaServer

_OLDEST = (1, 5, 7)


@pytest.fixture
def isolated_chroma_path(_chroma_folder: Path) -> Iterator[Path]:
    """An empty folder for an embedded Chroma store, for this test alone."""
    # Never the same name twice: Chroma caches open stores by path.
    folder = Path(tempfile.mkdtemp(prefix="store-", dir=_chroma_folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def isolated_chroma(isolated_chroma_path: Path) -> Iterator[ClientAPI]:
    """A client of an empty embedded Chroma store in `isolated_chroma_path`."""
    import chromadb
    from chromadb.config import Settings

    from isolation_suite.plugin.chroma.internals import RUST_API

    if tuple(map(int, re.findall(r"\d+", chromadb.__version__))) < _OLDEST:
        pytest.fail(
            f"isolated_chroma needs chromadb {'.'.join(map(str, _OLDEST))} or later to close its "
            f"store, and this is {chromadb.__version__}. Upgrade it, or use isolated_chroma_path.",
            pytrace=False,
        )
    # Naming the backend keeps Chroma's variables from turning this into an HTTP client.
    settings = Settings(anonymized_telemetry=False, chroma_api_impl=RUST_API)
    client = chromadb.PersistentClient(isolated_chroma_path, settings)
    yield client
    client.close()  # type: ignore[attr-defined]


@pytest.fixture
def isolated_chroma_server(_chroma_server: ChromaServer) -> ChromaServer:
    """This worker's Chroma server, emptied for this test: `host`, `port`, `url`, `client()`."""
    _chroma_server.reset()
    return _chroma_server


@pytest.fixture(scope="session")
def isolated_chroma_session_server(_chroma_folder: Path) -> Iterator[ChromaServer]:
    """Another server for this worker, which is never emptied: for fixtures of wider scope."""
    yield from _serve(_chroma_folder)


@pytest.fixture(scope="session")
def _chroma_server(_chroma_folder: Path) -> Iterator[ChromaServer]:
    from isolation_suite.plugin import context, storage

    bound = storage.servers.get(context.current_run().folder)
    yield from [bound] if bound else _serve(_chroma_folder)


@pytest.fixture(scope="session")
def _chroma_folder() -> Path:
    from isolation_suite.plugin import context

    return Path(tempfile.mkdtemp(prefix="chroma-", dir=context.worker_folder()))


def _serve(folder: Path) -> Iterator[ChromaServer]:
    from isolation_suite.plugin.chroma.server import chroma_server

    with chroma_server(folder) as server:
        yield server
