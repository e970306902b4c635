import pytest

from isolation_suite.search.investigate.confirm import one_sided_fisher


@pytest.mark.parametrize(
    "more, fewer, runs, chance",
    [(0, 0, 0, 1), (4, 0, 4, 1 / 70), (3, 1, 4, 17 / 70), (0, 3, 10, 1)],
)
def test_fisher_agrees_with_the_tea_tasting_table(more, fewer, runs, chance):
    assert one_sided_fisher(more, fewer, runs) == pytest.approx(chance)
