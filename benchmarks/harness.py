"""Times commands on a throwaway copy of a project, with no network and a throwaway HOME."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
Words = Sequence[str | Path]

_ENTER = 'ip link set lo up && mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'
_LONGEST_SECONDS = 900
_POLL_SECONDS = 0.01


class Unmeasured(Exception):
    """A command did not do its job, so its time means nothing."""


@dataclass(frozen=True)
class Project:
    name: str
    folder: Path
    python: Path
    pytest_args: tuple[str, ...] = ()
    known: frozenset[str] = frozenset()
    """The tests whose outcome depends on order."""

    def pytest(self, *args: str) -> Words:
        return [self.python, "-m", "pytest", "-q", *self.pytest_args, *args]


@dataclass(frozen=True)
class Ran:
    status: int
    seconds: float
    output: str

    def expect(self, *statuses: int) -> Ran:
        if self.status not in statuses:
            raise Unmeasured(f"exit status {self.status}:\n{self.output[-2000:]}")
        return self


@dataclass(frozen=True)
class Copy:
    """Mounted over the original, since editable installs and bytecode hold its path."""

    project: Project
    scratch: Path

    @property
    def tree(self) -> Path:
        return self.scratch / "tree"

    def run(
        self,
        command: Words,
        env: Mapping[str, str] | None = None,
        enough: Callable[[int], bool] | None = None,
    ) -> Ran:
        """`enough` is polled with the process id, and ends the command by returning True."""
        unshare = ["unshare", "-mn" if os.geteuid() == 0 else "-rmn"]
        bare = {
            "PATH": f"{self.project.python.parent}:/usr/bin:/bin:/usr/sbin",
            "HOME": str(self.scratch / "home"),
            "TMPDIR": str(self.scratch / "tmp"),
            "LANG": "C.UTF-8",
        }
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            start = time.perf_counter()
            process = subprocess.Popen(
                [*unshare, "sh", "-c", _ENTER, "sh", self.tree, self.project.folder, *command],
                env={**bare, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            with _reaped(process):
                while enough and process.poll() is None:
                    if enough(process.pid):
                        process.terminate()
                        break
                    time.sleep(_POLL_SECONDS)
                status = process.wait()
                seconds = time.perf_counter() - start
            output.seek(0)
            return Ran(status, seconds, output.read())


@contextmanager
def _reaped(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """A timer, because `wait(timeout)` polls too coarsely for short timings."""

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    limit = threading.Timer(_LONGEST_SECONDS, kill)
    limit.start()
    try:
        yield
    finally:
        limit.cancel()
        if process.poll() is None:
            kill()
            process.wait()


@contextmanager
def fresh(project: Project) -> Iterator[Copy]:
    # Not in /tmp, which the tool's sandbox replaces.
    with tempfile.TemporaryDirectory(prefix="isolation-bench-", dir="/var/tmp") as scratch:
        copy = Copy(project, Path(scratch))
        shutil.copytree(project.folder, copy.tree, symlinks=True)
        for name in ("home", "tmp"):
            (copy.scratch / name).mkdir()
        yield copy


def warm(project: Project) -> None:
    """Gives the project the bytecode that any checkout in use has."""
    with fresh(project) as copy:
        copy.run(project.pytest("--collect-only")).expect(0)
        for cache in copy.tree.rglob("__pycache__"):
            target = project.folder / cache.relative_to(copy.tree)
            shutil.copytree(cache, target, dirs_exist_ok=True)


def plain_seconds(project: Project) -> float:
    with fresh(project) as copy:
        return copy.run(project.pytest()).expect(0, 1).seconds


def in_turns(repeats: int, *timings: Callable[[], float]) -> list[float]:
    """The fastest of each timing, as noise only adds. They take turns, after a warming round."""
    rounds = [[timing() for timing in timings] for _ in range(repeats + 1)]
    return [min(column) for column in zip(*rounds[1:], strict=True)]


def side_by_side(copy: Copy, repeats: int, *commands: Words, status: int = 0) -> list[float]:
    def timing(command: Words) -> Callable[[], float]:
        return lambda: copy.run(command).expect(0, status).seconds

    return in_turns(repeats, *map(timing, commands))
