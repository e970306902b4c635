"""Small real pytest projects, and the tool run on them as a user runs it."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from isolation_suite.model.exchange import EXCHANGE

OUTSIDE_OUR_RUN = {"ISOLATION_SUITE_RUN": ""}
TOOL = [sys.executable, "-m", "isolation_suite"]
not_when_fuzzed = pytest.mark.skipif(
    EXCHANGE in os.environ, reason="an overlay within an overlay has fewer places for its layers"
)
needs_kernel_guard = pytest.mark.skipif(
    sys.platform != "linux" or EXCHANGE in os.environ,
    reason="it needs Linux, and the one filter that our sandbox has taken",
)
copy_is_slow = pytest.mark.parametrize(
    "sandbox", ["overlay", pytest.param("copy", marks=pytest.mark.slow)], indirect=True
)


def shell_env(*also_dropped):
    """The variables, less those of the pytest run that we are in and those that start as given."""
    dropped = ("PYTEST_", "ISOLATION_SUITE_", *also_dropped)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | OUTSIDE_OUR_RUN


def processes_under(folder):
    """The live processes whose environment, as they were started, names a path in this folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(folder) + b"/" in (entry / "environ").read_bytes():
                found.append(int(entry.name))
    return found


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return
    raise AssertionError("".join(lines))


@dataclass
class Ran:
    status: int
    output: str
    report: dict | None

    @property
    def findings(self):
        return self.report["findings"]

    def listed(self, section):
        return {aside["name"]: aside["reason"] for aside in self.report[section]}

    def only(self, kind):
        """The one finding, which must be of this kind."""
        assert [finding["kind"] for finding in self.findings] == [kind], self.output
        return self.findings[0]


class Project:
    """A project in `root/project`, with a HOME and a report folder beside it."""

    def __init__(self, root, files, *, plugins=()):
        self.folder, self.home, self.reports = root / "project", root / "home", root / "reports"
        self.home.mkdir()
        self.env = shell_env("PYTHONHASHSEED")
        if EXCHANGE in os.environ:  # When these tests are fuzzed, only that folder can hold layers.
            self.env[EXCHANGE] = os.environ[EXCHANGE]
        # The project has only the plugins that it asks for, so by default it lacks ours.
        self.env |= {"HOME": str(self.home), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self.env["PYTEST_ADDOPTS"] = " ".join(f"-p {plugin}" for plugin in plugins)
        self.write({"pytest.ini": "[pytest]\npythonpath = .\n", **files})

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    def run(self, *command, env=None):
        done = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
        )
        path = self.reports / "report.json"
        return Ran(
            done.returncode, done.stdout, json.loads(path.read_bytes()) if path.exists() else None
        )

    def tool(self, *args, env=None):
        return self.run(*TOOL, *args, env=env)

    def fuzz(self, *args, env=None):
        return self.tool("fuzz", "--seed", 1, "--report-dir", self.reports, *args, env=env)

    @contextmanager
    def fuzzing_until(self, text, *args):
        """Yield a search's process once it has printed `text`, then interrupt it and wait."""
        command = [*TOOL, "fuzz", "--report-dir", self.reports, *map(str, args)]
        with subprocess.Popen(
            command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                read_until(process, text)
                yield process
            finally:
                process.send_signal(signal.SIGINT)
            process.stdout.read()

    def replay(self, *args, env=None):
        return self.tool("replay", self.reports / "report.json", *args, env=env)

    def pytest(self, *args, env=None):
        return self.run(
            sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", *args, env=env
        )

    def fingerprint(self):
        files = (p for root in (self.folder, self.home) for p in root.rglob("*") if p.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}
