import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from isolation_suite.search.investigate.reduce import reduce

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def reduced(steps, shows):
    async def ask(some):
        return shows(some)

    return asyncio.run(reduce(steps, ask))


@SEEDED
@given(st.data(), st.integers(1, 300))
def test_returns_exactly_the_steps_that_are_needed(data, size):
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=4))
    assert reduced(range(size), needed.issubset) == sorted(needed)


def test_a_leak_that_was_cleaned_up_is_not_blamed():
    def shows(steps):
        events = [step for step in steps if step.startswith(("leak", "clean"))]
        return "helper" in steps and events and events[-1].startswith("leak")

    steps = ["leak early", "a", "clean", "helper", "b", "c", "d", "e", "leak late", "f"]
    assert reduced(steps, shows) == ["helper", "leak late"]


def test_one_culprit_costs_a_logarithm():
    asked = []

    def shows(steps):
        asked.append(steps)
        return 1234 in steps

    assert reduced(range(4096), shows) == [1234]
    assert len(asked) <= 2 * 12
