"""Reads and writes `report.json`, from which every other format is rendered."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Report
from isolation_suite.report.describe import check_kinds
from isolation_suite.report.files import Format, prepare_folder, read_text, write_text

DEFAULT_FOLDER = Path(".isolation")
"""Relative to the project."""
REPORT_NAME = "report.json"
DEFAULT_REPORT = DEFAULT_FOLDER / REPORT_NAME
FORMAT = Format("isolation-suite report", version=1)

_COMMANDS = ("reproduce", "control", "everyday")
_WORKING_DATA = (
    *("warm_up", "overwrites", "grows", "local", "words", "key", "digests", "contents"),
    *("differing", "store", "module", "is_pinnable", "is_scalar", "left_by_fixture"),
    "adapter",
)
"""The fields of a leak that only the search needs."""


def write_report(report: Report, path: Path) -> None:
    """Replace the file atomically, unless it is one that `check_replaceable` would refuse."""
    if path.exists():
        _load(path)
    # The standard encoder escapes lone surrogates, which msgspec's refuses.
    document = FORMAT.header | msgspec.to_builtins(report)
    for command in _commands(document):
        # msgspec leaves out again any field that was absent when it read the report.
        command["env"] = dict(command.get("env", ()))
        for key in ("before", "endangers", "servers", "unreliable"):
            if not command.get(key):
                command.pop(key, None)
        if command.get("order") is None:
            command.pop("order", None)
    for leak in document.get("leaks", ()):
        for key in _WORKING_DATA:
            leak.pop(key, None)
    _prepare(path.parent)
    write_text(path, json.dumps(document) + "\n")


def read_report(path: Path) -> Report:
    if not path.is_file():
        raise UsageError(
            f"there is no report at {path}. Run `isolation-suite fuzz` first, or give the path "
            f"of a {REPORT_NAME}."
        )
    return _decode(path)


def check_replaceable(path: Path) -> None:
    """Raise `UsageError` now if a report could not be written there later."""
    if path.exists():
        _decode(path)
    _prepare(path.parent)


def _decode(path: Path) -> Report:
    document = _load(path)
    try:
        for command in _commands(document):
            command["env"] = list(command.get("env", {}).items())
        report = msgspec.convert(document, Report)
    except (ValueError, msgspec.ValidationError, AttributeError, KeyError, TypeError) as error:
        raise _damaged(path, error) from None
    check_kinds((finding.kind for finding in report.findings), path)
    return report


def _load(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise _damaged(path, error) from None
    return FORMAT.check(document, path)


def _commands(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [f[key] for f in document["findings"] for key in _COMMANDS if f.get(key) is not None]


def _damaged(path: Path, error: Exception) -> UsageError:
    return UsageError(
        f"{path} is truncated, damaged or not a report ({error}). It was left as it is: "
        "move it away, or use another path."
    )


def _prepare(folder: Path) -> None:
    is_new = not folder.exists()
    prepare_folder(folder)
    if is_new and folder.name == DEFAULT_FOLDER.name:
        write_text(folder / ".gitignore", "*\n")
