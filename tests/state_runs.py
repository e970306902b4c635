"""Runs real pytest on a small project with the state watch in it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from textwrap import dedent

from isolation_suite.model.state import Harm, Leak

SPY = """
import dataclasses, json, os, pathlib
from isolation_suite.model.request import Method
from isolation_suite.model.state import Leak, PutBack
from isolation_suite.probe.state.watch import StateWatch

imports, tests, put_back, out = json.loads(os.environ["SPY"])
leaks, passed = [], {}
watch = StateWatch(pathlib.Path.cwd(), lambda node: node.nodeid, leaks.append)
put_back = put_back and PutBack(put_back[0], frozenset(put_back[1]), frozenset(put_back[2]))
watch.method = Method(watch_tests=tests, watch_imports=imports, put_back=put_back, traced=None)

def pytest_addoption(pluginmanager):
    pluginmanager.register(watch)

def pytest_runtest_logreport(report):
    passed[report.nodeid] = passed.get(report.nodeid, True) and not report.failed

def pytest_unconfigure(open=open, dumps=json.dumps):
    with open(out, "w") as file:
        found = [vars(leak) for leak in leaks if type(leak) is Leak]
        file.write(dumps([found, passed, watch.errors, watch.incomplete]))
"""


@dataclass(frozen=True)
class Watched:
    leaks: list[Leak]
    passed: dict[str, bool]
    incomplete: str | None
    output: str

    def of(self, owner, fixture=None):
        """By name, the leaks of the test or file whose id ends so."""
        return {x.name: x for x in self.leaks if x.owner.endswith(owner) and x.fixture == fixture}

    @property
    def failed(self):
        return [test for test, passed in self.passed.items() if not passed]


def watched(folder, files, *args, imports=False, tests=True, put_back=None):
    """`put_back` is the test to restore before and the leaks to undo. `folder` must be unused."""
    for name in ("project", "home", "temp", "plugins"):
        (folder / name).mkdir(parents=True)
    (folder / "plugins/spy.py").write_text(SPY)
    for name, text in {"pytest.ini": "", **files}.items():
        path = folder / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
    if put_back:
        test, undone = put_back
        put_back = [test, [leak.name for leak in undone], [leak.owner for leak in undone]]
    out = folder / "out.json"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "spy", "-q", "--tb=short", *args],
        cwd=folder / "project",
        env={
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "temp"),
            "LANG": "C.UTF-8",
            "TZ": "UTC0",
            "PYTHONPATH": os.pathsep.join([str(folder / "plugins"), os.getenv("PYTHONPATH", "")]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "ISOLATION_SUITE_SALT": "salt",
            "SPY": json.dumps([imports, tests, put_back, str(out)]),
        },
        capture_output=True,
        text=True,
        check=False,
    )
    output = done.stdout + done.stderr
    assert done.returncode in (0, 1), output
    leaks, passed, errors, incomplete = json.loads(out.read_text())
    assert errors == [], errors
    leaks = [Leak(**{**leak, "harm": Harm(leak["harm"])}) for leak in leaks]
    return Watched(leaks, passed, incomplete, output)
