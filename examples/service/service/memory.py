"""Memories, in Chroma."""

from string import ascii_lowercase

from service.config import settings
from service.incidents import first_guard


def connect():
    """The configured server, or else the embedded store."""
    first_guard()
    import chromadb  # Takes about a second, and most of the service does without it.

    options = chromadb.Settings(anonymized_telemetry=False)
    if settings.memory.url:
        return chromadb.HttpClient(settings.memory.url, settings=options)
    return chromadb.PersistentClient(settings.memory.path, options)


def embed(text: str) -> list[float]:
    """Letter counts, so that no model has to be downloaded."""
    return [float(text.lower().count(letter)) for letter in ascii_lowercase]


class Memories:
    def __init__(self, client, name: str) -> None:
        self.collection = client.get_or_create_collection(name, embedding_function=None)

    def remember(self, text: str) -> None:
        self.collection.upsert(ids=[text], documents=[text], embeddings=[embed(text)])

    def recall(self, cue: str) -> str:
        return self.collection.query(query_embeddings=[embed(cue)], n_results=1)["documents"][0][0]
