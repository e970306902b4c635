"""The whole search, on generated suites, against the result of running every pair."""

import random

import pytest
from search import fake_lab
from search.fake_lab import Case, FakeProject, Place
from search.generated_suites import generate
from search.searches import ENDLESS, assert_sound, check_each, search, seeds

from isolation_suite.model.events import Outcome
from isolation_suite.search.sources import names


def is_steady(project, shape):
    return not any(project.tests[test].flakiness for test in project.suite.tests_of(shape))


def check_whole_search(seed, folder):
    project = generate(seed)
    assert_sound(project, search(project, seed))


def check_without_the_machine(seed, folder):
    """Random orders must not be what finds a victim of tracked state."""
    project = generate(seed)
    assert_sound(project, search(project, seed, rounds=0))


def check_clean_suite(seed, folder):
    project = generate(seed, clean=True)
    searched = search(project, seed)
    assert_sound(project, searched)
    ever_pass = any(not case.fails_if and not case.flakiness for case in project.tests.values())
    assert searched.passes or not ever_pass, "a clean suite did not pass"


def check_stopped_and_resumed(seed, folder):
    project, draw = generate(seed), random.Random(seed)
    for file in project.suite.files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    first = search(project, seed, most_runs=int(150 ** draw.random()) - 1)
    assert_sound(project, first)
    most_runs = draw.choice([ENDLESS, int(100 ** draw.random()) - 1])
    second = search(
        project, seed, timing=1, most_runs=most_runs, earlier=first.report, folder=folder
    )
    assert_sound(project, second)
    kept = {finding.id for finding in second.report.findings}
    for finding in first.report.findings:
        assert finding.id in kept or {*finding.affected} <= second.affected, "a finding was lost"
    named = second.mentioned if second.stopped else second.affected
    assert first.affected <= named, "a victim was lost"
    assert not second.report.fixed + second.report.gone, "a finding was called fixed"
    steady = {u.name for u in first.report.unresolved if is_steady(project, u.shape)}
    assert steady & first.failed <= second.mentioned, "an unresolved failure was lost"


def check_timing(seed, folder, least_tests=3):
    project = generate(seed, clean=seed % 4 == 0, flaky=False, least_tests=least_tests)
    one, other = (search(project, seed, timing=timing) for timing in (0, 1))
    for name in (*names.PLANNING, names.MACHINE):
        plans = [(s.ledger.planned[name], s.ledger.units[name]) for s in (one, other)]
        assert plans[0] == plans[1], f"timing changed the plan of {name}"
    # A round ends with a violation only if the machine is the first to find it.
    assert one.report.findings or one.drawn == other.drawn, "timing changed the shapes"
    return project, one


def check_machine(seed, folder):
    project, searched = check_timing(seed, folder, least_tests=8)
    assert_sound(project, searched)
    assert seed % 4 or searched.report.exit_status == 0, "a clean suite did not pass"
    assert searched.report.coverage.generated_shapes >= 12, "too few shapes"


@seeds(1600, 4)
def test_the_pinned_rounds_find_every_victim(seeds, tmp_path):
    check_each(check_without_the_machine, seeds, tmp_path)


@seeds(200, 4)
def test_every_victim_is_found_and_no_innocent_test_is_blamed(seeds, tmp_path):
    check_each(check_whole_search, seeds, tmp_path)


@seeds(180, 3)
def test_a_clean_suite_passes(seeds, tmp_path):
    check_each(check_clean_suite, seeds, tmp_path)


@seeds(200, 4)
def test_a_stopped_search_loses_nothing_and_the_next_goes_on(seeds, tmp_path):
    check_each(check_stopped_and_resumed, seeds, tmp_path)


@seeds(50, 2)
def test_timing_does_not_change_the_plan(seeds, tmp_path):
    check_each(check_timing, seeds, tmp_path)


@seeds(24, 3)
def test_the_machine_draws_by_the_seed_and_gets_its_share(seeds, tmp_path):
    check_each(check_machine, seeds, tmp_path)


@pytest.mark.parametrize("seed", [2162, 2546, 4961])
def test_seeds_that_once_hid_a_victim(seed):
    check_without_the_machine(seed, None)


def test_a_value_is_checked_though_its_first_writer_fails_whenever_it_is_recorded(monkeypatch):
    names = [f"test_a.py::test_{name}" for name in ("flaky", "steady", "cleaner", "victim", "last")]
    project = FakeProject({name: Case(name, words={"K"}) for name in names})
    project.places["app.K"] = Place("app.K", "app", ("K",), "K")
    for name, value in zip(names, (1, 1, 0, None, 0), strict=True):
        project.tests[name].sets = {} if value is None else {"app.K": value}
    project.tests[names[3]].fails_if.append([("app.K", 1, True)])

    def record_failure(process, pin, scope, next_test):
        process._records[pin.writer, pin.fixture, scope] = {}
        return Outcome.FAILED.rank

    monkeypatch.setattr(fake_lab._PinnedProcess, "record", record_failure)
    assert search(project, seed=1, rounds=0).affected == {names[3]}
