"""The terminal report, printed while the search runs."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from enum import StrEnum
from io import StringIO
from pathlib import Path
from typing import TextIO

from isolation_suite.model.finding import Coverage, Finding, Project, Report
from isolation_suite.report import account, describe
from isolation_suite.report.text import Code, Line, Shell, inert, inert_block

_LISTED = 5
_LABEL_WIDTH = 12
_PIPED_WIDTH = 80
_PIPED_PROGRESS_SECONDS = 14


class Style(StrEnum):
    BOLD = "bold"
    DIM = "dim"
    RED = "bold red"
    GREEN = "bold green"
    YELLOW = "bold yellow"
    CYAN = "cyan"


_VERDICT_STYLES = {0: Style.GREEN, 1: Style.RED, 3: Style.YELLOW}


class Terminal:
    """Plain when piped, under `NO_COLOR` or on a dumb tty."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout
        tty = self._stream.isatty()
        self._screen = None
        if tty and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
            from isolation_suite.report.screen import Screen

            self._screen = Screen(self._stream)
        self._width = min(shutil.get_terminal_size().columns, 120) if tty else _PIPED_WIDTH
        self._last_progress = time.monotonic()
        self._printed: dict[str, list[describe.Row]] = {}
        self._finished = False

    def header(self, project: Project, sandbox: str, seed: int) -> None:
        settings = f", seed {seed}, {sandbox} sandbox{account.openings(project)}"
        self._print([*self._wrap(("isolation-suite: ", Code(project.folder), settings), "", 2), ""])

    def progress(self, done: int, planned: int, doing: str) -> None:
        """The counts are test executions. With none planned yet, only `doing` is shown."""
        if self._finished:
            return
        if self._screen:
            self._screen.progress(done, planned, self._encodable(inert(doing)))
        elif time.monotonic() - self._last_progress >= _PIPED_PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            counts = f"{done:,} of {planned:,} test executions, "
            self._print([f"... {counts if planned else ''}{inert(doing)}"])

    def finding(self, finding: Finding, report_path: Path | None) -> None:
        """Print it. If it was printed before, print its headline and the rows that differ."""
        rows = [] if finding.accepted else list(describe.rows(finding, report_path, _LISTED))
        earlier = self._printed.get(finding.id)
        self._printed[finding.id] = rows
        if earlier is None:
            self._print(self._finding_lines(finding, rows))
        elif changed := [row for row in rows if row not in earlier]:
            self._print([self._paint(f"update of {inert(finding.id)}:", Style.DIM)])
            self._print(self._finding_lines(finding, changed))

    def summary(self, report: Report, report_path: Path | None) -> None:
        """Print any finding not yet shown as it ended, then the account, and the verdict last."""
        self.close()
        for finding in report.findings:
            self.finding(finding, report_path)
        self._print(self._summary_lines(report, report_path))

    def print_costs(self, coverage: Coverage) -> None:
        """Print the test executions and the seconds of each source of runs, the slowest first."""
        executions = dict(coverage.source_executions)
        lines = [f"{'executions':>10} {'per test':>9} {'seconds':>8}  source"]
        for source, seconds in sorted(coverage.source_seconds, key=lambda each: -each[1]):
            count = executions.get(source, 0)
            per_test = count / max(coverage.tests, 1)
            lines.append(f"{count:>10,} {per_test:>9.2f} {seconds:>8.1f}  {inert(source)}")
        self._print([*lines, ""])

    def notice(self, text: str) -> None:
        self._print([*self._wrap((text,), "", 0), ""])

    def line(self, text: str) -> None:
        self._print([inert_block(text)])

    def close(self) -> None:
        self._finished = True
        if self._screen:
            self._screen.close()

    def _finding_lines(self, finding: Finding, rows: list[describe.Row]) -> Iterator[str]:
        title = f"{finding.kind} {inert(finding.id)}" + describe.title_suffix(finding)
        first, *rest = self._wrap(describe.headline(finding), f"{title}   ", 2)
        yield self._paint(title, Style.DIM if finding.accepted else Style.RED) + first[len(title) :]
        yield from rest
        yield ""
        for row in rows:
            yield from self._row(row.label, row.lines, hang=2)
        if rows:
            yield ""

    def _summary_lines(self, report: Report, report_path: Path | None) -> Iterator[str]:
        for section in account.sections(report):
            title = f"{section.title} ({len(section.items):,})"
            yield f"{self._paint(title, Style.BOLD)}: {section.meaning}"
            for item in section.first(_LISTED):
                yield from self._wrap(item, "  ", 6)
            yield ""
        yield f"{self._paint('Coverage', Style.BOLD)}: {account.effort(report)}"
        yield from self._row("checked", [(text,) for text in report.coverage.checked], 15, 2)
        yield from self._row("not checked", [(t,) for t in account.not_checked(report)], 15, 2)
        if report_path:
            yield from self._row("report", [(Code(report_path),)], 15)
        yield ""
        yield self._paint(inert(account.verdict(report)), _VERDICT_STYLES[report.exit_status])

    def _row(
        self, label: str, lines: Iterable[Line], column: int = _LABEL_WIDTH, hang: int = 0
    ) -> Iterator[str]:
        lead = f"  {label}".ljust(column)
        for line in lines:
            for text in self._wrap(line, " " * column, column + hang):
                body = text[column:]
                styled = self._paint(body, Style.CYAN) if isinstance(line[0], Shell) else body
                yield self._paint(lead, Style.DIM) + styled
                lead = " " * column

    def _wrap(self, line: Line, lead: str, indent: int) -> list[str]:
        """Break only at spaces in prose, so that ids and commands can be copied whole."""
        words = [""]
        for part in line:
            first, *rest = [part] if isinstance(part, Code) else re.split(r"[ \n]+", part)
            words[-1] += inert(first)
            words += map(inert, rest)
        lines = [lead + words[0]]
        for word in filter(None, words[1:]):
            # GitHub Actions would obey a line that starts with "::".
            if len(lines[-1]) + 1 + len(word) <= self._width or word.startswith(("->", "::")):
                lines[-1] += f" {word}"
            else:
                lines.append(" " * indent + word)
        return lines

    def _paint(self, text: str, style: Style) -> str:
        return self._screen.paint(text, style) if self._screen and text.strip() else text

    def _print(self, lines: Iterable[str]) -> None:
        text = self._encodable("".join(f"{line}\n" for line in lines))
        (self._screen or self._stream).write(text)
        self._stream.flush()

    def _encodable(self, text: str) -> str:
        encoding = self._stream.encoding or "utf-8"
        return text.encode(encoding, "backslashreplace").decode(encoding)


def show(report: Report, report_path: Path, stream: TextIO | None = None) -> None:
    terminal = Terminal(stream)
    terminal.header(report.project, report.sandbox, report.seed)
    terminal.summary(report, report_path)


def render(report: Report, report_path: Path) -> str:
    stream = StringIO()
    show(report, report_path, stream)
    return stream.getvalue()
