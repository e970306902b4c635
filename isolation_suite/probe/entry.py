"""Starts pytest with the probe, as `python -m pytest` would."""

from __future__ import annotations

import atexit
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from isolation_suite.model.exchange import EXCHANGE, SPARE_PIPE
from isolation_suite.probe import plugin
from isolation_suite.probe.journal import read_request
from isolation_suite.probe.leaving import exit_check, join_threads, leave_soon, wait_for_timers

if pytest.version_tuple < (8,):
    sys.exit(f"pytest {pytest.__version__} is too old: upgrade it to pytest 8 or later")


def run_pytest() -> None:
    request = read_request()
    for target, source in request.shape.fault.files if request.shape.fault else ():
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        shutil.copyfile(source, target)
    for file, contents in request.method.edits:
        Path(file).unlink(missing_ok=True)  # It may be read-only, or a link to something real.
        Path(file).write_bytes(contents)
    sys.argv[1:] = ["-p", plugin.__name__, *request.args]
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        wait_for_timers()
        leave_soon(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
        raise


def main() -> int:
    """The entry of a forked job, which leaves without the interpreter's own shutdown."""
    try:
        run_pytest()
    except SystemExit:
        if exit_check.timeout:
            join_threads()
        atexit._run_exitfuncs()
        raise
    return 0


if __name__ == "__main__":
    if SPARE_PIPE in sys.argv:
        pipe = os.path.join(os.environ[EXCHANGE], SPARE_PIPE)
        os.mkfifo(pipe)
        os.close(os.open(pipe, os.O_RDONLY))
    run_pytest()
