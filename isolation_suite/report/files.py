"""What all stored files share: a kind, a version, and writes that are whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isolation_suite.errors import UsageError


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def check(self, document: object, path: Path) -> dict[str, Any]:
        """Return the document if it is of this kind, and of a version that we can read."""
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise UsageError(
                f'{path} is another kind of file: its "format" is not "{self.name}". '
                "It was left as it is: move it away, or use another path."
            )
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise UsageError(f'{path} has no valid "version". This release writes {self.version}.')
        if version > self.version:
            raise UsageError(
                f"{path} has format version {version}, and this release reads up to "
                f"{self.version}. It was left as it is: upgrade isolation-suite."
            )
        return document


def read_text(path: Path) -> str:
    with _explained("read", path):
        _require_regular(path)
        return path.read_text(encoding="utf-8-sig")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    with _explained("write", path):
        _require_regular(path)
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        try:
            draft.write_bytes(data)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def prepare_folder(folder: Path) -> None:
    with _explained("create the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(
            f"cannot write in {folder}. Change its permissions, or use another folder."
        )


def _require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder or a device. Give the path of a file.")


@contextmanager
def _explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot {action} {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8, or move it away.") from None
