"""The overlay sandbox: each job sees the real paths, under copy-on-write layers of its own."""

from __future__ import annotations

import errno
import os
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isolation_suite.model.exchange import EXCHANGE
from isolation_suite.model.files import FileChange
from isolation_suite.sandbox.environment import mirror_package, within
from isolation_suite.sandbox.forking import ForkingSandbox
from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.inside.temp import temp_folders
from isolation_suite.sandbox.interface import Site, Unavailable
from isolation_suite.sandbox.overlay import layers
from isolation_suite.sandbox.overlay.inside import PRIVATE, SCRATCH, Plan
from isolation_suite.sandbox.overlay.layout import (
    Layout,
    Treatment,
    layered_folders,
    mount_id,
    mounts,
    private_name,
    unix_sockets,
)
from isolation_suite.sandbox.process import Files
from isolation_suite.sandbox.scratch import EXCHANGES, IN_USE, Scratch
from isolation_suite.sandbox.versions import (
    Version,
    difference,
    is_cache,
    is_run_root,
    version,
)

_SKELETON, _BYTECODE = "skeleton", "bytecode"
_CLOCK_TICK = 10_000_000


@dataclass(frozen=True)
class _Overlay:
    name: str
    """Its name in the stash and in each layer."""
    original: str
    status: os.stat_result

    def is_run_root(self, path: str) -> bool:
        """One that was there from the start is not this run's: it may hold TMPDIR itself."""
        named = self.name == PRIVATE and is_run_root(os.path.basename(path))
        return named and not os.path.lexists(self.original + path)

    def make_root(self, layer: Path) -> None:
        layers.make_like(f"{layer}/{self.name}", self.status)


class OverlaySandbox(ForkingSandbox):
    name = "overlay"
    confiner = "isolation_suite.sandbox.overlay.inside:Namespaces"

    def __init__(self, site: Site) -> None:
        covered, places = layered_folders(site), temp_folders()
        places = [place for place in places if not within(place, covered)]
        if EXCHANGE in os.environ:  # In a sandbox, the temp folders are overlays.
            places.append(Path(os.environ[EXCHANGE]))
        super().__init__(site, Scratch(filter(_holds_layers, places)))
        self.skeleton = self.scratch.path / _SKELETON
        self.bytecode = self.scratch.path / _BYTECODE
        self.overlays: list[_Overlay] = []
        self.layout: Layout

    def install(self) -> None:
        mirror_package(self.library)
        for folder in (self.skeleton, self.bytecode, self.scratch.path / "stash"):
            folder.mkdir()

    def plan(self, interpreter: wire.Interpreter) -> Any:
        if not self.overlays:
            if not interpreter.privileged:
                _check_owner(self.site.project)
            self.layout = Layout(self.site, interpreter, self.skeleton, self.canary)
            # Within a private folder the library is copy-on-write too, and so gets bytecode.
            library = self.layout.in_skeleton(self.library)
            assert library is not None
            library.parent.mkdir(parents=True, exist_ok=True)
            (library.parent / IN_USE).touch()
            self.library.rename(library)
            self.library.symlink_to(library)
            self.overlays = [_Overlay(PRIVATE, str(self.skeleton), self.skeleton.stat())] + [
                _Overlay(str(number), str(region.path), region.path.stat())
                for number, region in enumerate(self.layout.regions)
                if region.kind is Treatment.LAYERED
            ]
            for overlay in self.overlays:
                overlay.make_root(self.bytecode)
        originals = [
            (str(number), str(region.path), region.kind is Treatment.EXPOSED)
            for number, region in enumerate(self.layout.regions)
            if region.kind in (Treatment.LAYERED, Treatment.EXPOSED)
        ]
        originals += [(private_name(path), str(path), True) for path in self.layout.originals]
        sockets = [] if self.site.network else unix_sockets()
        reachable = [
            path
            for path in sockets
            if (region := self.layout.around(Path(path))) is None
            or region.kind is Treatment.EXPOSED
            or within(Path(path), self.layout.originals)
        ]
        path, network = self.scratch.path, self.site.network
        return tuple(
            Plan(str(path), str(path / "stash"), originals, reachable, network, self.switching())
        )

    def fresh_files(self) -> Files:
        return _Layers(self)

    zygote_files = fresh_files

    def zygote_ready(self, files: Files | None) -> None:
        assert isinstance(files, _Layers)
        files.share_bytecode()


class _Layers:
    """A job's own layer, on those of its held ancestors."""

    def __init__(self, sandbox: OverlaySandbox, parent: _Layers | None = None) -> None:
        self._sandbox = sandbox
        self.aliases: Sequence[tuple[str, str]] = [
            (str(mount_point), str(path)) for path, mount_point in sandbox.layout.originals.items()
        ]
        self._top = sandbox.scratch.folder("l")
        for overlay in sandbox.overlays:
            overlay.make_root(self._top)
        self._below: dict[str, list[str]] = {
            overlay.name: list(parent._below[overlay.name]) if parent else []
            for overlay in sandbox.overlays
        }
        self._baseline: dict[str, layers.Written] = parent._baseline if parent else {}
        self._started: int = parent._started if parent else time.time_ns() - _CLOCK_TICK
        self._frozen = False
        self._mounted = 0
        self._lock = threading.Lock()

    def view(self, exchange: Path) -> Any:
        """(source, target, overlay options or none for a bind) for each mount."""
        self._mounted += 1
        top = f"{SCRATCH}/{self._top.name}"

        def mount(name: str, original: str, target: str) -> tuple[str, str, str]:
            work = f"work{self._mounted}-{name}"  # A volatile mount's cannot be used again.
            os.mkdir(f"{self._top}/{work}")
            below = [f"{SCRATCH}/{layer}" for layer in reversed(self._below[name])]
            lower = ":".join([*below, f"{SCRATCH}/{_BYTECODE}/{name}", original])
            folders = f"lowerdir={lower},upperdir={top}/{name},workdir={top}/{work}"
            return "overlay", target, f"{folders},userxattr,volatile,index=off"

        steps = [mount(PRIVATE, f"{SCRATCH}/{_SKELETON}", PRIVATE)]
        for number, region in enumerate(self._sandbox.layout.regions):
            name, target = str(number), str(region.path)
            if region.kind is Treatment.LAYERED:
                steps.append(mount(name, name, target))
            elif region.kind is Treatment.EXPOSED:
                steps.append((name, target, ""))
            else:
                steps.append((f"{PRIVATE}/{private_name(region.path)}", target, ""))
        for path, mount_point in self._sandbox.layout.originals.items():
            steps.append((private_name(path), str(mount_point), ""))
        return [*steps, (f"{SCRATCH}/{EXCHANGES}/{exchange.name}", str(exchange), "")]

    def fork(self) -> Files:
        with self._lock:
            if not self._frozen:
                self.share_bytecode()
                self._freeze()
                self._frozen = True
        return _Layers(self._sandbox, self)

    def _freeze(self) -> None:
        """Move what a held job has written to a layer that is not part of a live mount.

        The kernel would log a warning each time that one was used as a lower layer.
        """
        frozen = self._top / "frozen"
        frozen.mkdir()
        for overlay in self._sandbox.overlays:
            if entries := list((self._top / overlay.name).iterdir()):
                (self._top / overlay.name).chmod(stat.S_IRWXU)
                (frozen / overlay.name).mkdir()
                self._below[overlay.name].append(f"{self._top.name}/frozen/{overlay.name}")
            for entry in entries:
                mode, moved = entry.lstat().st_mode, frozen / overlay.name / entry.name
                locked = stat.S_ISDIR(mode) and not mode & stat.S_IWUSR
                if locked:  # Moving a folder rewrites its `..`.
                    entry.chmod(mode | stat.S_IWUSR)
                entry.rename(moved)
                if locked:
                    moved.chmod(mode)

    def hand_over(self) -> Files:
        # The same layer serves again, because a folder in a lower one cannot be renamed.
        self.share_bytecode()
        self._baseline = {
            overlay.name: {
                name: file and file.remembered() for name, file in self._written(overlay).items()
            }
            for overlay in self._sandbox.overlays
        }
        self._frozen = False
        return self

    def _stack(self, overlay: _Overlay) -> list[str]:
        below = [f"{self._sandbox.scratch.path}/{layer}" for layer in self._below[overlay.name]]
        return [*below, f"{self._top}/{overlay.name}"]

    def _written(self, overlay: _Overlay) -> layers.Written:
        def skip(path: str) -> bool:
            name = os.path.basename(path)
            return (
                is_cache(name)
                or name == self._sandbox.scratch.path.name
                or overlay.is_run_root(path)
            )

        return layers.written(self._stack(overlay), overlay.original, skip)

    def changes(self) -> Sequence[FileChange]:
        found = [change for overlay in self._sandbox.overlays for change in self._changes(overlay)]
        return sorted(found, key=lambda change: change.path)

    def _changes(self, overlay: _Overlay) -> Iterator[FileChange]:
        now, baseline = self._written(overlay), self._baseline.get(overlay.name, {})
        for name in now.keys() | baseline.keys():
            after = now[name] if name in now else version(overlay.original + name)
            if name in baseline:
                before = baseline[name]
            else:
                before = version(overlay.original + name)
                if after and self._overtaken(before, after):
                    continue
            if change := difference(name, before, after):
                path, temporary = self._real_path(overlay, name)
                yield FileChange(path, change, temporary)

    def _overtaken(self, original: Version | None, file: Version) -> bool:
        """The job left the file as it found it, and someone else has changed the original."""
        moved_on = original is None or original.status.st_ctime_ns >= self._started
        if not moved_on or not stat.S_ISREG(file.status.st_mode):
            return False
        if original and original.status.st_mtime_ns < self._started:
            return False
        return layers.only_copied(file)

    def _real_path(self, overlay: _Overlay, name: str) -> tuple[str, bool]:
        if overlay.name != PRIVATE:
            return overlay.original + name, False
        layout, (folder, _, rest) = self._sandbox.layout, name[1:].partition("/")
        region = next(r for r in layout.regions if private_name(r.path) == folder)
        path = region.path / rest
        return str(path), region.kind is Treatment.TEMP and not within(path, layout.protect)

    def share_bytecode(self) -> None:
        """Give later jobs what this one compiled from sources that it had left alone."""
        for overlay in self._sandbox.overlays:
            shared = f"{self._sandbox.bytecode}/{overlay.name}"
            layers.share_bytecode(
                self._stack(overlay), overlay.original, shared, overlay.is_run_root
            )

    def vacate(self) -> None:
        pass

    def discard(self) -> None:
        self._sandbox.scratch.later(self.share_bytecode)
        self._sandbox.scratch.discard(self._top)


def _holds_layers(folder: Path) -> bool:
    """A layer cannot lie on another overlay, and needs extended attributes to delete folders."""
    own = mount_id(folder)
    if any(mount.id == own and mount.kind == "overlay" for mount in mounts()):
        return False
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.setxattr(file.fileno(), "user.trial", b"")
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)  # That has a better message coming.
    return True


def _check_owner(project: Path) -> None:
    """A user namespace knows one user and one group, and copies up no file of any other."""
    status = project.stat()
    ours = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
    if not ours and os.access(project, os.W_OK):
        raise Unavailable(f"{project} belongs to another user or group")
