"""A copy of a node is written back. It lacks what was added since, and pins what was computed."""

from __future__ import annotations

from collections.abc import Iterator

from isolation_suite.lint.events import Place
from isolation_suite.lint.outline import Role, role_of
from isolation_suite.lint.project import Project
from isolation_suite.lint.values import ANY_KEY, Copy, is_under

NAME = "restored-from-copy"


def check(project: Project) -> Iterator[tuple[Place, str]]:
    for event in project.events.assignments:
        copy = event.value
        if event.patch or not isinstance(copy, Copy) or copy.edited:
            continue
        if not is_under(event.target, copy.of):
            continue
        kind = role_of(project, copy.of)
        if event.target == copy.of and kind in (Role.PLAIN, Role.COMPUTED):
            continue
        wholesale = event.target[-1] == ANY_KEY or (copy.whole and kind is Role.SUBTREE)
        if wholesale or not event.is_named:
            yield (
                event.place,
                f"{project.show(copy.of)} is restored from a copy, which cannot undo an "
                "assignment to a computed leaf. Name the leaves in config_snapshot(...) instead.",
            )
