"""Telling how one version of a file differs from another."""

from __future__ import annotations

import os
import stat
from dataclasses import dataclass, replace

from isolation_suite.model.files import FileEffect
from isolation_suite.sandbox.scratch import PREFIX

LARGE = 1 << 24
"""A larger file is taken to be unchanged while its size and mtime are."""
_BLOCK = 1 << 20
_SQLITE_LOG = "-wal"


@dataclass(frozen=True)
class Version:
    status: os.stat_result
    path: str | None
    """Where its content can be read, for as long as it can."""
    digest: bytes | None = None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    def remembered(self) -> Version:
        """A version that can still be compared once the file has changed."""
        return replace(self, path=None, digest=self.hashed())

    def hashed(self) -> bytes | None:
        if self.path is None:
            return self.digest
        if stat.S_ISLNK(self.status.st_mode):
            return os.fsencode(os.readlink(self.path))
        if not stat.S_ISREG(self.status.st_mode) or self.status.st_size > LARGE:
            return None
        import hashlib

        try:
            with open(self.path, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:
            return None


def version(path: str) -> Version | None:
    try:
        return Version(os.lstat(path), path)
    except OSError:
        return None


def is_cache(name: str) -> bool:
    """Python's and pytest's own files, which are never a change."""
    return name in ("__pycache__", ".pytest_cache") or name.endswith(".pyc")


def is_run_root(name: str) -> bool:
    """In a temp folder: a tree that belongs to one run and may be large."""
    return name.startswith(("pytest-of-", "isolation-suite-", PREFIX))


def difference(name: str, before: Version | None, after: Version | None) -> FileEffect | None:
    if name.endswith(_SQLITE_LOG):  # A reader creates it empty, and may remove an empty one.
        before, after = (v if v and v.status.st_size else None for v in (before, after))
    if before is None:
        return None if after is None else FileEffect.CREATED
    if after is None:
        return FileEffect.DELETED
    old, new = before.status, after.status
    if stat.S_IFMT(old.st_mode) != stat.S_IFMT(new.st_mode):
        return FileEffect.CONTENT
    if stat.S_ISLNK(new.st_mode):
        return None if before.hashed() == after.hashed() else FileEffect.CONTENT
    if not stat.S_ISREG(new.st_mode):
        return None
    if old.st_size != new.st_size or not _same_content(before, after):
        return FileEffect.CONTENT
    if old.st_mtime_ns != new.st_mtime_ns:
        return FileEffect.MTIME
    return FileEffect.MODE if old.st_mode != new.st_mode else None


def _same_content(before: Version, after: Version) -> bool:
    same_time = before.status.st_mtime_ns == after.status.st_mtime_ns
    if same_time and after.status.st_size > LARGE:
        return True
    if before.path is None or after.path is None:
        digests = before.hashed(), after.hashed()
        return same_time if None in digests else digests[0] == digests[1]
    try:
        with open(before.path, "rb") as old, open(after.path, "rb") as new:
            while block := old.read(_BLOCK):
                if block != new.read(_BLOCK):
                    return False
    except OSError:
        return same_time
    return True
