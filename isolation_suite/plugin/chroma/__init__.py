"""Keeps tests away from real Chroma stores, and gives them disposable ones.

The public API is `server.ChromaServer`, `server.chroma_server` and the fixtures `isolated_chroma`,
`isolated_chroma_path`, `isolated_chroma_server` and `isolated_chroma_session_server`.
"""

USE_EVENT = "isolation_suite.chroma"
"""The audit event, with the folder, for each opening of or change to an embedded store."""
HOLLOW_EVENT = "isolation_suite.chroma.hollow"
"""The audit event for each request that a stand-in answered without a real server."""
STORE_FOLDER = "store"
"""Where a server of ours keeps its data, in the folder that it runs in."""
SERVER_MODULE = "chromadb_rust_bindings"
"""What `chromadb` installs and `chromadb-client` does not."""
