"""Decides which variables and files of a project hold values that must be masked."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from isolation_suite.model.files import git_top
from isolation_suite.model.secret_sources import SecretSources
from isolation_suite.model.secrets import is_secret_name
from isolation_suite.project import git

_SYSTEM_VARIABLE = re.compile(
    r"_|LANG|LANGUAGE|TZ|TERM|COLORTERM|LS_COLORS|USER|LOGNAME|HOSTNAME|PS\d|VIRTUAL_ENV_PROMPT"
    r"|(?:LC|XDG|TERM|PYTEST|TOX|PYENV|ISOLATION_SUITE|GITHUB|RUNNER|CI_PROJECT|CI_COMMIT)_\w+"
    r"|PYTHON[A-Z]+"
)
"""The system or the CI service sets these to ordinary words, such as the name of the job."""
_DOTENV_NAME = re.compile(r"\.env.*|.*\.env")
_SKIPPED_DIRECTORY = re.compile(r"\.(?!env).*|node_modules|__pycache__")
_LARGEST_FILE = 1 << 20


def find_secret_sources(project: Path) -> SecretSources:
    variables = tuple(
        name for name in os.environ if is_secret_name(name) or not _SYSTEM_VARIABLE.fullmatch(name)
    )
    files = tuple(str(path) for path in _find_dotenv_files(project))
    sources = SecretSources(str(project), variables, files)
    return replace(sources, literals=_find_literals(project, sources.read_values()))


def _find_dotenv_files(project: Path) -> Iterator[Path]:
    """Yield those that git does not track, in the project and in the directories above it."""
    top = git_top(project)
    if top is None:
        candidates = list(_walk_files(project))
    else:
        candidates = [project / name for name in git.list_untracked(project)]
        for directory in project.parents:
            if directory.is_relative_to(top):
                candidates += directory.glob(".env*")
    for path in candidates:
        relative_parts = Path(os.path.relpath(path, project)).parts
        if any(_DOTENV_NAME.fullmatch(part) for part in relative_parts):
            for file in _walk_files(path) if path.is_dir() else [path]:
                if _is_small_file(file):
                    yield file
        elif path.is_dir():  # git lists only the top of a directory with no tracked file.
            yield from filter(_is_small_file, path.glob(".env*"))


def _find_literals(project: Path, values: Collection[str]) -> frozenset[str]:
    """Return the values that occur in tracked files, or without git in Python files."""
    single_lines = [value for value in values if value.isprintable()]
    if not single_lines:
        return frozenset()
    if git_top(project):
        source = git.find_tracked_lines(project, single_lines)
    else:
        paths = (path for path in _walk_files(project) if path.suffix == ".py")
        source = "\n".join(_read_text(path) for path in paths if _is_small_file(path))
    return frozenset(value for value in single_lines if value in source)


def _walk_files(root: Path) -> Iterator[Path]:
    """Leave out virtual environments and the directories of other tools."""
    for directory, subdirectories, names in os.walk(root):
        if "pyvenv.cfg" in names:
            subdirectories.clear()
            continue
        if not _DOTENV_NAME.fullmatch(os.path.basename(directory)):  # As in `.envs/.local`.
            subdirectories[:] = [d for d in subdirectories if not _SKIPPED_DIRECTORY.fullmatch(d)]
        yield from (Path(directory, name) for name in names)


def _is_small_file(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size <= _LARGEST_FILE


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
