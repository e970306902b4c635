"""A node that has leaves of its own is replaced."""

from __future__ import annotations

from collections.abc import Iterator

from isolation_suite.lint.events import Assignment, Place
from isolation_suite.lint.outline import Role, definition, role_of
from isolation_suite.lint.project import Project
from isolation_suite.lint.values import ANY_KEY, Copy, Dotted, Object, Scalar, Text

NAME = "replaced-subtree"


def check(project: Project) -> Iterator[tuple[Place, str]]:
    events = project.events
    leaves = {*events.named, *project.bound_leaves, *(e.target for e in events.assignments)}
    parents = {leaf[:end] for leaf in leaves for end, key in enumerate(leaf) if key.isidentifier()}
    for event in events.assignments:
        if _is_subtree(project, event, parents):
            yield (
                event.place,
                f"the subtree {project.show(event.target)} is replaced, which code that holds the "
                "old one cannot see. Name its leaves in config_snapshot(...) and assign each.",
            )


def _is_subtree(project: Project, event: Assignment, parents: set[Dotted]) -> bool:
    if event.target[-1] == ANY_KEY or isinstance(event.value, Text | Scalar):
        return False
    kind = role_of(project, event.target)
    if kind is Role.SUBTREE:
        node = definition(project, event.target)
        is_flat_dict = (
            isinstance(node, Object)
            and node.is_dict
            and not any(isinstance(member, Object) for member in node.members.values())
        )
        return not (is_flat_dict and event.is_named)
    if kind is not Role.UNKNOWN or event.is_named:
        return False
    return event.target in parents or (isinstance(event.value, Copy) and event.value.edited)
