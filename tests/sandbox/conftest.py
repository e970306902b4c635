"""Real sandboxes around a small project, whose entry runs the payload as Python."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.interface import Job, Site

ENTRY = """
import os, sys, tempfile
from pathlib import Path
from isolation_suite.sandbox.inside.server import hold

def main():
    names = dict(globals())
    while True:
        names.update(held=False, status=0)
        exec(Path(os.environ["ISOLATION_SUITE_EXCHANGE"], "payload").read_text(), names)
        if not names["held"]:
            return names["status"]
"""


class Lab:
    """A project, a HOME and a temp folder, all under paths that a mount option cannot hold."""

    def __init__(self, root, kind):
        self.root, self.kind = root, kind
        self.project, self.home = root / "my project, v1", root / "home: me"
        self.temp = root / "t"
        for folder in (self.project, self.home, self.temp):
            folder.mkdir()
        self.write("entry.py", ENTRY)
        self.sandbox = None

    def write(self, name, text=""):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        os.utime(path, (1e9, 1e9))
        return path

    def site(self, **fields):
        usual = {"project": self.project, "python": Path(sys.executable), "entry": "entry:main"}
        return Site(**usual | fields)

    def open(self, **fields):
        try:
            self.sandbox = open_sandbox(self.site(**fields), self.kind)
        except UsageError as error:
            if "no sandbox can confine" in str(error) and _lacking(str(error)):
                pytest.skip(str(error))
            raise
        return self.sandbox

    def start(self, code="", *, seed=0, env=None, argv=None, **relation):
        job = Job(textwrap.dedent(code).encode(), seed, env or {}, argv)
        return (self.sandbox or self.open()).start(job, **relation)

    def run(self, code="", **options):
        process = self.start(code, **options)
        assert process.wait(30) == 0, process.output()
        return process

    def say(self, code="", **options):
        process = self.run(code, **options)
        output = process.output().strip()
        process.close()
        return output

    def hold(self, code="", **options):
        process = self.start(textwrap.dedent(code) + "\nheld = hold()", **options)
        assert process.wait(30) is None, process.output()
        assert process.held
        return process

    def changes(self, process):
        """Without those in temp folders, by path from the project."""
        lasting = (change for change in process.changes() if not change.temporary)
        return {os.path.relpath(c.path, self.project): c.change.name for c in lasting}

    def fingerprint(self):
        paths = [path for root in (self.project, self.home) for path in root.rglob("*")]
        return {
            path: (
                path.lstat().st_mode,
                path.lstat().st_mtime_ns,
                path.is_file() and path.read_bytes(),
            )
            for path in paths
        }


def _lacking(reason):
    """The system has no such sandbox, which is not a fault of ours."""
    causes = ("needs Linux", "namespace: ", "/proc/self/", "mount none", "Landlock", "seccomp")
    return any(cause in reason for cause in causes) or "Permission denied: '/proc" in reason


@pytest.fixture
def make_lab(tmp_path_factory, monkeypatch):
    labs = []

    def make(kind):
        lab = Lab(tmp_path_factory.mktemp("s"), kind)
        monkeypatch.setenv("HOME", str(lab.home))
        monkeypatch.setenv("TMPDIR", str(lab.temp))
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        labs.append(lab)
        return lab

    yield make
    for lab in labs:
        if lab.sandbox:
            lab.sandbox.close()


@pytest.fixture(params=["overlay", "copy"])
def lab(request, make_lab):
    return make_lab(request.param)
