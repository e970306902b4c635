"""Files and folders that were created, changed or removed."""

from __future__ import annotations

import re
import sys
from binascii import crc32
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import FileIO
from itertools import zip_longest
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from types import FrameType
from typing import Any

from isolation_suite.model.state import ABSENT, Harm, Store
from isolation_suite.plugin import fileevents
from isolation_suite.plugin.disk import SEP, mode_of, paths, system, within
from isolation_suite.probe.state.contrast import Contrast
from isolation_suite.probe.state.failures import FailureRecorder
from isolation_suite.probe.state.kinds.tables import Tables, contrast_tables, tables_in
from isolation_suite.probe.state.part import Difference, Entries, Part
from isolation_suite.probe.state.places import Places
from isolation_suite.probe.state.plain import BUILTINS, GONE

__builtins__ = BUILTINS

_LARGEST_COMPARED = 1 << 20
_LARGEST_BY_LINE = 1 << 16
_CHECKSUM = re.compile(r"(?<= bytes) #\w{4}")
_LARGEST_KEPT = 1 << 26
_MOST_PATHS = 2000
"""That are compared to see what other programs wrote."""
_MOST_OPEN = 32
_CACHES = frozenset(
    """__pycache__ .pytest_cache .hypothesis .mypy_cache .ruff_cache .isolation .git .tox .nox
    .venv node_modules site-packages""".split()  # noqa: SIM905
)


class File:
    """A path at one moment. Two are equal when their contents are, as far as those are known."""

    def __init__(self, path: str, status: Any, *, read: bool, keep: bool, by_line: bool) -> None:
        self.mode: int = status.st_mode
        self.size: int = 0 if S_ISDIR(self.mode) else status.st_size
        self.times = status.st_atime_ns, status.st_mtime_ns
        self.stamp = _stamp(status)
        self.data: bytes | None = None
        self.checksum: int | None = None
        self.lines: list[int] = []
        """The checksum of each, if it is short."""
        self.tables: Tables | None = None
        """If it is an SQLite database, or the log of one."""
        if S_ISLNK(self.mode):
            self.data = system.fsencode(system.readlink(path))
            self.checksum = crc32(self.data)
        elif S_ISREG(self.mode) and self.size <= (
            _LARGEST_KEPT if keep else _LARGEST_COMPARED if read else 0
        ):
            with suppress(OSError), FileIO(path) as file:
                data = file.readall()
                self.checksum = crc32(data) if read else None
                self.data = data if keep else None
                if read and by_line and self.size <= _LARGEST_BY_LINE:
                    self.lines = list(map(crc32, data.splitlines(keepends=True)))
                if read and (data.startswith(b"SQLite format 3") or path.endswith("-wal")):
                    self.tables = tables_in(path.removesuffix("-wal"))

    def __eq__(self, other: object) -> bool:
        if type(other) is not File or (self.mode, self.size) != (other.mode, other.size):
            return False
        if self.checksum is None or other.checksum is None:
            return S_ISDIR(self.mode) or self.stamp == other.stamp
        return self.checksum == other.checksum


def _stamp(status: Any) -> tuple[int, ...]:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


class Files(Part):
    """Looks at a path just before Python first writes to it, and again after the test.

    Other programs and Chroma write unannounced, so for them whole folders are compared.
    """

    store = Store.FILE
    on_disk = hurried = True
    by_value = True

    def __init__(self, places: Places, wanted: Callable[[str], bool]) -> None:
        super().__init__(None)
        self.listening = False
        self.in_wider_fixture = False
        self.compares_lines = False
        """Find the first line that differs, which only the report of a finding shows."""
        self.basetemp: Callable[[], str] = str
        self.held_open: Callable[[str], bool] = lambda path: False
        self.store_in_use: Callable[[], bool] = bool
        self._commanded = False
        self._places = places
        self._wanted = wanted
        # To undo what a test made us journal would lose the run's own record.
        self._never = ("/dev/", "/proc/", *(f"{folder}{SEP}" for folder in places.exchanges))
        self._touched: dict[str, Any] = {}
        self._open: dict[str, Any] = {}
        """Databases and logs, which are written long after they were opened."""
        self._shared: set[str] = set()
        """The folders that wider fixtures made in pytest's own."""
        self._survey: dict[str, Any] | None = None
        self._spare_survey: dict[str, Any] | None = None
        """The last survey, if no file had changed. Tests that run commands are often adjacent."""
        self._is_spare_survey_old = False
        self._listed: set[str] = set()
        self._made_up: dict[str, str] = {}
        self._created: set[str] = set()
        fileevents.subscribe(self._before_write)
        fileevents.subscribe_to_commands(self._before_command)

    def stop(self) -> None:
        fileevents.unsubscribe(self._before_write)
        fileevents.unsubscribe(self._before_command)

    def read(self) -> Entries:
        return {}

    def age_spare_survey(self) -> None:
        """Only the next test may reuse it, since native code can write files during any test."""
        if self._is_spare_survey_old:
            self._spare_survey = None
        self._is_spare_survey_old = True

    def counts(self, path: str) -> bool:
        if not _CACHES.isdisjoint(path.split(SEP)) or path.startswith(self._never):
            return False
        base = self.basetemp()
        if base and within(path, base):
            return path[len(base) + 1 :].partition(SEP)[0] in self._shared
        temp = self._places.temp + SEP
        ours = temp + "pytest-of-", temp + "isolation-suite-", temp + "isolation-sandbox-"
        return not path.startswith(ours) or within(path, self._places.project)

    def _look(self, path: str, *, read: bool = True) -> Any:
        try:
            keep = self._wanted(self.name("", path))
            return File(path, system.lstat(path), read=read, keep=keep, by_line=self.compares_lines)
        except OSError:
            return GONE

    def _before_write(self, event: fileevents.FileEvent) -> None:
        if not self.listening:
            return
        with FailureRecorder("files"):
            path = event.path
            folder, _, name = path.rpartition(SEP)
            if self.in_wider_fixture and folder == self.basetemp() and event.action != "symlink":
                self._shared.add(name)
            if not self.counts(path):
                return
            self._touch(path)
            if self._touched.get(path) is GONE and (made_up := _random_name()):
                self._made_up[path] = made_up
            if event.action in ("rename", "rmtree"):
                for inner in self._walk([path]):
                    self._touch(inner)
            elif event.action == fileevents.CONNECT:
                self._keep_open(path)
                self._keep_open(path + "-wal")
            elif event.action == "write" and not event.certain:
                self._keep_open(path)

    def _touch(self, path: str) -> None:
        if path in self._open:
            self._touched.setdefault(path, self._open[path])
        elif path not in self._touched:
            self._touched[path] = self._look(path)

    def _keep_open(self, path: str) -> None:
        self._touch(path)
        if path in self._touched:
            self._open.setdefault(path, self._touched[path])
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]

    def _before_command(self, arguments: list[str], folder: str) -> None:
        if self.listening:
            with FailureRecorder("files"):
                if not (self._commanded or self.store_in_use()):
                    self._survey = self._spare_survey
                self._commanded, self._spare_survey = True, None
                self.expect_unannounced_writes()

    def expect_unannounced_writes(self) -> None:
        if self._survey is None:
            self._spare_survey = None
            self._listed.clear()
            # Closing a file drops the process's locks on it, so these are not read.
            self._survey = {path: self._look(path, read=False) for path in self._surveyed()}

    def _surveyed(self) -> Iterator[str]:
        places = self._places
        shared = [paths.join(self.basetemp(), name) for name in sorted(self._shared)]
        yield from self._walk([*shared, places.project])
        yield from self._walk([places.home, places.temp], _MOST_PATHS // 4)

    def _walk(self, folders: Iterable[str], most: int = _MOST_PATHS) -> Iterator[str]:
        queue = deque(folder for folder in folders if S_ISDIR(mode_of(folder)))
        while queue and most > 0:
            folder = queue.popleft()
            with suppress(OSError), system.scandir(folder) as listing:
                entries = [entry for entry in listing if self.counts(entry.path)]
                most -= len(entries)
                if len(entries) <= _MOST_PATHS:
                    if self._survey is None:
                        self._listed.add(folder)
                    yield from (entry.path for entry in entries)
                    queue += (e.path for e in entries if e.is_dir(follow_symlinks=False))

    def differences(self) -> list[Difference]:
        if not (self._touched or self._open or self._survey is not None):
            return []
        before, self._touched = self._touched, {}
        survey = None
        if self._survey is not None and (self._commanded or self.store_in_use()):
            survey, self._survey, self._commanded = self._survey, None, False
            for folder in list(self._listed):
                with suppress(OSError):
                    inner = (paths.join(folder, name) for name in system.listdir(folder))
                    survey.update({p: GONE for p in inner if p not in survey and self.counts(p)})
        for path, old in (*(survey or {}).items(), *self._open.items()):
            if path not in before and _moved(path, old):
                before[path] = old
        for path in self._walk([path for path, old in before.items() if old is GONE]):
            before.setdefault(path, GONE)
        found = []
        for path, old in sorted(before.items()):
            new = self._look(path)
            if path in self._open:
                self._open[path] = new
            if self._survey is not None and paths.dirname(path) in self._listed:
                self._survey[path] = new
            if old != new:
                found.append((path, old, new))
        if before:
            self._spare_survey = None
        elif survey:
            self._spare_survey, self._is_spare_survey_old = survey, False
        made_up, self._made_up = self._made_up, {}
        if found:
            self._places.random_names |= {name for path, name in made_up.items() if mode_of(path)}
        self._created = {path for path, old, _ in found if old is GONE}
        return found

    def created(self, folder: str) -> bool:
        """Whether the latest look found a new Chroma database there."""
        return paths.join(folder, "chroma.sqlite3") in self._created

    def name(self, path: str, key: Any) -> str:
        return self._places.canonical(key)

    def holder(self, path: str, key: Any) -> str:
        return self._places.canonical(paths.dirname(key))

    def word(self, key: Any) -> str:
        return str(paths.basename(key))

    def show(self, key: Any, value: Any) -> str:
        if value is GONE:
            return ABSENT
        if S_ISLNK(value.mode):
            return f"link to {system.fsdecode(value.data)}"
        usual = value.mode & 0o600 == 0o600
        mode = "" if usual else f", mode {S_IMODE(value.mode):o}"
        if S_ISDIR(value.mode):
            return f"folder{mode}"
        known = value.checksum is not None and 0 < value.size <= _LARGEST_COMPARED
        return f"{value.size} bytes{f' #{value.checksum & 0xFFFF:04x}' if known else ''}{mode}"

    def contrast(self, key: Any, before: Any, after: Any) -> tuple[str, str]:
        none: Tables = {}
        old, new = (none if f is GONE or not f.size else f.tables for f in (before, after))
        texts = None if old is None or new is None else contrast_tables(old, new)
        return texts or super().contrast(key, before, after)

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        """A file may hold anything, so only the number of a line is given."""
        texts = self.contrast(key, before, after)
        old, new = (_CHECKSUM.sub("", text) for text in texts)
        if (old, new) != texts and GONE not in (before, after):
            pairs = enumerate(zip_longest(before.lines, after.lines), 1)
            line = next((number for number, (one, other) in pairs if one != other), None)
            new += f", changed from line {line}" if line and before.lines else ", changed"
        return [("", old, new)]

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        if "*" in self.name("", key) or within(key, self._places.home + SEP + ".cache"):
            return Harm.LOW
        return Harm.MEDIUM if before is GONE else Harm.HIGH

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        if self.held_open(key) or _is_open_wal_database(key):
            return False
        return before is GONE or before.size <= _LARGEST_KEPT

    def get_value(self, key: Any) -> Any:
        return self._look(key)

    def write(self, key: Any, before: Any, after: Any) -> None:
        self._spare_survey = None
        if before is not GONE and before.data is None and not S_ISDIR(before.mode):
            return
        now = mode_of(key)
        if now and (before is GONE or S_ISLNK(now) or (now ^ before.mode) >> 12):
            _remove(key)
        if before is GONE:
            return
        _make_folder(key if S_ISDIR(before.mode) else paths.dirname(key))
        if S_ISLNK(before.mode):
            system.symlink(before.data, key)
            return
        if S_ISREG(before.mode):
            with suppress(FileNotFoundError):
                system.chmod(key, 0o600)
            with FileIO(key, "w") as file:
                file.write(before.data)
            system.utime(key, ns=before.times)
        system.chmod(key, S_IMODE(before.mode))


def _random_name() -> str:
    """The part of a new file's name that `tempfile` drew, if that is who is creating it."""
    frame: FrameType | None = sys._getframe(3)
    for _ in range(6):
        if frame is None:
            break
        if frame.f_code.co_name in ("_mkstemp_inner", "mkdtemp"):
            name = frame.f_locals.get("name")
            return name if type(name) is str else ""
        frame = frame.f_back
    return ""


def _is_open_wal_database(path: str) -> bool:
    """An open connection maps the index of the log, which restored files would contradict."""
    database = path.removesuffix("-wal").removesuffix("-shm")
    return bool(mode_of(database + "-shm"))


def _moved(path: str, old: Any) -> bool:
    try:
        return (old is GONE and bool(mode_of(path))) or _stamp(system.lstat(path)) != old.stamp
    except OSError:
        return old is not GONE


def _make_folder(path: str) -> None:
    if not mode_of(path):
        _make_folder(paths.dirname(path))
        system.mkdir(path)


def _remove(path: str) -> None:
    if S_ISDIR(mode_of(path)):
        system.chmod(path, 0o700)
        for name in system.listdir(path):
            _remove(paths.join(path, name))
        system.rmdir(path)
    else:
        system.unlink(path)
