"""An invariant of your own, checked by the fuzzer's state machine from a pytest test."""

from pathlib import Path

from hypothesis import settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from isolation_suite.stateful import SETTINGS, open_machine

SERVICE = Path(__file__).parent / "service"


def test_no_run_shape_skips_a_test():
    with open_machine(SERVICE, pytest_args=["tests/mcp", "tests/graph"], most_workers=0) as machine:

        class NothingIsSkipped(machine):
            @invariant()
            def nothing_is_skipped(self):
                if self.last and not self.last.shape.fault:
                    outcomes = {result.outcome for result in self.last.results.values()}
                    assert "skipped" not in outcomes, self.last.shape

        run_state_machine_as_test(NothingIsSkipped, settings=settings(SETTINGS, derandomize=True))
