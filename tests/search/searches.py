"""Whole searches in the fake lab, and what must hold of each."""

import asyncio
import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest
from search.edits import prints
from search.fake_lab import ROOT, FakeLab
from search.generated_suites import victims

from isolation_suite.errors import Stopped
from isolation_suite.invariants import INVARIANTS
from isolation_suite.model.finding import Project, Report
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape
from isolation_suite.project.canon import Canon
from isolation_suite.project.options import Options
from isolation_suite.search.bench import Bench
from isolation_suite.search.conclusion import conclude
from isolation_suite.search.fuzz import fuzz
from isolation_suite.search.history.history import History, build_history, can_build_history
from isolation_suite.search.history.recall import recall
from isolation_suite.search.knowledge import Knowledge
from isolation_suite.search.lab import Runs
from isolation_suite.search.ledger import Ledger
from isolation_suite.search.loop import Loop
from isolation_suite.search.news import Seen
from isolation_suite.search.sources import names

ENDLESS = 20_000
"""Runs. No search of a generated suite that ends at all comes near this."""
CANON = Canon(Path("/project"), ())


@dataclass
class Searched:
    report: Report
    stopped: bool
    failed: set[str]
    """The tests that failed in a run which the invariants judged."""
    drawn: set[RunShape]
    ledger: Ledger
    history: History
    lab: FakeLab
    news: list

    @property
    def affected(self):
        return {test for finding in self.report.findings for test in finding.affected}

    @property
    def mentioned(self):
        lists = self.report.flaky, self.report.always_failing, self.report.unchecked
        return self.affected | {aside.name for each in lists for aside in each}

    @property
    def passes(self):
        return self.report.exit_status == 0


def search(
    project,
    seed,
    *,
    timing=0,
    most_runs=ENDLESS,
    earlier=None,
    history=None,
    file_prints=None,
    folder=ROOT,
    **options,
):
    options = Options(Project(str(folder), "python"), seed=seed, jobs=2, **options)
    lab, suite = FakeLab(project, f"{seed}/{timing}", most_runs), project.suite
    known = Knowledge(CANON, suite.items)
    bench = Bench(options, suite, Runs(lab), known, Ledger(), most_workers=2)
    failed, drawn, all_news = set(), set(), [None]

    def on_news(news, source):
        if isinstance(news, Seen):
            failed.update(test for run in news.runs for test in run.results if run.failed(test))
            if source == names.MACHINE:
                drawn.add(news.runs[0].shape)
        all_news.append(news)

    loop, stopped = Loop(bench, INVARIANTS, on_news=on_news), None
    blank = Report(options.project, seed, "fake")
    if earlier:
        carried = tuple(replace(finding, carried=True) for finding in earlier.findings)
        blank = replace(blank, findings=carried, unresolved=earlier.unresolved)
    now, history = file_prints or prints(project), copy.deepcopy(history)
    recalling = history and partial(recall, INVARIANTS, history, now)
    try:
        asyncio.run(asyncio.wait_for(fuzz(loop, blank.findings, blank.unresolved, recalling), 60))
    except Stopped as stop:
        stopped = str(stop)
    assert not stopped or most_runs < ENDLESS, "the search does not end"
    report = conclude(loop, blank, 1, stopped)
    if can_build_history(loop):
        history = build_history(loop, "", now)
    return Searched(report, bool(stopped), failed, drawn, bench.ledger, history, lab, all_news)


def assert_sound(project, searched):
    """What holds of every search, wherever it was stopped."""
    if expected := victims(project):
        assert not searched.passes, "a suite with a bug passed"
    if not searched.stopped:
        assert expected <= searched.affected, "a victim was missed"
    assert searched.failed <= searched.mentioned, "a failure has no verdict"
    for finding in searched.report.findings:
        assert_just(project, finding)
    for aside in searched.report.flaky:
        assert project.tests[aside.name].flakiness, "a steady test was called flaky"


def assert_just(project, finding):
    assert finding.kind in (Kind.VICTIM, Kind.BRITTLE, Kind.COLLECTION)
    culprits, brittle = finding.culprits, finding.kind == Kind.BRITTLE

    def turns(steps, test, how=any):
        """A flaky culprit may leave less when it fails."""
        days = project, project.unlucky(*steps)
        ways = [day.outcome(*steps, test).failed is not brittle for day in days]
        return test not in steps and how(ways)

    for test in finding.affected:
        assert not turns((), test), "it does the same alone"
        assert turns(culprits, test), "the culprits do not turn it"
        for index in range(len(culprits)):
            fewer = (*culprits[:index], *culprits[index + 1 :])
            assert not turns(fewer, test, all), "a culprit is not needed"
    for other in finding.also_leaking:
        steps = (*culprits[:-1], other)
        assert any(turns(steps, test) for test in finding.affected), "an innocent test is listed"


def seeds(count, parts):
    """All parts but the first are left to `tox -e slow`."""
    size = count // parts
    ranges = [
        pytest.param(range(start, start + size), marks=[pytest.mark.slow] * (start > 0))
        for start in range(0, count, size)
    ]
    return pytest.mark.parametrize("seeds", ranges, ids=lambda each: f"from {each.start}")


def check_each(check, seeds, folder):
    for seed in seeds:
        try:
            check(seed, folder)
        except AssertionError as error:
            error.add_note(f"{check.__name__}, seed {seed}")
            raise
