"""The variables and the import path that confined interpreters start with."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from isolation_suite.model.secrets import SALT_VARIABLE
from isolation_suite.plugin.run import RUN_VARIABLE
from isolation_suite.sandbox.interface import Site

PACKAGE = Path(__file__).resolve().parents[1]
"""Where the files really are. They may be installed as links into a folder that a run hides."""

_IMPORTED_INSIDE = ("__pycache__", "confined", "model", "plugin", "probe")
_SALT = os.urandom(16).hex()
_DROPPED = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION", "TEST_WORKER_INDEX")
_DROPPED_PREFIXES = ("PYTEST_XDIST_", "ISOLATION_SUITE_")


def environment(site: Site, library: Path) -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in _DROPPED and not name.startswith(_DROPPED_PREFIXES)
    }
    env["PATH"] = prepend(site.python.parent, env.get("PATH", os.defpath))
    env["PYTHONPATH"] = prepend(library, env.get("PYTHONPATH", ""))
    env[SALT_VARIABLE] = _SALT
    env[RUN_VARIABLE] = ""  # A pytest that this tool runs in has no say in the sandbox.
    env["PWD"] = str(site.project)
    return env


def prepend(folder: Path, search_path: str) -> str:
    others = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join(dict.fromkeys([str(folder), *others]))


def mirror_package(library: Path) -> None:
    """Make our package, and nothing beside it, importable from `library`.

    Where every run imports from, only files are links, so that new bytecode can land here.
    """
    for folder, folders, names in os.walk(PACKAGE):
        mirror = library / PACKAGE.name / os.path.relpath(folder, PACKAGE)
        mirror.mkdir(parents=True)
        if mirror.parent == library:
            names += (name for name in folders if name not in _IMPORTED_INSIDE)
            folders[:] = (name for name in folders if name in _IMPORTED_INSIDE)
        for name in names:
            os.symlink(f"{folder}/{name}", f"{mirror}/{name}")


def within(path: Path, folders: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(f"{folder}/") for folder in folders)


def home() -> Path | None:
    path = Path(os.path.expanduser("~")).resolve()
    return path if path.is_dir() and path != path.parent else None
