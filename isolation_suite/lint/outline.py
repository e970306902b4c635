"""What the source of a declared configuration says of its parts."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto

from isolation_suite.lint.project import Project
from isolation_suite.lint.values import Dotted, Function, Items, Object, Ref, Scalar, Text, Value


class Role(Enum):
    SUBTREE = auto()
    PLAIN = auto()
    COMPUTED = auto()
    """A property or another descriptor."""
    UNKNOWN = auto()


def definition(project: Project, name: Dotted) -> Value:
    for _ in range(8):
        found = project.split(name)
        if not found or not found[1]:
            break
        module, (first, *rest) = found
        value = module.definitions.get(first) or project.global_name(module, first)
        if isinstance(value, Ref):
            name = (*value.name, *rest)
            continue
        for key in rest:
            parent = value.result if isinstance(value, Function) else value
            value = project.resolve(parent.get(key)) if isinstance(parent, Object) else None
            if _unwraps(parent, value):
                return None
        return value
    return None


def _unwraps(parent: Value, child: Value) -> bool:
    """A node with its own lookup may hold markers that stand for leaves."""
    dynamic = [isinstance(v, Object) and bool(v.get("__getattr__")) for v in (parent, child)]
    return isinstance(child, Object) and dynamic == [True, False]


def role_of(project: Project, name: Dotted) -> Role:
    if name in project.configs:
        return Role.SUBTREE
    match definition(project, name):
        case Function(is_property=True):
            return Role.COMPUTED
        case Object() as found if found.get("__get__"):
            return Role.COMPUTED
        case Object() as found if not found.is_immutable and found.everything():
            return Role.SUBTREE
        case Object() | Text() | Scalar() | Items():
            return Role.PLAIN
    return Role.UNKNOWN


def default_paths(
    project: Project, leaf: Dotted, result_of: Callable[[Function], Value]
) -> list[str | None]:
    """Where a leaf may point in a test run. One that the table binds is disposable."""
    found = None if leaf in project.bound_leaves else definition(project, leaf)
    if isinstance(found, Function):
        found = result_of(found)
    values = (*found.arguments, *found.members.values()) if isinstance(found, Object) else (found,)
    texts = [value.value for value in map(project.resolve, values) if isinstance(value, Text)]
    return [*texts] if project.bound_variables.isdisjoint(texts) else []
