"""The runner's end of the exchange folder: reads the probe's events into an observation."""

from __future__ import annotations

import marshal
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from isolation_suite.model import events
from isolation_suite.model.events import ENUM_FIELDS, Outcome, Result
from isolation_suite.model.exchange import JOURNAL_PREFIX, RECORD_HEADER_SIZE
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape
from isolation_suite.model.state import Leak

Event = TypeVar("Event")
_TYPES: dict[str, Any] = {**vars(events), "Leak": Leak}
_PATH_FIELDS = ("path", "target", "reason", "resource")


def progress(folder: Path) -> int:
    """A number that grows whenever the probe reports anything."""
    with os.scandir(folder) as entries:
        return sum(e.stat().st_size for e in entries if e.name.startswith(JOURNAL_PREFIX))


class JournalReader:
    """Decodes each record once, however often a run is read. Safe to call from several threads."""

    def __init__(self, folder: Path, aliases: Sequence[tuple[str, str]]) -> None:
        self._folder, self._aliases = folder, aliases
        self._offsets: dict[Path, int] = defaultdict(int)
        self._events: dict[Path, list[object]] = defaultdict(list)
        self._lock = threading.Lock()

    def read_events(self, ending: Outcome | None) -> list[object]:
        """Return the events of each process. A test or import that has not ended gets `ending`."""
        found: list[object] = []
        with self._lock:
            for path in sorted(self._folder.glob(JOURNAL_PREFIX + "*")):
                own = self._events[path]
                for offset, name, fields in _read_records(path, self._offsets[path]):
                    self._offsets[path] = offset
                    own.append(_decode(name, fields, self._aliases))
                worker = int(path.name.partition("gw")[2] or 0)
                found += [*own, *(_unfinished(own, worker, ending) if ending else ())]
        return found


def read_current_owners(folder: Path) -> dict[int | None, str]:
    """Return the test or file that each xdist worker, or under None pytest itself, last began."""
    owners: dict[int | None, str] = {}
    for path in folder.glob(JOURNAL_PREFIX + "*"):
        worker_number = path.name.partition("gw")[2]
        worker = int(worker_number) if worker_number else None
        for _, name, fields in _read_records(path, 0):
            if name == events.Started.__name__:
                owners[worker] = fields["test"]
            elif name == events.Importing.__name__:
                owners[worker] = fields["file"]
            elif name == events.Imported.__name__:
                owners.pop(worker, None)
    return owners


def observe(shape: RunShape, journalled: Sequence[object]) -> Observation:
    by_type: dict[type, list[Any]] = defaultdict(list)
    for event in journalled:
        by_type[type(event)].append(event)

    def of(kind: type[Event]) -> list[Event]:
        return by_type[kind]

    imported = of(events.Imported)
    results = {result.test: result for result in sorted(of(Result), key=lambda r: r.start)}
    return Observation(
        shape,
        results=results,
        repeat_count=len(of(Result)) - len(results),
        files=tuple(dict.fromkeys(event.file for event in of(events.Importing))),
        broken={event.file: event.error for event in imported if event.error},
        skipped={event.file: event.skipped for event in imported if event.skipped},
        setup=next(reversed(of(events.Setup)), None),
        items=of(events.Item),
        leaks=of(Leak),
        strays=of(events.Stray),
        torn_down=of(events.TornDown),
        code=of(events.Code),
        ran=of(events.Ran),
        pinned_results=of(events.PinnedResult),
        unrecorded=of(events.Unrecorded),
        writes=of(events.Write),
        touches=of(events.Touch),
        mutations=of(events.Mutation),
        inputs=of(events.Input),
        executed_lines=of(events.ExecutedLines),
        unclosed_resources=of(events.UnclosedResource),
        survivors=of(events.Survivor),
        exit_blockers=of(events.ExitBlocker),
        variables=of(events.VariableRead),
        caught=of(events.Caught),
        located=of(events.Located),
        stretches=of(events.Stretch),
        opaque=of(events.Opaque),
        blocked=of(events.Blocked),
        unwatched=next((event.reason for event in of(events.Unwatched)), None),
        finished=bool(of(events.Finished)),
    )


def with_output(observation: Observation, output: str) -> Observation:
    """Add what pytest printed, which is all that a crash leaves."""
    crashed = {
        test: replace(result, failure=f"{result.failure}\n{output}".strip())
        for test, result in observation.results.items()
        if result.outcome is Outcome.CRASHED
    }
    return replace(observation, output=output, results={**observation.results, **crashed})


def _read_records(path: Path, offset: int) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Yield each whole record after `offset`, with the offset at which it ends."""
    with path.open("rb") as file:
        file.seek(offset)
        data = memoryview(file.read())
    position = 0
    while True:
        start = position + RECORD_HEADER_SIZE
        position = start + int.from_bytes(data[position:start])
        if position > len(data):  # The end, or a record that is being written or was cut off.
            return
        name, fields = marshal.loads(data[start:position])
        yield offset + position, name, fields


def _decode(name: str, fields: dict[str, Any], aliases: Sequence[tuple[str, str]]) -> object:
    for key, value in fields.items():
        if key in ENUM_FIELDS:
            fields[key] = ENUM_FIELDS[key](value)
        elif key in ("test", "owner"):
            fields[key] = sys.intern(value)
        elif key in _PATH_FIELDS:
            for inside, real in aliases:
                value = fields[key] = value.replace(inside, real)
    return _TYPES[name](**fields)


def _unfinished(own: Sequence[object], worker: int, outcome: Outcome) -> Iterator[object]:
    steps = (events.Started, Result, events.Importing, events.Imported)
    last = next((event for event in reversed(own) if isinstance(event, steps)), None)
    failure = "it did not end in time" if outcome is Outcome.HUNG else "pytest died or stopped"
    if isinstance(last, events.Started):
        yield Result(last.test, outcome, last.at, time.monotonic() - last.at, worker, failure)
    elif isinstance(last, events.Importing):
        yield events.Imported(last.file, f"{failure} while importing it")
