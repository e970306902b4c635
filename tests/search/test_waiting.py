"""What must not wait for what."""

import queue
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from isolation_suite.errors import Stopped
from isolation_suite.invariants import outcome
from isolation_suite.model.events import Outcome, Result
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Priority
from isolation_suite.model.shape import RunShape
from isolation_suite.runner.slots import Slots
from isolation_suite.search.cases import Cases
from isolation_suite.search.knowledge import Knowledge


def test_a_run_that_the_search_awaits_starts_though_random_shapes_fill_the_cores():
    slots, started = Slots(2, exclusive=False), threading.Event()

    def run():
        with suppress(Stopped), slots.one([], Priority.AWAITED, forked=True):
            started.set()

    with ExitStack() as running:
        for _ in range(2):
            running.enter_context(slots.one([], Priority.STEADY, forked=True))
        running.callback(slots.stop, "over")
        threading.Thread(target=run).start()
        assert started.wait(30)


@pytest.mark.parametrize(("seconds", "is_admitted"), [(0.1, True), (60, False)])
def test_only_a_short_run_of_the_wider_search_joins_busy_cores(seconds, is_admitted):
    slots, started = Slots(2, exclusive=False), threading.Event()
    slots.learn([Result("test_a.py::test", Outcome.PASSED, 0, seconds, 0, "")], 0)

    def run():
        with suppress(Stopped), slots.one(["test_a.py::test"], Priority.BACKGROUND, forked=True):
            started.set()

    with ExitStack() as running:
        for priority in (Priority.STEADY, Priority.AWAITED):
            running.enter_context(slots.one([], priority, forked=True))
        threading.Thread(target=run).start()
        assert started.wait(30 if is_admitted else 0.3) is is_admitted
    assert started.wait(30)


def test_the_longest_run_takes_one_core_and_the_shortest_the_other():
    slots, started, may_end = Slots(2, exclusive=False), queue.SimpleQueue(), threading.Event()
    seconds_by_test = {"medium": 10, "short": 0.1, "longest": 60, "long": 30}
    slots.learn([Result(t, Outcome.PASSED, 0, s) for t, s in seconds_by_test.items()], 0)

    def run(test):
        tests = [test] * (1 if test == "short" else 5000)
        with slots.one(tests, Priority.BACKGROUND, forked=True):
            started.put(test)
            may_end.wait(30)

    with ExitStack() as running:
        for _ in range(2):
            running.enter_context(slots.one([], Priority.AWAITED, forked=True))
        for test in seconds_by_test:
            threading.Thread(target=run, args=[test]).start()
        while sum(map(len, slots._queues.values())) < len(seconds_by_test):
            time.sleep(0.01)
    first_two = {started.get(timeout=30), started.get(timeout=30)}
    may_end.set()
    assert first_two == {"longest", "short"}


def test_a_dismissed_test_gets_its_next_case_while_the_others_are_still_followed():
    def failing(*tests):
        return Observation(RunShape(), {test: Result(test, Outcome.FAILED, 0, 0) for test in tests})

    cases, known = Cases([outcome.INVARIANT]), Knowledge(None, ["a", "b"])
    cases.add([failing("a", "b")], known, "first")
    (first,) = cases.ready()
    cases.add([failing("a")], known, "second")
    assert not list(cases.ready())
    cases.dismiss("a")
    (second,) = cases.ready()
    cases.close(first)
    assert cases.unsettled() == [second]
