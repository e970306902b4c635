"""What `fix` hands over, and what it refuses to."""

import argparse

import pytest
from projects import Project, copy_is_slow
from sample_reports import report, victim

from isolation_suite.cli import fix
from isolation_suite.errors import UsageError
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.source import Sources
from isolation_suite.report.store import write_report

LEAKY = {
    "app.py": "seen = []\n\n\ndef note(word):\n    seen.append(word)\n",
    "tests/test_ids.py": "import os, pytest\n@pytest.mark.parametrize('n', [os.urandom(4).hex()])\n"
    "def test_new_id_each_time(n): assert n\n",
    "tests/test_a.py": "import app\n\n\ndef test_culprit():\n    app.note('a')\n",
    "tests/test_b.py": "import app\n\n\ndef test_victim():\n    assert not app.seen\n",
}
ORDER = "tests/test_a.py::test_culprit", "tests/test_b.py::test_victim"


@copy_is_slow
def test_a_patch_is_verified_saved_and_shown(explained, sandbox, tmp_path):
    project, finding = explained(LEAKY, *ORDER)
    before, patch = project.fingerprint(), tmp_path / "fix.patch"
    ran = project.fix(finding["id"], "--sandbox", sandbox, "--output", patch)
    assert ran.status == 0 and "made outside the tests, at app.py:5" in ran.output
    assert project.fingerprint() == before
    for name in ("report.md", "report.html"):
        page = (project.reports / name).read_text()
        assert "app.seen[:] = saved" in page and "seen.append(word)" in page
    assert 'file="app.py" line="5"' in (project.reports / "junit.xml").read_text()
    annotations = project.tool("report", project.reports / "report.json", "--format", "github")
    verdict, first = annotations.output.splitlines()[1:]
    assert "FAILED" in verdict and first.startswith("::error file=app.py,line=5,")

    assert project.run("git", "apply", patch).status == 0
    assert project.pytest(*ORDER).status == 0
    again = project.fix()
    assert (again.status, "no longer happens" in again.output) == (0, True)


@pytest.mark.slow
def test_a_patch_that_breaks_another_test_is_not_shown(explained):
    leaning = "import app\n\n\ndef test_leans():\n    assert app.seen\n"
    project, _ = explained(LEAKY | {"tests/test_c.py": leaning}, *ORDER)
    ran = project.fix("--write")
    assert ran.status == 1 and "--- " not in ran.output
    assert "broke tests/test_c.py::test_leans" in ran.output
    assert "Undo the change to app.seen, which is made at app.py:5" in ran.output


@pytest.mark.slow
def test_one_patch_mends_all_findings_and_all_who_leak(tmp_path):
    files = {
        "tests/test_a2.py": "import app\n\n\ndef test_fellow():\n    app.note('b')\n",
        "shelf.py": "titles = None\n",
        "tests/test_files.py": """
            from pathlib import Path

            import shelf

            def test_saves():
                name = "saved.txt"
                titles = [name]
                unrelated = 1
                shelf.titles = titles
                assert unrelated

            def test_loads():
                assert shelf.titles

            def test_exports():
                Path("export").mkdir()
        """,
        "tests/test_patches.py": """
            import os
            import unittest

            import pytest

            class Tests(unittest.TestCase):
                def setUp(self):
                    self.patches = pytest.MonkeyPatch()

                def test_has_none(self):
                    assert "REGION" not in os.environ

                def test_sets(self):
                    self.patches.setenv("REGION", "north")
        """,
    }
    project = Project(tmp_path, LEAKY | files)
    found = project.fuzz().findings
    assert sorted(f["kind"] for f in found) == ["brittle", "second-run", "victim", "victim"]
    assert all(f["state"][0]["proved"] for f in found)
    ran = project.tool("fix", project.reports / "report.json", "--write")
    assert ran.status == 0, ran.output
    assert "+        self.addCleanup(self.patches.undo)" in ran.output
    assert "+    unrelated = 1" not in ran.output
    assert (project.folder / "tests/conftest.py").exists()
    assert project.fuzz().findings == []


@pytest.mark.slow
@pytest.mark.parametrize("is_users", [False, True])
def test_only_a_file_that_is_not_the_users_is_saved_and_restored(tmp_path, is_users):
    source = """
        from pathlib import Path

        NOTES = Path(__file__).with_name("notes.txt")

        def test_victim():
            assert not NOTES.exists() or NOTES.read_text() == "mine"

        def test_culprit():
            NOTES.write_text("test")
    """
    project = Project(tmp_path, {"test_a.py": source})
    protect = ["--protect", "notes.txt"] * is_users
    (found,) = (f for f in project.fuzz(*protect).findings if f["kind"] == "victim")
    ran = project.tool("fix", project.reports / "report.json", found["id"])
    assert (ran.status, "path.unlink(missing_ok=True)" in ran.output) == (is_users, not is_users)


def test_a_file_that_changed_meanwhile_is_not_written(tmp_path):
    for name in ("test_a.py", "test_b.py"):
        (tmp_path / name).write_text("import os\n")
    sources, patch = Sources(tmp_path.resolve(), ()), Patch()
    for name in ("test_a.py", "test_b.py"):
        patch.add_import(sources[name], "import sys")
    (tmp_path / "test_b.py").write_text("import re\n")
    with pytest.raises(UsageError, match=r"test_b\.py has changed since"):
        fix._hand_over(patch, argparse.Namespace(output=tmp_path / "fix.patch", write=True))
    assert [p.read_text() for p in sorted(tmp_path.glob("*.py"))] == ["import os\n", "import re\n"]


def test_output_never_replaces_what_is_no_patch(tmp_path):
    project = Project(tmp_path, {"notes.txt": "mine"})
    write_report(report(victim()), project.folder / ".isolation/report.json")
    ran = project.tool("fix", "3f2a9c1e", "--output", "notes.txt")
    assert (ran.status, "notes.txt is not a patch" in ran.output) == (2, True)
    assert (project.folder / "notes.txt").read_text() == "mine"
