"""Which selections pytest starts up for in the same way, so that they can share a process."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from pathlib import Path

from isolation_suite.model.shape import files_of

_CONFIG_FILES = (
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)


def startup_key(project: Path, paths: Sequence[str]) -> Hashable:
    """The folders whose conftests load before collection, and any nearer configuration file."""
    absolute = [Path(os.path.normpath(project / path)) for path in files_of(paths)]
    anchors: dict[Path, None] = {}
    for path in absolute:
        inner = [p for p in path.glob("test*") if p.is_dir()] if path.is_dir() else []
        anchors |= dict.fromkeys([path if path.is_dir() else path.parent, *inner])
    chain = dict.fromkeys(folder for a in anchors for folder in (*reversed(a.parents), a))
    below = [folder for folder in chain if folder not in (project, *project.parents)]
    common = Path(os.path.commonpath(absolute))
    return (
        tuple(folder for folder in below if (folder / "conftest.py").is_file()),
        tuple(
            (folder, common.is_relative_to(folder))
            for folder in below
            if any((folder / name).is_file() for name in _CONFIG_FILES)
        ),
    )
