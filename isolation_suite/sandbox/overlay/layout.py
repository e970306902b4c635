"""Which folders an overlay sandbox covers, makes private or lets through."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from isolation_suite.model.exchange import ORIGINALS
from isolation_suite.model.files import git_top
from isolation_suite.sandbox.environment import PACKAGE, home, within
from isolation_suite.sandbox.inside.temp import temp_folders
from isolation_suite.sandbox.inside.wire import Interpreter
from isolation_suite.sandbox.interface import Site
from isolation_suite.sandbox.mirror import MOST_TEMP_ENTRIES, MirrorAction, plan_mirror
from isolation_suite.sandbox.versions import LARGE

_MOST_LINKS = 40


class Treatment(Enum):
    LAYERED = auto()
    """The real folder, under a copy-on-write layer."""
    TEMP = auto()
    """A private folder that starts as a mirror of the real one."""
    REBUILT = auto()
    """A private folder with copies of the real one's files, where the kernel refuses a layer."""
    EXPOSED = auto()
    """The real thing, read-only, where another region would hide it."""


@dataclass(frozen=True)
class Region:
    path: Path
    kind: Treatment


@dataclass(frozen=True)
class Mount:
    id: str
    path: Path
    kind: str


def mounts() -> list[Mount]:
    found = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), fields[4])
        kind = fields[fields.index(b"-") + 1]
        found.append(Mount(fields[0].decode(), Path(os.fsdecode(path)), kind.decode()))
    return found


def mount_id(path: Path) -> str | None:
    try:
        fd = os.open(path, os.O_PATH)
    except OSError:
        return None
    try:
        fields = Path(f"/proc/self/fdinfo/{fd}").read_text().split()
    finally:
        os.close(fd)
    return fields[fields.index("mnt_id:") + 1]


def layered_folders(site: Site) -> list[Path]:
    """The user's folders that tests may write to. For a file or a missing path, its parent."""
    project, temps = site.project.resolve(), temp_folders()
    paths = [path.resolve() for path in (*site.protect, home()) if path is not None]
    folders = [next(p for p in (path, *path.parents) if os.path.isdir(p)) for path in paths]
    return [project, *(f for f in folders if f != f.parent and f not in temps)]


class Layout:
    """The regions, outer ones first, and the skeleton that the private ones start from."""

    def __init__(self, site: Site, interpreter: Interpreter, skeleton: Path, canary: Path) -> None:
        self.protect = [path.resolve() for path in site.protect]
        self.regions: list[Region] = []
        self._skeleton = skeleton
        self._privileged = interpreter.privileged
        self._owned = [site.project.resolve(), *self.protect]
        self._mounts = mounts()

        named = [os.environ.get(name, "") for name in ("HOME", "TMPDIR", "TEMP", "TMP")]
        needed: list[str | Path] = [
            PACKAGE,
            site.python,
            *interpreter.paths,
            *site.shown,
            *_git_folders(site.project),
        ]
        for name in ("PATH", "LD_LIBRARY_PATH"):
            needed += os.environ.get(name, "").split(os.pathsep)
        if site.network:
            needed += unix_sockets()
        shown = {Path(p) for p in needed if os.path.isabs(p) and os.path.exists(p)}
        shown = {path for path in shown if not within(path, [skeleton.parent])} | {canary}

        temps = temp_folders()
        wanted = {path.resolve(): Treatment.EXPOSED for path in shown}
        wanted |= dict.fromkeys(temps, Treatment.TEMP)
        venv = [Path(interpreter.venv).resolve()] if interpreter.venv else []
        wanted |= dict.fromkeys([*layered_folders(site), *venv], Treatment.LAYERED)
        self._wanted = wanted
        while wanted:
            path = min(wanted, key=lambda path: len(path.parts))
            self._place(path, wanted.pop(path))

        for path in (*shown, site.project, *site.protect, *map(Path, filter(os.path.isabs, named))):
            self._keep_links(path)
        for path in self.protect:
            if (place := self.in_skeleton(path)) and path.is_file() and not place.exists():
                shutil.copy2(path, place)
        self.originals: dict[Path, Path] = {}
        """For each temp folder that its mirror links to, where it is to be mounted read-only."""
        for region in self.regions:
            if region.kind is Treatment.TEMP and not site.is_ours:
                self._mirror(region.path)

    def _mirror(self, folder: Path) -> None:
        """Fill a private temp folder with what the real one holds."""
        private = self._skeleton / private_name(folder)
        original = self._skeleton.parent / ORIGINALS / private_name(folder)
        excluded = {str(region.path) for region in self.regions} | {str(self._skeleton.parent)}
        required = {
            f"{folder}{directory.removeprefix(str(private))}"
            for directory, _, _ in os.walk(private)
        }
        for entry in plan_mirror(str(folder), MOST_TEMP_ENTRIES, required, excluded):
            relative_path = os.path.relpath(entry.path, folder)
            target = private / relative_path
            if os.path.lexists(target):
                continue
            with suppress(FileNotFoundError, PermissionError):
                if entry.action is MirrorAction.MAKE_DIRECTORY:
                    target.mkdir(mode=stat.S_IMODE(entry.mode) | stat.S_IRWXU)
                elif entry.action is MirrorAction.COPY:
                    shutil.copy2(entry.path, target, follow_symlinks=False)
                else:
                    target.symlink_to(original / relative_path)
                    self.originals[folder] = original
        if folder in self.originals and (mount_point := self.in_skeleton(original)):
            mount_point.mkdir(parents=True)

    def around(self, path: Path) -> Region | None:
        return next((r for r in reversed(self.regions) if within(path, [r.path])), None)

    def in_skeleton(self, path: Path) -> Path | None:
        region = self.around(path)
        if region is None or region.kind not in (Treatment.TEMP, Treatment.REBUILT):
            return None
        return self._skeleton / private_name(region.path) / path.relative_to(region.path)

    def _place(self, path: Path, kind: Treatment) -> None:
        outer = self.around(path)
        around = outer and outer.kind
        mounted = any(mount.path == path for mount in self._mounts)
        if kind is Treatment.EXPOSED:
            if around in (None, Treatment.EXPOSED) or (around is Treatment.LAYERED and not mounted):
                return
        elif kind is Treatment.LAYERED and around is Treatment.LAYERED and not mounted:
            return
        if place := self.in_skeleton(path):
            place.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.isdir(path):
                place.touch()
            else:
                place.mkdir(exist_ok=True)
                if kind is Treatment.TEMP and around is Treatment.TEMP:
                    return
        if kind is Treatment.LAYERED:
            beneath = [
                mount.path
                for mount in self._mounts
                if mount.path != path
                and within(mount.path, [path])
                and mount.id == mount_id(mount.path)
            ]
            for point in beneath:
                ours = within(point, self._owned) and os.path.isdir(point)
                self._wanted.setdefault(point, Treatment.LAYERED if ours else Treatment.EXPOSED)
            # In a user namespace a layer may not uncover what an inherited mount hides.
            if beneath and not self._privileged:
                kind = Treatment.REBUILT
        self.regions.append(Region(path, kind))
        if place := self.in_skeleton(path):
            place.mkdir(exist_ok=True)
            if kind is Treatment.REBUILT:
                self._rebuild(path, place)
            place.chmod(stat.S_IMODE(path.stat().st_mode) | stat.S_IRWXU)

    def _rebuild(self, folder: Path, place: Path) -> None:
        for path in folder.iterdir():
            with suppress(PermissionError, FileNotFoundError):
                if path.is_symlink() or (path.is_file() and path.stat().st_size <= LARGE):
                    shutil.copy2(path, place / path.name, follow_symlinks=False)
                    self._wanted.pop(path, None)
                elif path.is_file():
                    self._wanted[path] = Treatment.EXPOSED
                elif path.is_dir() and self._wanted.get(path) is not Treatment.TEMP:
                    foreign = any(m.path == path for m in self._mounts) and path in self._wanted
                    if not foreign:
                        self._wanted[path] = Treatment.LAYERED

    def _keep_links(self, path: Path, depth: int = 0) -> None:
        """Recreate the links on the way to `path` that a private folder would hide."""
        for step in (*reversed(path.parents), path):
            if os.path.islink(step) and depth < _MOST_LINKS:
                link, target = step.parent.resolve() / step.name, os.readlink(step)
                if (place := self.in_skeleton(link)) and not os.path.lexists(place):
                    place.parent.mkdir(parents=True, exist_ok=True)
                    place.symlink_to(target)
                self._keep_links(link.parent / target, depth + 1)


def private_name(folder: Path) -> str:
    """The name of a private folder in the skeleton."""
    return str(folder).replace("%", "%25").replace("/", "%2F")


def _git_folders(project: Path) -> Iterator[Path]:
    top = git_top(project.resolve())
    if top is None:
        return
    yield top
    with suppress(OSError):  # A work tree or a submodule keeps its repository elsewhere.
        repository = top / os.fsdecode((top / ".git").read_bytes()).removeprefix("gitdir:").strip()
        yield repository
        yield repository / (repository / "commondir").read_text().strip()


def unix_sockets() -> Sequence[str]:
    """The sockets of this network's services, and those that were put in /run from outside it."""
    lines = Path("/proc/net/unix").read_bytes().splitlines()
    paths = {os.fsdecode(line[line.index(b" /") + 1 :]) for line in lines if b" /" in line}
    paths.update(str(mount.path) for mount in mounts() if mount.path.suffix == ".sock")
    for folder, folders, names in os.walk("/run"):
        paths.update(os.path.join(folder, name) for name in names)
        if folder.count("/") > 3 or folder == "/run/media":
            folders.clear()
    found = set()
    for path in paths:
        with suppress(OSError):
            if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFSOCK, stat.S_IFIFO):
                found.add(os.path.realpath(path))
    return sorted(found)
