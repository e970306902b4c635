"""The measured rows: how they are stored, and how they read as Markdown."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import msgspec

from isolation_suite.project.options import cores


class Compare(StrEnum):
    SPEEDUP = "speedup"
    MULTIPLE = "multiple"
    PERCENT = "percent"
    EXTRA = "extra"


@dataclass(frozen=True)
class Row:
    case: str
    ours: float
    baseline: float | None = None
    against: str = ""
    """What the baseline is."""
    compare: Compare = Compare.MULTIPLE
    target: str = ""
    note: str = ""
    unit: str = "s"
    sandbox: str = ""
    machine: str = ""


Results = dict[str, list[Row]]


def machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{processor}, {cores()} cores, Python {platform.python_version()}"


def read(path: Path) -> Results:
    return msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else {}


def add(path: Path, name: str, row: Row) -> None:
    """A row takes the place of an earlier one for the same case and sandbox."""
    results = read(path)
    rows = {(r.case, r.sandbox): r for r in (*results.get(name, ()), row)}
    results[name] = list(rows.values())
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")


def heading(name: str) -> str:
    columns = "| Case | Measured | Baseline | Result | Target | Notes |"
    return f"\n### {name}\n\n{columns}\n{'|---' * 6}|"


def markdown(row: Row) -> str:
    case = f"{row.case} ({row.sandbox})" if row.sandbox else row.case
    baseline = "" if row.baseline is None else f"{amount(row.baseline, row.unit)}, {row.against}"
    cells = (case, amount(row.ours, row.unit), baseline, result(row), row.target, row.note)
    return f"| {' | '.join(cells)} |"


def amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.0f} {unit}"
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:,.1f} s"


def result(row: Row) -> str:
    if row.baseline is None:
        return ""
    match row.compare:
        case Compare.SPEEDUP:
            return f"{row.baseline / row.ours:.1f}x as fast"
        case Compare.MULTIPLE:
            return f"{row.ours / row.baseline:.2f}x the time"
        case Compare.PERCENT:
            return f"{row.ours / row.baseline - 1:+.1%}"
        case Compare.EXTRA:
            return f"{(row.ours - row.baseline) * 1000:+.1f} ms"
