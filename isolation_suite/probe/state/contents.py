"""Takes a new value apart, so that it can be compared with the value of another run."""

from __future__ import annotations

from typing import Any

from isolation_suite.probe.state import catalog
from isolation_suite.probe.state.graph import Graph
from isolation_suite.probe.state.plain import BUILTINS, GONE, identity
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_MOST_PARTS = 2000


def contents(graph: Graph, name: str, value: Any) -> tuple[list[tuple[str, str]], bool]:
    """The name and text of each part, and whether those are all."""
    found = []
    queue, seen = [(name, value)], set()
    for path, each in queue:
        plan = () if each is GONE else graph.catalog.plan(each)
        vertex = graph.vertices.get(identity(each))
        text = describe(each, 0 if plan else 2)
        is_new = identity(each) not in seen
        if plan in (catalog.MODULE, catalog.CLASS, catalog.FUNCTION):
            # Its name stands for it, unless a test has made it or has just imported it.
            is_new &= "<" in text[1:] or (each is value and plan is catalog.MODULE)
        if vertex and vertex.era < graph.era:
            text += f" at {vertex.path()}" if is_new else ""
        elif is_new:
            seen.add(identity(each))
            for part in (kind(each) for kind in plan):
                part.saved = part.read()
                if part.by_value:
                    found += [(part.name(path, k), part.show(k, v)) for k, v in part.saved.items()]
                queue += [(part.name(path, k), v) for k, v in part.children() if k != "__code__"]
        found.append((path, text))
        if len(found) > _MOST_PARTS:
            return found, False
    return found, True
