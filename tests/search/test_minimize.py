"""The bisection over pins."""

from hypothesis import given, settings
from hypothesis import strategies as st

from isolation_suite.model.pins import Pin, PinnedJob, Round
from isolation_suite.probe.pinning.rounds import RoundRunner, minimize


@settings(derandomize=True, database=None)
@given(st.sets(st.integers(0, 99), min_size=1, max_size=4))
def test_it_returns_exactly_the_needed_elements_in_order(needed):
    assert minimize(range(100), needed.issubset) == tuple(sorted(needed))


def test_it_gives_up_if_the_answers_disagree():
    assert minimize(range(100), lambda elements: False) is None


class ProcessThatNeedsTwoPins:
    def __init__(self):
        self.names = set()

    def record(self, pin, scope, next_test):
        return 0

    def assign(self, pins, scope):
        self.names = {name for pin in pins for name in set(pin.names) - pin.excluded_names}

    def execute(self, test, scope, next_test):
        return int(self.names >= {"a", "b"})

    def take_unrestored_names(self):
        return ()


def test_two_suspected_pins_that_matter_only_together_are_one_cause():
    pins = (
        Pin("first", ("a",), is_suspected=True),
        Pin("second", ("b",), is_suspected=True),
        Pin("third", ("c",)),
    )
    results = []
    job = PinnedJob((Round(pins, ("victim",)),))
    RoundRunner(job, ProcessThatNeedsTwoPins(), results.append).run_rounds()
    assert [result.causes for result in results] == [(((0, 1), ("a", "b")),)]
