from hypothesis import find, given, settings
from hypothesis import strategies as st
from isolation_suite.strategies import (
    Level,
    Ordering,
    orderings,
    rotations,
    run_shapes,
    selections,
    splits,
)

from isolation_suite.model.shape import Fault, RunShape, file_of, lies_in

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=50)
FOLDERS = ["a", "a/inner", "ab"]
FILES = [f"{folder}/test_{n}.py" for folder in FOLDERS for n in range(2)]
TESTS = [f"{file}::test_{n}" for file in FILES for n in range(3)]


@SEEDED
@given(orderings(), st.sets(st.sampled_from(TESTS)))
def test_a_subset_keeps_its_order(ordering, subset):
    whole = ordering.apply(TESTS)
    assert sorted(whole) == sorted(TESTS)
    assert ordering.apply([t for t in TESTS if t in subset]) == tuple(
        t for t in whole if t in subset
    )


def test_some_rotation_defeats_a_lone_cleaner():
    culprit, cleaner, victim = TESTS[2], TESTS[7], TESTS[12]

    def exposes(rotation):
        order = rotation.apply(TESTS)
        assert sorted(order) == sorted(TESTS)
        start, end = order.index(culprit), order.index(victim)
        return start < end and cleaner not in order[start:end]

    assert find(rotations(), exposes, settings=SEEDED).apply(TESTS)[0] != TESTS[0]


def test_files_move_as_blocks():
    assert Ordering(Level.FILES, 0).apply(TESTS)[:4] == (*TESTS[-3:], TESTS[-6])


@SEEDED
@given(selections(FOLDERS, FILES))
def test_selected_paths_do_not_overlap(paths):
    assert paths
    assert all(sum(lies_in(test, path) for path in paths) <= 1 for test in TESTS)


@SEEDED
@given(splits(4))
def test_a_split_runs_each_test_once_and_keeps_units_together(split):
    workers = split.apply(TESTS, file_of)
    assert len(workers) == split.workers
    assert sorted(test for tests in workers for test in tests) == sorted(TESTS) * bool(workers)
    assert all(sum(f in map(file_of, tests) for tests in workers) <= 1 for f in FILES)


def test_shapes_shrink_to_the_plain_run():
    shapes = run_shapes(TESTS, most_workers=4, possible_faults=[Fault("bare")])
    assert find(shapes, lambda shape: True, settings=SEEDED) == RunShape(order=tuple(TESTS))
    assert len(find(shapes, lambda shape: len(shape.workers) > 1, settings=SEEDED).workers) == 2
