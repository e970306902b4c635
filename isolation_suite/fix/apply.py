"""Writes a verified patch to the project's own files."""

from __future__ import annotations

import os
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.fix.patch import Patch


def apply_patch(patch: Patch) -> list[Path]:
    """Edit every file or none, and return their paths.

    Files are overwritten in place, which keeps their owner, mode, attributes and hard links.
    """
    edits = {
        source.project / source.file: (source.data, new) for source, new in patch.files().items()
    }
    written: list[Path] = []
    try:
        for path, (old, _) in edits.items():
            if old != (path.read_bytes() if path.exists() else None):
                raise UsageError(
                    f"{path} has changed since the patch was verified, so nothing was applied. "
                    "Run `fix` again."
                )
        for path, (_, new) in edits.items():
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            written.append(path)
            _overwrite_file(descriptor, new)
    except OSError as error:
        for written_path in written:
            if (original := edits[written_path][0]) is None:
                written_path.unlink()
            else:
                _overwrite_file(os.open(written_path, os.O_WRONLY), original)
        raise UsageError(
            f"cannot write {path}: {error.strerror}. Nothing was applied. Make the file writable, "
            "or save the patch with --output."
        ) from None
    return written


def _overwrite_file(descriptor: int, contents: bytes) -> None:
    """Truncate last, so that on a full disk the old contents still fit in the file's blocks."""
    with open(descriptor, "wb") as file:
        file.write(contents)
        file.truncate()
