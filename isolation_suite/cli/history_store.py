"""Reads the history in a report folder before a search, and writes it afterwards."""

from __future__ import annotations

import asyncio
import gzip
import json
import os
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import is_dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from isolation_suite.model.events import checksum
from isolation_suite.project import prints
from isolation_suite.project.prints import Prints
from isolation_suite.report.files import write_bytes
from isolation_suite.search.bench import Bench
from isolation_suite.search.cases import Invariant
from isolation_suite.search.history.history import (
    History,
    build_history,
    can_build_history,
    join_shards,
)
from isolation_suite.search.history.profile import InputFilter
from isolation_suite.search.history.recall import build_discard_note, recall
from isolation_suite.search.loop import Loop, Source
from isolation_suite.search.news import Stream

_SUFFIX = ".history.gz"
_CHECKSUM_TIMEOUT_SECONDS = 1.0
"""How long the end of a search waits for the checksums of a huge project."""
_POLL_SECONDS = 0.01


def history_beside(report: Path) -> Path:
    return report.with_suffix(_SUFFIX)


class HistoryStore:
    def __init__(self, report: Path, *, fresh: bool) -> None:
        self._path, self._fresh = history_beside(report), fresh
        self._start_time = time.time()
        self._initial_prints: Future[Prints] = Future()
        """Those of the project's files and of the history's inputs, as the search begins."""

    def load(self, invariants: Sequence[Invariant], bench: Bench) -> Source | None:
        """Return the source that recalls the history, or None if there is no usable one."""
        history = self._read_history(bench)
        known = history.prints.files if history else {}
        threading.Thread(target=self._take_prints, args=(bench, known), daemon=True).start()
        return partial(self._recall, invariants, history) if history else None

    def save(self, loop: Loop) -> None:
        """A search that ends before its profile does leaves the history as it is."""
        if can_build_history(loop) and wait([self._initial_prints], _CHECKSUM_TIMEOUT_SECONDS).done:
            history = build_history(loop, _setting(loop.bench), self._get_all_prints(loop.bench))
            write_history(history, self._path)

    def _read_history(self, bench: Bench) -> History | None:
        if self._fresh or not self._path.exists():
            return None
        try:
            history = read_history(self._path)
        except ValueError:
            reason = f"{self._path.name} is damaged, or is of another version"
        else:
            if history.setting == _setting(bench):
                return history
            reason = "the tool, Python, a package, the folder or an argument has changed"
        bench.ledger.take(build_discard_note(reason))
        return None

    async def _recall(
        self, invariants: Sequence[Invariant], history: History, bench: Bench
    ) -> Stream:
        while not self._initial_prints.done():
            bench.runs.lab.check()
            await asyncio.sleep(_POLL_SECONDS)
        async for news in recall(invariants, history, self._get_all_prints(bench), bench):
            yield news

    def _take_prints(self, bench: Bench, known: Mapping[str, prints.Print]) -> None:
        try:
            project, reports = Path(bench.options.project.folder), self._path.parent.resolve()
            paths = {*prints.project_files(project, reports), *known}
            files = prints.prints_of(paths, known)
            self._initial_prints.set_result(Prints(files, prints.variables()))
        except Exception as error:
            self._initial_prints.set_exception(error)

    def _get_all_prints(self, bench: Bench) -> Prints:
        """Add the files that runs have used since, such as ignored ones."""
        initial, used_paths = self._initial_prints.result(), bench.known.needs.paths
        files = {}
        for path, each in initial.files.items():
            if each != prints.ABSENT or path in used_paths:
                files[path] = each
        input_filter = InputFilter(bench.options.project.folder)
        new_paths = filter(input_filter.is_input, used_paths - initial.files.keys())
        for path, each in prints.prints_of(new_paths, {}).items():
            is_edited = os.path.isfile(path) and os.path.getmtime(path) >= self._start_time
            files[path] = prints.UNKNOWN if is_edited else each
        return replace(initial, files=files)


def join_histories(reports: Sequence[Path], target: Path) -> bool:
    """Whether each report had a history beside it, and they fit together."""
    try:
        joined = join_shards([read_history(history_beside(report)) for report in reports])
    except ValueError:
        return False
    if joined:
        write_history(joined, history_beside(target))
    return bool(joined)


def _setting(bench: Bench) -> str:
    setting = bench.options.project, bench.most_workers, bench.faults, bench.may_inject
    installed = version("isolation-suite"), bench.suite.setup.installed
    return checksum([ascii((installed, setting)).encode()])


def read_history(path: Path) -> History:
    try:
        return msgspec.convert(
            json.loads(gzip.decompress(path.read_bytes())), History, str_keys=True
        )
    except (OSError, EOFError, zlib.error, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(error) from None


def write_history(history: History, path: Path) -> None:
    # The standard encoder escapes lone surrogates, which msgspec's refuses.
    write_bytes(path, gzip.compress(json.dumps(history, default=_opened).encode(), 1))


def _opened(value: Any) -> object:
    """One level at a time, since a copy of the whole would double a large search's memory."""
    if is_dataclass(value):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return msgspec.to_builtins(value)
