import pytest

from isolation_suite.model.events import Outcome, Result
from isolation_suite.runner.hangs import HangHistory
from isolation_suite.runner.lab import timeout_after

CROWDED = 140
"""20 s of work, on a core that seven runs share."""


@pytest.mark.parametrize(
    ("start_up", "seconds", "asleep", "timeout"),
    [(0.5, 0.1, 0, 10), (20, 0.1, 0, CROWDED), (0.5, 20, 0, CROWDED), (0.5, 20, 20, 30)],
    ids=["quick", "slow start", "busy test", "sleeping test"],
)
def test_a_crowded_core_is_not_taken_for_a_hang(start_up, seconds, asleep, timeout):
    result = Result("test_a.py::test_a", Outcome.PASSED, 0, seconds, asleep=asleep)
    assert timeout_after([result], start_up, so_far=30) == timeout


def test_only_a_test_that_has_both_hung_and_ended_gets_a_short_timeout():
    history = HangHistory()
    history.add_results(
        [
            Result("sometimes", Outcome.HUNG, 0, 30),
            Result("sometimes", Outcome.PASSED, 0, 0.5),
            Result("sometimes", Outcome.PASSED, 0, 0.1),
            Result("always", Outcome.HUNG, 0, 30),
            Result("never", Outcome.PASSED, 0, 0.1),
        ]
    )
    assert dict(history.list_timeouts(30, shorten=True)) == {"sometimes": 6, "always": 27}
    assert dict(history.list_timeouts(30, shorten=False)) == {"sometimes": 27, "always": 27}
