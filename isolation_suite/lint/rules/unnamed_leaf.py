"""A leaf is assigned, and no snapshot names it."""

from __future__ import annotations

from collections.abc import Iterator

from isolation_suite.lint.events import Place
from isolation_suite.lint.outline import Role, role_of
from isolation_suite.lint.project import Project

NAME = "unnamed-leaf"


def check(project: Project) -> Iterator[tuple[Place, str]]:
    for event in project.events.assignments:
        if event.is_named:
            continue
        leaf = project.show(event.target)
        remedy = "Name it in config_snapshot(...) first."
        if not event.patch:
            yield event.place, f"{leaf} is changed, but no snapshot names it. {remedy}"
        elif event.undone_by_assigning and role_of(project, event.target) is Role.COMPUTED:
            cause = f"{leaf} is computed, and monkeypatch's undo would pin it to its old value."
            yield event.place, f"{cause} {remedy}"
