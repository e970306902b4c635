"""Reads the order of a past run from a `pytest -v` log, JUnit XML or a list of ids."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from isolation_suite.errors import UsageError
from isolation_suite.project.suite import Suite

_XML = re.compile(r"\s*<(\?xml|!--|testsuite)")
_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_WORKER = re.compile(r"\[(gw\d+)\]")
_RUN_START = re.compile(r"= test session starts =")
_AFTER_THE_RUN = re.compile(
    r"=== (X?FAILURES|ERRORS|X?PASSES|warnings summary|short test summary|slowest)"
)
_FAILED = re.compile(r"\b(FAILED|ERROR) ")
_DOTS = re.compile(r"(?<!\S)[.FEsxXR]+ +\[ *\d+%\]")
_WORD_START = re.compile(r"""(?:^|(?<=[\s"'\]|+]))(?:\./)?""")
_WORD_END = re.compile(r"""(?=[\s"'@,]|$)""")
_LONGEST_LINE = 2000


def read_order(path: Path, suite: Suite) -> list[list[str]]:
    """The tests of each worker; a serial run has one. Ids that the suite lacks are passed over."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    text = data.decode(json.detect_encoding(data), errors="replace")
    order = _from_junit(text, suite, path) if _XML.match(text) else _from_log(text, suite, path)
    if not order:
        raise UsageError(
            f"{path} names none of this project's tests. Give a `pytest -v` log, the file of "
            "`pytest --junitxml=FILE`, or node ids relative to the project, one a line"
        )
    return order


def _from_junit(text: str, suite: Suite, path: Path) -> list[list[str]]:
    try:
        cases = ElementTree.fromstring(text.lstrip()).iterfind(".//{*}testcase")
    except ElementTree.ParseError as error:
        raise UsageError(
            f"{path} is truncated or damaged XML ({error}). Give the whole file that "
            "`pytest --junitxml=FILE` wrote, or a `pytest -v` log"
        ) from None
    by_name: dict[str, list[tuple[str, str]]] = {}
    for test in suite.tests:
        address, bracket, parameters = test.partition("[")
        file, *names = address.split("::")
        *owners, name = file.removesuffix(".py").replace("/", "."), *names
        by_name.setdefault(name + bracket + parameters, []).append((".".join(["", *owners]), test))
    # Another rootdir or --junit-prefix changes the start of every class name in the same way.
    by_prefix: dict[tuple[str, str], dict[str, None]] = {("", ""): {}}
    for case in cases:
        theirs, name = f".{case.get('classname', '')}", case.get("name", "")
        for ours, test in by_name.get(name) or by_name.get(name.rpartition("@")[0], []):
            if theirs.endswith(ours) or ours.endswith(theirs):
                by_prefix.setdefault((theirs[: -len(ours)], ours[: -len(theirs)]), {})[test] = None
    tests = max(by_prefix.values(), key=len)
    return [list(tests)] if tests else []


def _from_log(text: str, suite: Suite, path: Path) -> list[list[str]]:
    """Of several runs in one log, the first that failed, or else the last."""
    lines = [_ESCAPE.sub("", line[:_LONGEST_LINE]).strip() for line in text.splitlines()]
    order: list[list[str]] = []
    for run in _runs(lines):
        if found := _workers(run, suite):
            order = found
            if any(_FAILED.search(line) and _test_in(line, suite) for line in run):
                break
    if not order and any(_DOTS.search(line) or _is_summary(line, suite) for line in lines):
        raise UsageError(
            f"{path} holds no order: without -v, pytest does not name each test as it runs, and "
            "a summary of failures is no order. Run pytest with -v (and no -q) or with "
            "--junitxml=FILE, and give that log or file"
        )
    return order


def _runs(lines: list[str]) -> Iterator[list[str]]:
    starts = [index for index, line in enumerate(lines) if _RUN_START.search(line)] or [0]
    return (lines[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True))


def _workers(run: list[str], suite: Suite) -> list[list[str]]:
    workers: dict[str, dict[str, None]] = {}
    for line in run:
        if _AFTER_THE_RUN.search(line):
            break
        if test := _test_in(line, suite):
            worker = _WORKER.search(line.partition("::")[0])
            if not _is_summary(line, suite):
                workers.setdefault(worker[1] if worker else "", {})[test] = None
        elif _DOTS.search(line):
            return []
    if len(workers) > 1:
        workers.pop("", None)  # xdist also announces each test before it knows the outcome.
    return [list(tests) for tests in workers.values()]


def _is_summary(line: str, suite: Suite) -> bool:
    head = line.partition("::")[0]
    return bool(_FAILED.search(head) and not _WORKER.search(head) and _test_in(line, suite))


def _test_in(line: str, suite: Suite) -> str | None:
    head, separator, tail = line.partition("::")
    head = head.replace("\\", "/")
    files = (head[start.end() :] for start in _WORD_START.finditer(head))
    file = next((file for file in files if file in suite.by_file), None) if separator else None
    ends = [end.start() for end in _WORD_END.finditer(tail)] if file else []
    tests = (f"{file}::{tail[:end]}" for end in reversed(ends))
    return next((test for test in tests if test in suite.items), None)
