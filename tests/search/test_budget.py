import pytest
from search.generated_suites import generate
from search.searches import search

from isolation_suite.runner.budget import Budget


def test_only_the_default_budget_grows_to_fifteen_plain_runs():
    project = generate(1, clean=True)
    plain_run_seconds = 0.001 * len(project.tests)
    extended = search(project, 1, has_default_budget=True).lab.extended_budget
    assert extended == pytest.approx(15 * plain_run_seconds)
    assert search(project, 1).lab.extended_budget == 0


def test_an_extension_never_shortens_the_budget():
    budget = Budget(0)
    assert budget.is_spent()
    budget.extend_to(3600)
    budget.extend_to(0)
    assert not budget.is_spent()
