"""What a fresh copy holds: the project, and mirrors of HOME and the temp directory."""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from isolation_suite.model.files import git_top
from isolation_suite.sandbox.environment import home, within
from isolation_suite.sandbox.inside.temp import temp_folders
from isolation_suite.sandbox.interface import Site
from isolation_suite.sandbox.mirror import (
    MOST_HOME_ENTRIES,
    MOST_TEMP_ENTRIES,
    MirrorAction,
    plan_mirror,
)
from isolation_suite.sandbox.scratch import PREFIX
from isolation_suite.sandbox.versions import Version, is_run_root, version

ROOT, TEMP = "/r", "/tmp"
"""In a copy: the folder that stands for `/`, and the temp folder."""

LARGEST = 1 << 28
"""A larger file is linked to, and so can only be read. This also limits the size of a copy."""
_ALWAYS_COPIED = re.compile(r".*\.(?:py|db|sqlite3?)(?:-wal|-shm)?")
_MOST_FILE_LINKS = 1000
XDG_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_LINKED = ("/node_modules", "/.tox", "/.nox", "/.git/objects", "/.git/lfs", "/.git/modules")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True, eq=False)
class Entry:
    """How to make one file of a copy."""

    mode: int
    source: str | None = None
    """The file to copy, or the target of a link."""
    inward: bool = False
    """The link's target is to be taken from the copy's root."""


FOLDER = Entry(stat.S_IFDIR | 0o755)


class Blueprint:
    def __init__(self, site: Site) -> None:
        self.project = site.project.resolve()
        self.home = home() or Path("/home")
        self.top = git_top(self.project)
        protect = [path.resolve() for path in site.protect]
        self.copied = [self.project, *(p for p in protect if within(p, [self.home]))]
        self.entries: dict[str, Entry] = {TEMP: Entry(stat.S_IFDIR | 0o700)}
        """By name in the copy, with a leading slash."""
        self._file_sizes: dict[str, int] = {}
        self._add_folders([self.home, *self.home.parents])
        for path in self.copied:
            self._add_folders(folder for folder in path.parents if os.path.isdir(folder))
        for path in self.copied:
            self._add(str(path), version(str(path)), whole=True)
        for path in site.protect:  # The name that the application uses may be a link.
            for step in (path, *path.parents):
                link = step.parent.resolve() / step.name
                if os.path.islink(link) and within(link, [self.home]):
                    self._add_folders(link.parents)
                    self._add(str(link), version(str(link)))
        self._link_bulk_data(protect)
        self.xdg_directories = {
            name: str(Path(value).resolve())
            for name in XDG_VARIABLES
            if os.path.isabs(value := os.environ.get(name, ""))
        }
        """The real directory that each of these variables names."""
        mirrored = [self.home, *map(Path, self.xdg_directories.values())]
        self._add_folders(folder for path in mirrored for folder in (path, *path.parents))
        if not site.is_ours:
            for path in mirrored:
                if not within(path, self.copied):
                    self._add_mirror(str(path), f"{ROOT}{path}", MOST_HOME_ENTRIES)
            self._add_mirror(str(temp_folders()[0]), TEMP, MOST_TEMP_ENTRIES)
            self._link_surroundings()
        self._drop_entries_below_links()

    def _link_surroundings(self) -> None:
        """Let tests read what lies around the project by relative paths, such as `../models`."""
        for directory in self.project.parents:
            with suppress(OSError):
                for path in directory.iterdir():
                    if not is_run_root(path.name):
                        self.entries.setdefault(f"{ROOT}{path}", Entry(stat.S_IFLNK, str(path)))

    def _drop_entries_below_links(self) -> None:
        """Making such an entry would follow the link, and write to the real directory."""
        for name in sorted(self.entries):
            if parent_name := name.rpartition("/")[0]:
                parent = self.entries.get(parent_name)
                if parent is None or not stat.S_ISDIR(parent.mode):
                    del self.entries[name]

    def _link_bulk_data(self, protect: list[Path]) -> None:
        """Link to the files of the largest top-level directories, until a copy is small enough."""
        total_size = sum(self._file_sizes.values())
        if total_size <= LARGEST:
            return
        groups: dict[str, list[str]] = defaultdict(list)
        for path in self._file_sizes:
            is_protected = protect and within(Path(path), protect)
            if not (is_protected or _ALWAYS_COPIED.fullmatch(path)):
                directory, slash, _ = path.removeprefix(f"{self.project}/").partition("/")
                groups[directory if slash else ""].append(path)
        sizes = {name: sum(self._file_sizes[p] for p in paths) for name, paths in groups.items()}
        for name in sorted(groups, key=lambda name: -sizes[name]):
            if total_size <= LARGEST or sizes[name] < LARGEST // 10:
                break
            total_size -= sizes[name]
            for path in self._choose_links(groups[name], f"{self.project}/{name}/"):
                self.entries[ROOT + path] = Entry(stat.S_IFLNK, path)

    def _choose_links(self, files: list[str], directory: str) -> set[str]:
        """Return `files`, or if they are many, the subdirectories that hold nothing else."""
        if len(files) <= _MOST_FILE_LINKS:
            return set(files)

        def get_child(path: str) -> str:
            return directory + path.removeprefix(directory).partition("/")[0]

        others = self._file_sizes.keys() - set(files)
        mixed_children = {get_child(path) for path in others if path.startswith(directory)}
        return {
            get_child(path)
            if path.startswith(directory) and get_child(path) not in mixed_children
            else path
            for path in files
        }

    def _add_mirror(self, root: str, name_in_copy: str, most_entries: int) -> None:
        """Add what the real `root` holds, beside the entries that are there already."""
        claimed = {
            root + name.removeprefix(name_in_copy)
            for name, entry in self.entries.items()
            if entry is FOLDER and name.startswith(f"{name_in_copy}/")
        }
        excluded = {str(path) for path in self.copied} if name_in_copy != TEMP else set()
        for mirrored in plan_mirror(root, most_entries, claimed - excluded, excluded):
            if stat.S_ISLNK(mirrored.mode):
                entry = self._link(mirrored.path)
            elif mirrored.action is MirrorAction.LINK:
                entry = Entry(stat.S_IFLNK, mirrored.path)
            elif mirrored.action is MirrorAction.COPY:
                entry = Entry(mirrored.mode, mirrored.path)
            else:
                entry = Entry(mirrored.mode)
            self.entries.setdefault(name_in_copy + mirrored.path.removeprefix(root), entry)

    def _add_folders(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            self.entries.setdefault(f"{ROOT}{folder}".rstrip("/"), FOLDER)

    def _add(self, path: str, file: Version | None, whole: bool = False) -> None:
        if file is None:
            return
        mode = file.status.st_mode
        if stat.S_ISLNK(mode):
            self.entries[ROOT + path] = self._link(path)
        elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            if not whole and self._is_linked(path, file):
                self.entries[ROOT + path] = Entry(stat.S_IFLNK, path)
            elif stat.S_ISREG(mode):
                large = file.status.st_size > LARGEST
                self.entries[ROOT + path] = Entry(stat.S_IFLNK if large else mode, path)
                if not large:
                    self._file_sizes[path] = file.status.st_size
            else:
                self.entries[ROOT + path] = Entry(mode)
                with suppress(FileNotFoundError, PermissionError):
                    for name in os.listdir(path):
                        # Bytecode names the real files, and so would lead tracebacks there.
                        if name != "__pycache__" and not name.startswith(PREFIX):
                            self._add(f"{path}/{name}", version(f"{path}/{name}"))

    @staticmethod
    def _is_linked(path: str, file: Version) -> bool:
        if not os.access(path, os.R_OK):
            return True
        marks = (os.path.lexists(f"{path}/{mark}") for mark in _ENVIRONMENT_MARKS)
        return file.is_folder and (path.endswith(_LINKED) or any(marks))

    def _link(self, path: str) -> Entry:
        text, target = os.readlink(path), Path(os.path.realpath(path))
        direct = Path(os.path.normpath(os.path.join(os.path.dirname(path), text)))
        if not os.path.isabs(text) and within(direct, self.copied):
            return Entry(stat.S_IFLNK, text)
        inward = within(target, self.copied) or any(within(p, [target]) for p in self.copied[1:])
        return Entry(stat.S_IFLNK, str(target), inward)
