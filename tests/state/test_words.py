import sys

import pytest

from isolation_suite.model.events import ANY_ATTRIBUTE, ANY_MODULE, ANY_WORD
from isolation_suite.probe.state.words import words_of


@pytest.mark.parametrize(
    ("function", "marks"),
    [
        (lambda a: getattr(a.b, "name", None), ""),
        (lambda a: hasattr(a, "name"), ""),
        (lambda a: getattr(a, "name", {}), ""),
        (lambda a: getattr(a, "name", a.other), ""),
        (lambda a, n: getattr(a, "xy"[n]), ANY_ATTRIBUTE),
        (lambda a: a.globals, ""),
        (lambda: getattr(sys.modules["__main__"], "__file__", None), ANY_MODULE),
        (lambda a, kind: getattr(a, "max_" + kind), ANY_ATTRIBUTE),
        (lambda a, kind: getattr(a, kind, "none"), ANY_ATTRIBUTE),
        (lambda a, kind: getattr(a, "one" if kind else kind), ANY_ATTRIBUTE),
        (lambda a, names: map(getattr, a, names), ANY_ATTRIBUTE),
        (lambda a: vars(a), ANY_ATTRIBUTE),
        (lambda a, b: getattr(sys.modules[a], b), ANY_MODULE + ANY_ATTRIBUTE + ANY_WORD),
        (lambda: globals(), ANY_WORD),
    ],
)
def test_code_that_may_read_what_it_does_not_name_is_marked(function, marks):
    found = set(words_of(function.__code__, own=True))
    assert found & {ANY_ATTRIBUTE, ANY_MODULE, ANY_WORD} == set(marks)
