"""The shared configuration tree.

A leaf is what was assigned to it, or else its entry in the overlay file, its variable, its default.
"""

import os
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def overlay() -> dict:
    file = ROOT / os.environ.get("SERVICE_OVERLAY", "local.toml")
    return tomllib.loads(file.read_text("utf-8")) if file.exists() else {}


class Leaf:
    """An assignment lands in the node's `__dict__`, where it shadows this descriptor."""

    def __init__(self, variable: str, default: str) -> None:
        self.variable = variable
        self.default = default

    def __set_name__(self, node: type, name: str) -> None:
        self.section, self.name = node.__name__.lower(), name

    def __get__(self, node: object, kind: type):
        local = overlay().get(self.section, {}).get(self.name)
        return local or os.environ.get(self.variable) or self.default


class PathLeaf(Leaf):
    def __get__(self, node: object, kind: type):
        return ROOT / super().__get__(node, kind)


class Bridge:
    snapshot_path = PathLeaf("SERVICE_SNAPSHOT", "data/deployment-state/snapshot.json")


class Memory:
    path = PathLeaf("SERVICE_CHROMA", "data/chroma")
    url = Leaf("SERVICE_CHROMA_URL", "")
    collection = Leaf("SERVICE_COLLECTION", "memories")


class Graph:
    path = PathLeaf("SERVICE_GRAPH", "data/graph.sqlite3")


class Concepts:
    path = PathLeaf("SERVICE_CONCEPTS", "data/concepts.txt")


class Settings:
    def __init__(self) -> None:
        self.bridge = Bridge()
        self.memory = Memory()
        self.graph = Graph()
        self.concepts = Concepts()

    def reload(self) -> None:
        """Forget every assignment."""
        for node in vars(self).values():
            vars(node).clear()


settings = Settings()
