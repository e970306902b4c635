"""Runs the installed command as a user does, and watches it from outside."""

from __future__ import annotations

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.harness import Copy, Project, Unmeasured, Words, fresh
from isolation_suite.model.finding import Report
from isolation_suite.report.store import read_report

_BUDGET = "--budget", "3600"


@dataclass(frozen=True)
class Searched:
    seconds: float
    report: Report
    peak_megabytes: float
    """Of the tool's own process, without the pytest processes."""
    first_finding: float | None


def command(bench: Bench, copy: Copy, *words: str | Path) -> Words:
    return [bench.tool, *words, "--python", copy.project.python, "--sandbox", bench.sandbox]


def report_path(copy: Copy) -> Path:
    return copy.scratch / "report" / "report.json"


def search_command(bench: Bench, copy: Copy, *words: str) -> Words:
    rest = ["--report-dir", str(report_path(copy).parent), "--", *copy.project.pytest_args]
    return [*command(bench, copy, *words), *rest]


def whole_search(bench: Bench, project: Project, *options: str) -> Searched:
    with fresh(project) as copy:
        return search_in(bench, copy, *options)


def search_in(bench: Bench, copy: Copy, *options: str) -> Searched:
    """A search that was cut short, or that missed a known test, has no time."""
    peak, start, first_finding = 0.0, time.perf_counter(), None

    def note_peak(pid: int) -> bool:
        nonlocal peak, first_finding
        if first_finding is None and report_path(copy).exists():  # It is written with the first.
            first_finding = time.perf_counter() - start
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peak = max(peak, int(found[1]) * 1024 / 1e6)
        return False

    words = search_command(bench, copy, "fuzz", "--seed", str(bench.seed), *_BUDGET, *options)
    ran = copy.run(words, enough=note_peak).expect(0, 1, 3)
    if "--shard" not in options:
        _check_found(copy, ran.output)
    report = read_report(report_path(copy))
    if any(work.done < work.planned for work in report.coverage.work):
        raise Unmeasured(f"the search of {copy.project.name} stopped: {report.coverage.cut_short}")
    return Searched(ran.seconds, report, peak, first_finding)


def seconds_to_find(bench: Bench, project: Project) -> float:
    """Until `report.json` has every known test in a finding. The search is then interrupted."""
    found_at = None

    def has_all(_: int) -> bool:
        nonlocal found_at
        if not _missing(copy):
            found_at = time.perf_counter()
        return found_at is not None

    with fresh(project) as copy:
        start = time.perf_counter()
        words = search_command(bench, copy, "fuzz", "--seed", str(bench.seed))
        ran = copy.run(words, enough=has_all)
        _check_found(copy, ran.output)
    return found_at - start if found_at else ran.seconds


def _missing(copy: Copy) -> frozenset[str]:
    path = report_path(copy)
    findings = json.loads(path.read_bytes())["findings"] if path.exists() else []
    return copy.project.known.difference(*(finding["affected"] for finding in findings))


def _check_found(copy: Copy, output: str) -> None:
    if missing := sorted(_missing(copy)):
        raise Unmeasured(f"the search of {copy.project.name} missed {missing}:\n{output[-2000:]}")
