from isolation_suite.probe.state.graph import DEEP, Graph
from isolation_suite.probe.state.places import Places
from isolation_suite.probe.state.vertex import Root


def test_a_new_name_for_a_tracked_object_changes_the_revision(tmp_path):
    """The locator caches the containers on the way to a name for one revision."""
    table = {}
    state = {"tables": {"main": table}}
    graph = Graph(Places(str(tmp_path)))
    graph.plant(state, Root("state"), DEEP)
    graph.explore()
    revision, object_count = graph.revision, len(graph.vertices)
    assert (graph.changes(), graph.revision) == ([], revision)

    state["alias"] = table
    graph.changes()
    assert len(graph.vertices) == object_count
    assert graph.revision > revision
    parts = graph.leading_to(["state['alias']['key']"], ["item"])
    assert any(part.target is table for part in parts)
