from service import concepts
from service.servers import knowledge_base


def test_relate_learns_and_links():
    assert knowledge_base.relate("worker", "folder") == ["folder"]
    assert "worker" in concepts.known()
