"""A search with a history, on edited suites, against a fresh one and against running every pair."""

import random
from dataclasses import replace

from search.edits import edited, prints
from search.generated_suites import Writer, generate, victims
from search.searches import ENDLESS, assert_sound, check_each, search, seeds

from isolation_suite.cli.history_store import read_history, write_history
from isolation_suite.model.finding import Shard
from isolation_suite.search.history.history import join_shards
from isolation_suite.search.sources import names


def stored(history, folder):
    write_history(history, folder / "history.gz")
    return read_history(folder / "history.gz")


def suite_of(seed):
    project = generate(seed, clean=seed % 3 > 0, flaky=False, least_tests=6)
    if seed % 2:
        Writer(random.Random(seed), project).dormant()
    project.traces_cheaply = seed % 5 > 0
    return project


def check_edits(seed, folder):
    project = suite_of(seed)
    last = search(project, seed)
    for step in range(3):
        project = edited(project, f"{seed}/{step}")
        most_runs = random.Random(seed).choice([ENDLESS, ENDLESS, 12]) if step == 1 else ENDLESS
        last = search(project, seed, history=last.history, most_runs=most_runs)
        assert_sound(project, last)
        if last.stopped or victims(project):  # Then `assert_sound` has checked the verdict.
            continue
        fresh = search(project, seed)
        # The state machine draws other shapes each time, and can find more than pairs.
        findings = (*last.report.findings, *fresh.report.findings)
        if {finding.found_by for finding in findings} != {names.MACHINE}:
            assert last.passes == fresh.passes, "the verdicts differ"


def check_invisible_edits(seed, folder):
    """No file has changed, as when a new program on PATH makes tests take other branches."""
    project = suite_of(seed)
    project.checks_when_clean = True
    history, unchanged = search(project, seed).history, prints(project)
    project = edited(project, seed)
    assert_sound(project, search(project, seed, history=history, file_prints=unchanged))


def check_nothing_changed(seed, folder):
    project = suite_of(seed)
    first = search(project, seed)
    again = search(project, seed, history=stored(first.history, folder))
    assert (again.affected, again.passes) == (first.affected, first.passes)
    assert again.report.always_failing == first.report.always_failing
    assert again.report.leaks == first.report.leaks
    assert not again.ledger.units[names.LEAKS], "a value was pinned again"
    assert again.ledger.units[names.CLEAN] and again.ledger.units[names.FIRST_ORDERS]


def check_continued(seed, folder):
    project = generate(seed, clean=True, flaky=False, least_tests=6)
    project.tests = {test: replace(c, fails_if=[]) for test, c in project.tests.items()}
    whole = search(project, seed).report.coverage.runs
    last = None
    for _ in range(whole):
        last = search(project, seed, history=last and last.history, most_runs=60)
        if not last.stopped:
            break
    assert last.passes, "short searches never add up to a whole one"


def check_shards(seed, folder):
    project, history = suite_of(seed), None
    for _ in range(2):
        parts = [search(project, seed, shard=Shard(n, 3), history=history) for n in (1, 2, 3)]
        assert victims(project) <= {test for part in parts for test in part.affected}
        history = join_shards([part.history for part in parts])
        project = edited(project, seed)


@seeds(120, 4)
def test_after_any_edit_the_verdict_is_that_of_a_fresh_search(seeds, tmp_path):
    check_each(check_edits, seeds, tmp_path)


@seeds(100, 2)
def test_the_profile_shows_a_change_that_no_file_does(seeds, tmp_path):
    check_each(check_invisible_edits, seeds, tmp_path)


@seeds(40, 1)
def test_with_nothing_changed_no_value_is_pinned_again(seeds, tmp_path):
    check_each(check_nothing_changed, seeds, tmp_path)


@seeds(40, 1)
def test_searches_that_the_budget_cuts_add_up(seeds, tmp_path):
    check_each(check_continued, seeds, tmp_path)


@seeds(60, 2)
def test_shards_find_every_victim_between_them_and_their_histories_join(seeds, tmp_path):
    check_each(check_shards, seeds, tmp_path)


def test_each_first_order_is_run_by_one_shard():
    parts = [search(generate(1, clean=True), 1, shard=Shard(n, 4)) for n in range(1, 5)]
    assert [bool(p.ledger.units[names.FIRST_ORDERS]) for p in parts] == [True, True, False, False]
