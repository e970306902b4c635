"""Renders a report in any format, and never writes over a file that is not ours.

A format is a module in this package with `render(report, report_path) -> str`, and a line below.
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Report
from isolation_suite.report.files import Format, prepare_folder, read_text, write_text
from isolation_suite.report.store import REPORT_NAME

_VERSION = 1
_STAMP = re.compile(r"(?:<!--|#) (isolation-suite \w+), format version (\d{1,9})(?: -->)?")
# A stamp at the end also shows that the file is whole and that nobody has added to it.
_STAMP_LAST = "{text}\n<!-- {stamp} -->\n"
_STAMP_FIRST = "# {stamp}\n{text}"


@dataclass(frozen=True)
class Output:
    layout: str
    file_name: str | None = None
    """Set if every search writes it."""


OUTPUTS = {
    "terminal": Output(_STAMP_FIRST),
    "html": Output(_STAMP_LAST, "report.html"),
    "markdown": Output(_STAMP_LAST, "report.md"),
    "junit": Output(_STAMP_LAST, "junit.xml"),
    "github": Output(_STAMP_FIRST),
}


def render(report: Report, name: str, report_path: Path) -> str:
    text = import_module(f"isolation_suite.report.{name}").render(report, report_path)
    stamp = f"isolation-suite {name}, format version {_VERSION}"
    return OUTPUTS[name].layout.format(text=text, stamp=stamp)


def write(report: Report, name: str, report_path: Path, target: Path) -> None:
    if target.exists() and (old := read_text(target).strip()):
        _check_ours(old, name, target)
    prepare_folder(target.parent)
    write_text(target, render(report, name, report_path))


def write_all(report: Report, folder: Path) -> None:
    """A file that is not ours is skipped with a warning, so that it cannot change the verdict."""
    for name, output in OUTPUTS.items():
        if output.file_name:
            try:
                write(report, name, folder / REPORT_NAME, folder / output.file_name)
            except UsageError as error:
                print(f"isolation-suite: no {name} report: {error}", file=sys.stderr)


def _check_ours(text: str, name: str, path: Path) -> None:
    lines = text.split("\n")
    stamp = _STAMP.fullmatch(lines[0 if OUTPUTS[name].layout == _STAMP_FIRST else -1])
    if stamp is None:
        raise UsageError(
            f"{path} is not a whole {name} report of ours. It was left as it is: move it away, "
            "or use another path."
        )
    header = Format(stamp[1], int(stamp[2])).header
    Format(f"isolation-suite {name}", _VERSION).check(header, path)
