from types import SimpleNamespace

import pytest

from isolation_suite.probe.state.contrast import contrasts

LONG = "x" * 70


@pytest.mark.parametrize(
    "before, after, expected",
    [
        ([1], [2], [("", "[1]", "[2]")]),
        (
            {"a": LONG, "b": {"c": 1}},
            {"a": LONG, "b": {"c": 2}},
            [("['b']", "{'c': 1}", "{'c': 2}")],
        ),
        (SimpleNamespace(a=LONG), SimpleNamespace(a=LONG, b=1), [(".b", "(absent)", "1")]),
        ([LONG, 1, 2], [LONG, 2], [("", "[..., 1, ...]", "[...]")]),
        (LONG + "a", LONG + "b", [("", f"...{'x' * 25}a'", f"...{'x' * 25}b'")]),
    ],
)
def test_only_the_part_that_differs_is_shown(before, after, expected):
    assert contrasts(before, after) == expected


def test_a_set_shows_what_came_and_went():
    assert contrasts([1, 2], [3, 2], unordered=True) == [("", "{..., 1}", "{..., 3}")]


def test_a_secret_keeps_the_name_by_which_it_is_masked():
    before, after = ({"a": LONG, "passwords": {"a": LONG, "b": {"c": word}}} for word in "12")
    assert [way for way, _, _ in contrasts(before, after)] == ["['passwords']"]
    command = [LONG, "--password", "hunter2"]
    assert "hunter2" not in str(contrasts([LONG, "--password"], command))
