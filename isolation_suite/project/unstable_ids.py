"""Finds the test functions whose ids hold a time or a random number, and so differ by session."""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape, file_of, function_of
from isolation_suite.runner.runner import Runner

_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+(?:[.:]\d+)+|\d{3,}")
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")


def find_unstable_functions(
    runner: Runner, tests: Sequence[str], start_time: float
) -> frozenset[str]:
    """`tests` are the ids of a collection that began at `start_time`, in seconds since 1970."""
    numbers_by_function = list_computed_numbers(runner.folder, tests)
    # A second collection may fall into the same second or minute, and would then show nothing.
    clock_texts = list_clock_texts(start_time, time.time())
    functions = set()
    for function, numbers in numbers_by_function.items():
        if any(text in number for number in numbers for text in clock_texts):
            functions.add(function)
    if numbers_by_function.keys() - functions:
        second_run = runner.run(RunShape(order=()), Method(items=True, fresh=True))
        counts = Counter([*tests, *(item.test for item in second_run.items)])
        for test, count in counts.items():
            if second_run.finished and count == 1 and "[" in test:
                functions.add(function_of(test))
    return frozenset(functions)


def list_computed_numbers(project: Path, tests: Iterable[str]) -> dict[str, set[str]]:
    """Return, by function, the numbers in the ids of its parameters that its file does not have."""
    literals_by_file: dict[str, set[str]] = {}
    numbers_by_function: dict[str, set[str]] = defaultdict(set)
    for test in tests:
        file, function = file_of(test), function_of(test)
        for number in _NUMBER.findall(_ESCAPE.sub(" ", test.removeprefix(function))):
            if file not in literals_by_file:
                literals_by_file[file] = _read_literals(project / file)
            if number not in literals_by_file[file]:
                numbers_by_function[function].add(number)
    return numbers_by_function


def list_clock_texts(start_time: float, end_time: float) -> set[str]:
    """Return the ways in which an id can show a time of this interval, to the minute or second."""
    texts = set()
    for seconds in range(int(start_time), int(end_time) + 1):
        texts.add(str(seconds))
        texts.add(time.strftime(":%M:%S", time.gmtime(seconds)))  # The project may set its zone.
        for moment in (time.localtime(seconds), time.gmtime(seconds)):
            texts.add(time.strftime("%H:%M", moment))
            texts.add(time.strftime("%Y%m%d%H%M", moment))
    return texts


def _read_literals(path: Path) -> set[str]:
    return set(_NUMBER.findall(path.read_text("ascii", "replace"))) if path.is_file() else set()
