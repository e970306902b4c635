"""Which files are canonical: declared ones, those that git tracks, and those already in HOME."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from isolation_suite.model.files import database_of
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.secrets import mask
from isolation_suite.project import git

_CACHE_FOLDERS = {".cache", "Caches", "__pycache__", ".pytest_cache", ".hypothesis", ".isolation"}
_SQLITE_INDEX = "-shm"  # Readers of a WAL database write it too.
_DATABASES = (".db", ".sqlite", ".sqlite3")


def is_cache(path: Path) -> bool:
    return not _CACHE_FOLDERS.isdisjoint(path.parts)


class Canon:
    def __init__(self, project: Path, protect: Iterable[Path], stores: Iterable[str] = ()) -> None:
        """`stores` are the folders of production Chroma stores."""
        self._project = project.resolve()
        self._home = Path.home().resolve()
        self._temp = Path(tempfile.gettempdir()).resolve()
        self._short_names = {self._home: "~", self._temp: "<tmp>"}
        self._stores = tuple(stores)
        self.declared = tuple(path.resolve() for path in protect)

    def __call__(self, real_path: str) -> bool:
        if real_path.endswith(_SQLITE_INDEX) or "__pycache__" in Path(real_path).parts:
            return False
        return any(map(self._is_canonical, {Path(real_path), Path(self.data_of(real_path))}))

    def data_of(self, path: str) -> str:
        """The database or Chroma store that this file is a part of, or else the file."""
        if store := next((s for s in self._stores if f"{path}/".startswith(f"{s}/")), None):
            return store
        whole = database_of(path)
        in_store = "/chroma.sqlite3" in path or os.path.isfile(f"{whole}/chroma.sqlite3")
        return whole if in_store or whole.endswith(_DATABASES) or os.path.isfile(whole) else path

    def is_new_file(self, path: str) -> bool:
        """It is not on the real disk, and is no database."""
        return path.startswith("/") and not (
            os.path.lexists(path) or path.endswith(_DATABASES) or path in self._stores
        )

    def endangered(self, run: Observation) -> tuple[str, ...]:
        """The data that this run would change outside the sandbox."""
        paths = [change.path for change in run.changes]
        if not any(caught.own_guard for caught in run.caught):
            paths += (write.path for write in run.writes if write.certain)
        data = {self.data_of(path) for path in paths if not path.endswith(_SQLITE_INDEX)}
        data = {path for path in data if os.path.lexists(path) or self(path)}
        data |= {c.target for c in run.caught if c.kind is Kind.CHROMA_WRITE and not c.own_guard}
        names = map(self.shown, data)
        return tuple(sorted(mask(name) for name in names if not is_cache(Path(name))))

    def shown(self, name: str) -> str:
        """A path as it would read on any machine. Other text stays as it is."""
        path = Path(name)
        if path.is_relative_to(self._project):
            return str(path.relative_to(self._project))
        for folder in sorted(self._short_names, key=lambda folder: -len(folder.parts)):
            if path.is_relative_to(folder):
                return f"{self._short_names[folder]}/{path.relative_to(folder)}"
        return name

    def _is_canonical(self, path: Path) -> bool:
        if any(path.is_relative_to(declared) for declared in self.declared):
            return True
        if path.is_relative_to(self._project):
            return path in self._tracked
        if not path.is_relative_to(self._home):
            return False
        temporary = path.is_relative_to(self._temp) and not self._home.is_relative_to(self._temp)
        return not temporary and not is_cache(path.relative_to(self._home)) and os.path.isfile(path)

    @cached_property
    def _tracked(self) -> frozenset[Path]:
        return frozenset(self._project / name for name in git.tracked_files(self._project))
