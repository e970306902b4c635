"""Real suites from PyPI, pinned in `corpus.json`, and the environments that they run in."""

from __future__ import annotations

import shutil
import subprocess
import tarfile
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.bench import Bench
from benchmarks.harness import Project, Unmeasured, warm


@dataclass(frozen=True)
class Known:
    test: str


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    sha256: str
    requirements: tuple[str, ...]
    pytest_args: tuple[str, ...]
    known: tuple[Known, ...]
    edited: str = ""
    """For the suites whose whole search is timed, an ordinary source file."""


@dataclass(frozen=True)
class _Manifest:
    pytest: tuple[str, ...]
    suites: tuple[Suite, ...]


_MANIFEST = msgspec.json.decode(Path(__file__).with_name("corpus.json").read_text(), type=_Manifest)
SUITES = {suite.name: suite for suite in _MANIFEST.suites}


def real(bench: Bench, name: str) -> Project:
    """Downloads and installs the suite on first use."""
    suite, root = SUITES[name], bench.ready / name
    known = frozenset(known.test for known in suite.known)
    project = Project(name, root / "src", root / "venv/bin/python", suite.pytest_args, known)
    with _once(root) as needed:
        if needed:
            _download(bench, suite, project.folder)
            _environment(bench, root / "venv", *suite.requirements, "-e", project.folder)
            warm(project)
    return project


def plain_python(bench: Bench) -> Path:
    """An interpreter that has pytest and no plugins."""
    root = bench.cache / "pytest-only"
    with _once(root) as needed:
        if needed:
            _environment(bench, root / "venv")
    return root / "venv/bin/python"


def library(bench: Bench, requirement: str) -> Path:
    """A folder for PYTHONPATH, which adds one package to a suite's environment."""
    root = bench.cache / requirement
    with _once(root) as needed:
        if needed:
            _pip(bench, "install", "--no-deps", "--upgrade", "--target", root, requirement)
    return root


@contextmanager
def _once(root: Path) -> Iterator[bool]:
    """Whether `root` is yet to be built. A build that fails is begun again next time."""
    done = root / "ready"
    needed = not done.exists()
    root.mkdir(parents=True, exist_ok=True)
    yield needed
    if needed:
        done.touch()


def _download(bench: Bench, suite: Suite, target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pin, archives, unpacked = (Path(folder, name) for name in ("pin", "archives", "unpacked"))
        # pip checks the hash before it runs any of the archive's build code.
        pin.write_text(f"{suite.name}=={suite.version} --hash=sha256:{suite.sha256}\n")
        _pip(bench, "download", "--no-deps", "--no-binary", suite.name, "-r", pin, "-d", archives)
        with tarfile.open(next(archives.iterdir())) as archive:
            archive.extractall(unpacked, filter="data")
        shutil.rmtree(target, ignore_errors=True)
        shutil.move(next(unpacked.iterdir()), target)


def _environment(bench: Bench, folder: Path, *wanted: str | Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    for some in filter(None, (_MANIFEST.pytest, wanted)):  # A suite may need an older pytest.
        _pip(bench, "--python", folder, "install", "--no-deps", *some)


def _pip(bench: Bench, *args: str | Path) -> None:
    root = bench.cache / "pip"
    with _once(root) as needed:
        if needed:
            venv.create(root, symlinks=True, with_pip=True)
    command = [root / "bin/python", "-m", "pip", "-q", "--disable-pip-version-check", *args]
    if subprocess.run(command, check=False).returncode:
        raise Unmeasured(f"pip {' '.join(map(str, args))} failed")
