"""The knowledge-base server's tools."""

from service import concepts, graph, snapshot


def deployment_status() -> str:
    state = snapshot.read()
    return f"{state['release']} is {'healthy' if state['healthy'] else 'unhealthy'}"


def relate(source: str, target: str) -> list[str]:
    concepts.learn(source)
    graph.link(source, target)
    return graph.targets(source)
