"""Recognises a failure that the sandbox caused by refusing something other than a connection."""

from __future__ import annotations

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike

from isolation_suite.plugin.disk import paths, system
from isolation_suite.plugin.fileevents import CONNECT, FileEvent, subscribe
from isolation_suite.probe.blocks import Blocks, causes, said

_MOVED = (
    "it renames a folder or moves a file between mounts, which the sandbox refuses (EXDEV); "
    "use shutil.move, or try the other kind of --sandbox"
)
_FORBIDDEN = "it needs a privilege that the sandbox withholds (EPERM)"
_SQLITE_REFUSED = re.compile(r"readonly database|unable to open database file")
_REFUSED = re.compile(r".*(?:Read-only file system|Permission denied|Operation not permitted).*")
_PATH = re.compile(r"""(?<=['"‘])/[^'"’]+|(?<![\w.])/[^\s:'"’]+""")  # noqa: RUF001


def read_only(path: str) -> str:
    return (
        f"it writes to {path}, which the sandbox keeps read-only; "
        "write to tmp_path. With --sandbox overlay and --protect, it would be a finding"
    )


class Refusals:
    def __init__(self, blocks: Blocks, writable: tuple[str, ...]) -> None:
        self._writable = writable
        self._databases: dict[str, None] = {}
        """Those opened where nothing can be written. SQLite's errors name no path."""
        subscribe(self._on_file_event)
        blocks.symptoms.append(self._symptom)

    def _on_file_event(self, event: FileEvent) -> None:
        if event.action == CONNECT and self._is_withheld(event.path):
            self._databases[event.path] = None

    def _symptom(self, error: BaseException | None, stderr: str) -> str | None:
        errors = causes(error)
        reasons = [self._of_error(e) for e in errors if isinstance(e, OSError) and not _mocked(e)]
        return next(filter(None, [*reasons, *self._of_text(said(errors, stderr))]), None)

    def _of_error(self, error: OSError) -> str | None:
        names = [
            n for n in (error.filename, error.filename2) if isinstance(n, str | bytes | PathLike)
        ]
        if error.errno == errno.EXDEV and names:
            return _MOVED
        if error.errno == errno.EPERM and not names:
            return _FORBIDDEN
        for path in (paths.realpath(system.fsdecode(name)) for name in names):
            denied = error.errno in (errno.EACCES, errno.EPERM) and self._is_withheld(path)
            if denied or error.errno in (errno.EROFS, errno.EOVERFLOW):
                return read_only(path)
        return None

    def _of_text(self, text: str) -> Iterator[str]:
        """Native code and other programs leave only their message."""
        for line in _REFUSED.findall(text):
            yield from map(read_only, filter(self._is_withheld, _PATH.findall(line)[::-1]))
        if self._databases and _SQLITE_REFUSED.search(text):
            yield read_only(next(reversed(self._databases)))
        if "Invalid cross-device link (os error" in text:
            yield _MOVED

    def _is_withheld(self, path: str) -> bool:
        with suppress(OSError):  # Parts of a private temp folder are shown read-only.
            if system.statvfs(path).f_flag & system.ST_RDONLY:
                return True
        return not f"{paths.realpath(path)}/".startswith(self._writable)


def _mocked(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = str(frames[-1].f_globals.get("__name__")) if frames else ""
    return module.startswith(("unittest.mock", "mock.", "pyfakefs."))
