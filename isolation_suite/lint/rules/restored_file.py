"""A protected file is saved and later written back."""

from __future__ import annotations

import os
from collections.abc import Iterator

from isolation_suite.lint.events import Place
from isolation_suite.lint.project import Project

NAME = "restored-file"


def check(project: Project) -> Iterator[tuple[Place, str]]:
    saved: set[tuple[object, str]] = set()
    restores: dict[tuple[object, str], Place] = {}
    for use in project.events.file_uses:
        key = (use.unit, use.path)
        if not use.writes:
            saved.add(key)
        elif key in saved:
            restores[key] = max(use.place, restores.get(key, use.place))
    for (_, path), place in restores.items():
        yield (
            place,
            f"the protected file {os.path.relpath(path, project.settings.root)} is saved and "
            "written back, which can fail or overwrite a newer one. Bind its path in "
            "[tool.isolation.paths] and write to the disposable file.",
        )
