"""State that an adapter fails to read makes the search incomplete."""

import pytest
from state_runs import watched

CONFTEST = """
    from isolation_suite.probe.state.kinds.threads import Threads

    def fail(*arguments):
        raise KeyError("a secret")

    def break_adapter():
        Threads.{method} = fail

    {call}
"""
SUITE = """
    import threading, conftest

    def test_starts_a_thread():
        conftest.break_adapter()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


@pytest.mark.parametrize(
    ("method", "call"),
    [("read", "break_adapter()"), ("read", ""), ("name", "")],
    ids=["first read", "later read", "naming"],
)
def test_an_adapters_error_is_reported(tmp_path, method, call):
    files = {"conftest.py": CONFTEST.format(method=method, call=call), "test_a.py": SUITE}
    run = watched(tmp_path, files)
    assert run.failed == []
    assert run.incomplete == "tracking the state of the process failed with KeyError"
