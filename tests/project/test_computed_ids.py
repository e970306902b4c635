"""Which test ids call for a second collection, to see whether they differ in each session."""

import time
from types import SimpleNamespace

import pytest

from isolation_suite.project.unstable_ids import find_unstable_functions, list_computed_numbers


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("[404-1.5]", False),
        ("[\\u2603]", False),
        ("[40]", False),
        ("[405]", True),
        ("[4040]", True),
        ("[19:54:55]", True),
        ("[0.8444218515250481]", True),
        ("[9f86d081-884c]", True),
    ],
)
def test_only_a_number_that_the_file_does_not_spell_out_may_vary(tmp_path, parameters, expected):
    (tmp_path / "test_123.py").write_text("CASES = [(404, 1.5), '\u2603']", encoding="utf-8")
    numbers = list_computed_numbers(tmp_path, [f"test_123.py::test_456{parameters}"])
    assert bool(numbers) is expected


@pytest.mark.parametrize("time_format", ["%H:%M:%S", "%Y-%m-%dT%H:%M", "%Y%m%d%H%M%S", "%s"])
def test_an_id_that_shows_the_clock_needs_no_second_collection(tmp_path, time_format):
    """Two collections can fall into one second, and later ones would not find the test."""
    now = time.time()
    test = f"test_a.py::test_now[{time.strftime(time_format, time.localtime(now))}]"
    runner = SimpleNamespace(folder=tmp_path)
    assert find_unstable_functions(runner, [test], now) == {"test_a.py::test_now"}
