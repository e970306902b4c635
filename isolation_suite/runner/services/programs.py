"""The kinds of server that need no configuration, and where their programs are."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from glob import glob
from pathlib import Path

_RUN = r"/(?:var/)?(?:run|lib|tmp)/(?:[\w-]+/)?"


@dataclass(frozen=True)
class Kind:
    name: str
    title: str
    port: int
    words: str
    """A pattern for the scheme of its URLs, and for what its variables are called."""
    socket: str
    """A pattern for the usual paths of its socket."""
    programs: tuple[str, ...]
    folders: tuple[str, ...]
    """Where distributions put them, off `PATH`."""
    apt: str
    brew: str
    conda: str

    def program(self) -> Path | None:
        """The first on `PATH`, or else the newest."""
        usual = sorted((f for pattern in self.folders for f in glob(pattern)), key=_numbers)
        path = os.pathsep.join([os.environ.get("PATH", os.defpath), *reversed(usual)])
        found = filter(None, (shutil.which(name, path=path) for name in self.programs))
        # Only the folder is resolved for Redis, whose one program acts by its name.
        paths = (Path(each) for each in found)
        return next((p.resolve() if p.resolve().name in self.programs else p for p in paths), None)

    @property
    def how_to_install(self) -> str:
        return (
            f"a private {self.title} server would answer it, but {self.programs[0]} is not "
            f"installed: run `apt install {self.apt}`, `brew install {self.brew}` or "
            f"`conda install -c conda-forge {self.conda}`"
        )


KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            name="postgresql",
            title="PostgreSQL",
            port=5432,
            words=r"postgres(?:ql)?|postgis|pgsql|psql|pg",
            socket=r".*/\.s\.PGSQL\.5432",
            programs=("postgres",),
            folders=("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/usr/libexec/postgresql*"),
            apt="postgresql",
            brew="postgresql",
            conda="postgresql",
        ),
        Kind(
            name="mysql",
            title="MySQL or MariaDB",
            port=3306,
            words=r"mysql|mariadb",
            socket=_RUN + r"(?:mysqld?|mariadb)\.sock",
            programs=("mysqld", "mariadbd"),
            folders=("/usr/sbin", "/usr/libexec", "/usr/local/mysql/bin"),
            apt="default-mysql-server",
            brew="mysql",
            conda="mysql-server",
        ),
        Kind(
            name="redis",
            title="Redis or Valkey",
            port=6379,
            words=r"redis|valkey",
            socket=_RUN + r"(?:redis|valkey)(?:-server)?\.sock",
            programs=("redis-server", "valkey-server"),
            folders=("/usr/bin",),
            apt="redis-server",
            brew="redis",
            conda="redis-server",
        ),
    )
}


def _numbers(path: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", path)))
