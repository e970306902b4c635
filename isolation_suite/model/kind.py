"""The built-in kinds of finding. The plugin, which must start fast, knows the last three."""

from enum import StrEnum


class Kind(StrEnum):
    VICTIM = "victim"
    BRITTLE = "brittle"
    COLLECTION = "collection"
    SECOND_RUN = "second-run"
    WORKER_COLLISION = "worker-collision"
    BLOCKED_EXIT = "blocked-exit"
    WORKER_SCOPE = "worker-scope"
    PROTECTED_WRITE = "protected-write"
    CHROMA_WRITE = "chroma-write"
