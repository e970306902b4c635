"""A pytest plugin for the baselines: records who passed, and imposes an order if given one."""

from __future__ import annotations

import json
import os
from pathlib import Path

import pytest

_FOLDER = Path(os.environ["OUTCOME_FOLDER"])
# Opened now, as some suites leave `open` patched.
_OUTCOMES = (_FOLDER / "outcomes.json").open("w")
_passed: dict[str, bool] = {}


def pytest_collection_finish(session: pytest.Session) -> None:
    order = json.loads((_FOLDER / "order.json").read_bytes())
    if order is not None:
        items = {item.nodeid: item for item in session.items}
        session.items[:] = [items[test] for test in order if test in items]


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _passed[report.nodeid] = _passed.get(report.nodeid, True) and not report.failed


def pytest_unconfigure() -> None:
    with _OUTCOMES:
        json.dump(_passed, _OUTCOMES)
