"""The number of test executions of a search, which does not depend on the machine's load."""

import asyncio
import random

import pytest
from search.fake_lab import Case, FakeLab, FakeProject, Place
from search.searches import search

from isolation_suite.search.ledger import Ledger
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import Sampled
from isolation_suite.search.pinning.planner import Phase


def generate_large_suite(test_count, seed=0):
    """One test in ten leaks one of three values, to a location that one test in ten names."""
    draw = random.Random(seed)
    names = [f"tests/d{n // 100:02}/test_{n // 20:03}.py::test_{n}" for n in range(test_count)]
    project = FakeProject({name: Case(name) for name in names})
    cases = list(project.tests.values())
    for number in range(test_count // 30):
        key = f"K{number}"
        project.places[f"app.{key}"] = Place(f"app.{key}", "app", (key,), key)
        for value, writer in enumerate(draw.sample(cases, 3), 1):
            writer.sets[f"app.{key}"] = value
            writer.words.add(key)
        for reader in draw.sample(cases, test_count // 10):
            reader.words.add(key)
    return project


def generate_library_suite(victim_value):
    """Sixty tests leave different values in one location of a library, which all tests name."""
    names = [f"tests/test_{n // 20}.py::test_{n}" for n in range(100)]
    project = FakeProject({name: Case(name, words={"K"}) for name in names})
    project.places["lib.K"] = Place("lib.K", "lib", ("K",), "K", library=True)
    for value, name in enumerate(names[:60], 1):
        project.tests[name].sets["lib.K"] = value
    project.tests[names[-1]].fails_if.append([("lib.K", victim_value, True)])
    return project


@pytest.mark.parametrize("test_count", [200, 600, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_suite_with_no_finding_takes_twelve_executions_of_each_test(test_count):
    searched = search(generate_large_suite(test_count), seed=1)
    executions = dict(searched.report.coverage.source_executions)
    assert searched.passes
    assert executions[Phase.FIRST_VALUES] >= test_count
    assert sum(executions.values()) <= 12 * test_count


def test_values_that_sampling_leaves_out_are_counted():
    searched = search(generate_library_suite(victim_value=40), seed=1, rounds=0)
    (line,) = (line for line in searched.report.coverage.not_checked if "sampling" in line)
    assert line.startswith("leaked values that sampling left out (--keep-going runs them): ")
    assert 40 < int(line.rpartition(" ")[2]) <= 57
    assert not searched.affected


def test_the_counts_that_several_plans_leave_out_add_up():
    ledger = Ledger()
    for count in (50, 3):
        ledger.take(Sampled("values", count))
    assert ledger.sampled_out == {"values": 53}


def test_keep_going_pins_the_values_that_sampling_leaves_out():
    searched = search(generate_library_suite(victim_value=40), seed=1, rounds=0, keep_going=True)
    assert [finding.culprits for finding in searched.report.findings] == [
        ("tests/test_1.py::test_39",)
    ]
    assert not any("sampling" in line for line in searched.report.coverage.not_checked)


def test_every_value_of_a_project_variable_is_pinned():
    project = generate_library_suite(victim_value=40)
    project.places["lib.K"] = Place("lib.K", "lib", ("K",), "K")
    assert search(project, seed=1, rounds=0).affected == {"tests/test_4.py::test_99"}


def test_a_long_failing_run_is_not_bisected_blindly_once_the_profile_is_there(monkeypatch):
    run_at_once = FakeLab.run

    async def run_profile_late(lab, shape, method, priority):
        while method.reads and lab.runs < 9:
            await asyncio.sleep(0)
        return await run_at_once(lab, shape, method, priority)

    monkeypatch.setattr(FakeLab, "run", run_profile_late)
    names = [f"tests/test_{n // 20:02}.py::test_{n}" for n in range(1000)]
    project = FakeProject({name: Case(name) for name in names})
    victim, culprits = names[100], [names[400], names[900]]
    for key, culprit in zip("AB", culprits, strict=True):
        project.places[f"app.{key}"] = Place(f"app.{key}", "app", (key,), key)
        project.tests[culprit].sets[f"app.{key}"] = 1
        project.tests[victim].words.add(key)
    project.tests[victim].fails_if.append([("app.A", 1, True), ("app.B", 1, True)])
    for timing in range(3):
        report = search(project, seed=1, timing=timing, rounds=0).report
        assert [set(finding.culprits) for finding in report.findings] == [set(culprits)]
        assert dict(report.coverage.source_executions)[VERDICTS] <= 4 * len(names)
