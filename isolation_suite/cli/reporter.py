"""Runs a search, printing and storing each finding at once and the report however it ends."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from isolation_suite.cli.progress import ProgressTicker
from isolation_suite.cli.searching import interruptible_runner
from isolation_suite.errors import Stopped
from isolation_suite.invariants import INVARIANTS
from isolation_suite.model.finding import Aside, Coverage, Finding, Report
from isolation_suite.project.options import Options
from isolation_suite.report.accepted import is_accepted, read_accepted
from isolation_suite.report.account import warning
from isolation_suite.report.store import REPORT_NAME, check_replaceable, write_report
from isolation_suite.report.terminal import Terminal
from isolation_suite.search.conclusion import conclude
from isolation_suite.search.loop import LINES, Loop
from isolation_suite.search.news import Forewarned, Found, News, Notice
from isolation_suite.search.session import open_bench
from isolation_suite.search.sources.names import SAVED

_RUNNING = "the search is still running"


class Reporter:
    def __init__(
        self,
        options: Options,
        folder: Path,
        *,
        earlier: Report | None = None,
        verdict: Callable[[Report], str] | None = None,
        on_end: Callable[[Loop], None] | None = None,
    ) -> None:
        """What `earlier` holds stays until it is retried. `verdict` replaces the summary."""
        self._options, self._path, self._verdict = options, folder / REPORT_NAME, verdict
        self._on_end = on_end
        check_replaceable(self._path)
        self._accepted = read_accepted(Path(options.project.folder))
        self._start = time.monotonic()
        self._terminal = Terminal()
        self._forewarned = False
        self._loop: Loop | None = None
        self._stored: dict[str, Finding] = {}
        unresolved = earlier.unresolved if earlier else ()
        self._blank = Report(
            options.project,
            options.seed,
            "no",
            findings=tuple(replace(f, carried=True) for f in (earlier.findings if earlier else ())),
            unchecked=tuple(Aside(u.name, "no search has reached its verdict") for u in unresolved),
            unresolved=unresolved,
            fail_on_leaks=options.fail_on_leaks,
            shard=options.shard,
        )

    def run(
        self, search: Callable[[Loop], Coroutine[None, None, None]], only: str | None = None
    ) -> Report:
        options, terminal, stopped = self._options, self._terminal, None
        with closing(terminal), ExitStack() as stack:
            self._ticker = stack.enter_context(closing(ProgressTicker(terminal)))
            try:
                runner = stack.enter_context(interruptible_runner(options))
                terminal.header(options.project, runner.sandbox.name, options.seed)
                if options.project.is_open:
                    terminal.notice(warning(options.project))
                self._blank = replace(self._blank, sandbox=runner.sandbox.name)
                log = terminal.line if options.verbose else None
                bench = self._ticker.bench = stack.enter_context(open_bench(runner, options, log))
                self._loop = Loop(bench, INVARIANTS, only=only, on_news=self._on_news)
                asyncio.run(search(self._loop))
            except Stopped as stop:
                stopped = str(stop)
            report = self._store(stopped)
            if self._on_end and self._loop:
                self._on_end(self._loop)
            self._ticker.close()
            self._finish(report)
        return report

    def _on_news(self, news: News | None, source: str) -> None:
        assert self._loop
        ledger = self._loop.bench.ledger
        self._ticker.activity = source
        if isinstance(news, Found):
            self._on_found(ledger.filed[news.finding.id])
        if news is None and source == LINES:
            for finding in self._store(_RUNNING).findings:
                if finding.id in self._stored:
                    self._terminal.finding(finding, self._path)
        if isinstance(news, Forewarned) and not self._forewarned:
            self._forewarned = True
            self._terminal.notice(news.advice)
        if isinstance(news, Notice) and source != SAVED:
            self._terminal.notice(news.text)

    def _on_found(self, filed: Finding) -> None:
        """Store every change. Print only a new finding, and one that has just got its state."""
        stored = self._stored.get(filed.id)
        if stored == filed:
            return
        self._stored[filed.id] = filed
        for finding in self._store(_RUNNING).findings:
            if finding.id == filed.id and (stored is None or stored.is_proof_pending):
                self._terminal.finding(finding, self._path)

    def _store(self, stopped: str | None) -> Report:
        report = replace(self._blank, coverage=Coverage(cut_short=stopped))
        if self._loop:
            seconds = time.monotonic() - self._start
            report = conclude(self._loop, self._blank, seconds, stopped, final=stopped != _RUNNING)
        marked = (replace(f, accepted=is_accepted(f, self._accepted)) for f in report.findings)
        report = replace(report, findings=tuple(marked))
        write_report(report, self._path)
        return report

    def _finish(self, report: Report) -> None:
        from isolation_suite.report.render import write_all  # Not needed before the first finding.

        write_all(report, self._path.parent)
        if self._options.verbose:
            self._terminal.print_costs(report.coverage)
        if self._verdict:
            self._terminal.close()
            for finding in report.findings:
                self._terminal.finding(finding, self._path)
            self._terminal.line(self._verdict(report))
        else:
            self._terminal.summary(report, self._path)
