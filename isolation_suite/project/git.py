"""What git knows about the project. Reads only."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.files import git_top


def tracked_files(project: Path) -> list[str]:
    return _names(project, "ls-files", "-z") if git_top(project) else []


def own_files(project: Path) -> list[str]:
    """Those that are tracked, or could be."""
    return _names(project, "ls-files", "--cached", "--others", "--exclude-standard", "-z")


def list_untracked(project: Path) -> list[str]:
    """Return ignored files too, but only the top of a directory that has no tracked file."""
    return _names(project, "ls-files", "--others", "--directory", "-z")


def find_tracked_lines(project: Path, texts: Sequence[str]) -> str:
    """Return the lines of tracked files that contain one of `texts`, which may be secret."""
    command = ["git", "grep", "-h", "-I", "--no-color", "--fixed-strings", "-f", "/dev/stdin"]
    patterns = os.fsencode("\n".join(texts))  # Arguments would show in the process list.
    done = subprocess.run(command, cwd=project, input=patterns, capture_output=True, check=False)
    return os.fsdecode(done.stdout)


def is_prose(name: str) -> bool:
    """It is for people, or for the code host, unless a test is seen to read it."""
    path = Path(name)
    by_name = path.name.startswith(("LICENSE", ".git")) or path.suffix in (".md", ".rst")
    return by_name or ".github" in path.parts


def list_changed_paths(project: Path, ref: str) -> list[Path]:
    """Return the new files, and those that differ from where this branch left `ref`.

    They are those of the whole repository, since the project may import a sibling package.
    """
    base = _git(project, "merge-base", "--end-of-options", ref, "HEAD").strip()
    top = git_top(project) or project
    # Unlike `git diff`, this never refreshes the index; a file that was only touched is listed too.
    changed = _names(top, "diff-index", "--name-only", "-z", base)
    added = _names(top, "ls-files", "--others", "--exclude-standard", "-z")
    return [top / name for name in (*changed, *added)]


def _names(project: Path, *args: str) -> list[str]:
    return _git(project, *args).split("\0")[:-1]


def _git(project: Path, *args: str) -> str:
    if not shutil.which("git"):
        raise UsageError(f"git is needed to tell which files {project} tracks: install it")
    done = subprocess.run(["git", *args], cwd=project, capture_output=True, check=False)
    if done.returncode:
        problem = os.fsdecode(done.stderr).strip() or "no common history; fetch it (fetch-depth: 0)"
        raise UsageError(f"`git {' '.join(args)}` failed in {project}: {problem}")
    return os.fsdecode(done.stdout)
