"""Turns breaches into failures of the test, the import or the run that caused them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any

import pytest

from isolation_suite.plugin import relay
from isolation_suite.plugin.control import Breach, control
from isolation_suite.plugin.kernel.guard import KernelGuard
from isolation_suite.plugin.run import NOBODY, Owner, Run
from isolation_suite.plugin.tables import Tables
from isolation_suite.plugin.turns import Turns

if TYPE_CHECKING:
    from isolation_suite.plugin.guards.witness import CommandWitness, RunWitness
    from isolation_suite.plugin.scope import ScopeCheck

_TITLE = "isolation-suite"
_MOST_LINES = 20
_SUDO = (
    "The kernel guard keeps programs such as sudo from gaining privileges. Pass --no-kernel-guard, "
    "or set kernel_guard = false in [tool.isolation]."
)


class _TestReports:
    def __init__(self, amend: Callable[[pytest.TestReport], None]) -> None:
        self._amend = amend

    # Outermost, so that neither xfail nor skip can hide a breach.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._amend(report)
        return report


class Reporter:
    def __init__(
        self,
        plugins: pytest.PytestPluginManager,
        run: Run,
        tables: Tables,
        kernel: KernelGuard,
        *,
        owns_root: bool,
    ) -> None:
        self.failed = False
        self._plugins, self._run, self._tables, self._kernel = plugins, run, tables, kernel
        self._owns_root = owns_root
        self._scopes: dict[str, ScopeCheck] = {}
        """By the folder of its table."""
        self._commands: CommandWitness | None = None
        self._witness: RunWitness | None = None
        self._problems: list[str] = []
        """What fails the run, though no test fails for it."""
        self._charged: list[str] = []
        """What has failed a test, which a plugin may yet run again and forgive."""
        self._tied: list[str] = []
        self._untied: list[str] = []
        self._turns = Turns(run)
        self._turns.before_fixture_turn = lambda teardown: self._collect(check_scope=teardown)
        plugins.register(self._turns, f"{_TITLE}-turns")
        run.wake = self.wake

    def tables_changed(self) -> None:
        run = self._run
        if run.tables or run.guarded or control.sandboxed:
            run.wake()
        for table in self._tables.found if control.bind else ():
            declared = [path for path in table.paths if path.variable not in control.unbound]
            if declared and str(table.root) not in self._scopes:
                from isolation_suite.plugin.scope import ScopeCheck

                self._scopes[str(table.root)] = ScopeCheck(run, declared)
        if self._kernel.obstacle:
            from isolation_suite.plugin.guards import witness

            self.close()
            self._commands = witness.CommandWitness(run.guarded)
            self._witness = witness.RunWitness(run.guarded) if self._owns_root else None

    def close(self) -> None:
        if self._commands:
            self._commands.close()

    def pytest_report_header(self) -> str | None:
        reason = self._kernel.obstacle
        return (
            f"{_TITLE}: no kernel guard, as {reason}: "
            "writes by shells and C code are witnessed, not refused"
            if reason
            else None
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not isinstance(collector, pytest.File):
            return (yield)
        self._blame_nobody()
        self._turns.begin(Owner.of(control.name_of(collector)))
        report = yield
        self._collect()
        self._fail(report, self._take())
        self._turns.begin(NOBODY)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._blame_nobody()
        files = {item.path for item in session.items} if self._scopes else ()
        used = {str(table.root) for file in files if (table := self._tables.above(file.parent))}
        scopes = [scope for folder, scope in self._scopes.items() if folder in used]
        sound = [] if session.testsfailed else scopes
        mistakes = [mistake for scope in sound for mistake in scope.mistakes_so_far()]
        if mistakes and not hasattr(session.config, "workerinput"):
            raise pytest.UsageError(*mistakes)
        for scope in scopes:
            self._problems += [f"before any test: {m}" for m in self._tell(scope.breaches())]
        result = yield
        if control.enforce and not session.config.option.collectonly:
            self._problems += [mistake for scope in sound for mistake in scope.mistakes_at_end()]
        return result

    def wake(self) -> None:
        """Something could now be refused, so look at each test's reports from here on."""
        self._run.wake = lambda: None
        self._plugins.register(_TestReports(self._after_phase), f"{_TITLE}-test-reports")

    def _after_phase(self, report: pytest.TestReport) -> None:
        # What other processes did during a set-up can wait for the test's next report.
        if report.when != "setup":
            self._collect(check_scope=report.when == "teardown")
        if self._run.breaches:
            self._fail(report, self._take())
        elif report.outcome == "failed" and self._kernel.is_on and _needed_sudo(report):
            report.sections.append((_TITLE, _SUDO))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        problems, charged, tied = getattr(node, "workeroutput", {}).get(_TITLE, ([], [], []))
        self._problems += problems
        self._charged += charged
        self._tied += tied

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._blame_nobody()
        if not control.enforce:
            self._problems.clear()
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[_TITLE] = (self._problems, self._charged, self._tied)
        elif session.exitstatus in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            self._problems += [f"in a test that passed when run again: {m}" for m in self._charged]
            if self._problems:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self.failed = bool(session.exitstatus)
        if self._witness:
            changes = self._witness.changes()
            self._untied = [f"{p}: {changes[p]}" for p in sorted(changes.keys() - self._tied)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        unseen = relay.unseen(self._run.root) if self._kernel.is_on else []
        for title, lines, colour in (
            ("programs that the kernel guard may not look into, and let write", unseen, "yellow"),
            ("canonical files changed, tied to no test", self._untied, "yellow"),
            ("the run fails, though no test has failed for this", self._problems, "red"),
        ):
            if lines:
                terminalreporter.section(f"{_TITLE}: {title}", **{colour: True})
                terminalreporter.line(_listed(lines))

    def _blame_nobody(self) -> None:
        self._turns.begin(NOBODY)
        if self._commands:
            self._commands.forget()
        self._turns.item = None
        self._collect()
        self._problems += [f"outside any test: {message}" for message in self._take()]

    def _collect(self, *, check_scope: bool = False) -> None:
        """Add what was caught elsewhere to the run's breaches, while we know whose turn it was."""
        run = self._run
        found: list[tuple[Owner | None, Breach]] = relay.take(run.folder)
        if self._commands and (changed := self._commands.breaches()):
            self._tied += [breach.target for breach in changed]
            found += [(None, breach) for breach in changed]
        if check_scope and (scope := self._scopes.get(run.project)):
            found += [(None, breach) for breach in scope.breaches()]
        for known, breach in found:
            owner = known or run.owner or NOBODY
            run.breaches.append((owner, breach))
            if control.on_breach:
                control.on_breach(breach, owner)

    def _take(self) -> list[str]:
        """The messages for whoever has the turn. What others asked for fails the run instead."""
        run, messages = self._run, []
        fixtures = getattr(self._turns.item, "fixturenames", ())
        while run.breaches:
            owner, breach = run.breaches.pop(0)
            turn, message = (run.owner or NOBODY).test, breach.signed(owner)
            if owner.teardown:
                self._problems.append(message)
            elif owner.test == turn or owner.fixture in fixtures:
                messages.append(message)
            else:
                starter = "it" if owner.test else "a conftest or plugin"
                during = f"during {turn}" if turn else "between tests"
                self._problems.append(
                    f"{message}\n  This was {during}, in a thread or child that {starter} started."
                )
        return messages

    def _tell(self, breaches: Iterable[Breach]) -> list[str]:
        messages = []
        for breach in breaches:
            if control.on_breach:
                control.on_breach(breach, NOBODY)
            messages.append(breach.message)
        return messages

    def _fail(self, report: pytest.TestReport | pytest.CollectReport, messages: list[str]) -> None:
        if not messages or not control.enforce:
            return
        self._charged += messages
        if report.failed:
            unseen = [message for message in messages if message not in report.longreprtext]
            if unseen and hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection(_TITLE, _listed(unseen))  # type: ignore[union-attr]
            elif unseen:
                report.longrepr = f"{report.longreprtext}\n{_listed(unseen)}"
        else:
            report.outcome, report.longrepr = "failed", f"IsolationError: {_listed(messages)}"
            vars(report).pop("wasxfail", None)


def _needed_sudo(report: pytest.TestReport) -> bool:
    return "no new privileges" in report.longreprtext + report.capstderr


def _listed(lines: list[str]) -> str:
    lines = list(dict.fromkeys(lines))
    more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + more)
