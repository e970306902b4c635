import pytest
from service.incidents import incident
from service.memory import Memories, connect, embed


@pytest.fixture
def client(request, monkeypatch):
    if incident(3):
        monkeypatch.setenv("SERVICE_OVERLAY", "tests/stale-overlay.toml")
        return connect()
    return request.getfixturevalue("isolated_chroma")


def test_recalls_the_nearest_memory(client):
    memories = Memories(client, "test-memory-1")
    memories.remember("deploy on friday")
    memories.remember("buzzing quiz")
    assert memories.recall("friday deploy") == "deploy on friday"


def test_embedding_ignores_case():
    assert embed("Abba")[:3] == [2, 2, 0]
