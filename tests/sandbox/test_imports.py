"""What an interpreter without our package finds on its path."""

import os
import shutil
import sysconfig
import venv

import pytest
from projects import Project

from isolation_suite.sandbox.environment import PACKAGE

FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {{"mapped": {target!r}}}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""
CHECK = """
import importlib.util, os, sys
import isolation_suite.errors, laid_out, mapped, sibling
for module in (laid_out, mapped):
    assert module.__file__.startswith(os.getcwd()), module
assert importlib.util.find_spec("pytest") is None
assert sys.customized
"""


@pytest.mark.parametrize("place", ["beside", "within"])
def test_editable_installs_import_the_jobs_own_files(lab, place):
    prefix = (lab.root if place == "beside" else lab.project) / "env"
    venv.create(prefix, symlinks=True)
    [packages] = prefix.glob("lib/*/site-packages")
    lab.write("src/laid_out.py")
    lab.write(lab.root / "other checkout/sibling.py")
    lab.write(packages / "paths.pth", f"{lab.project}/src\n{lab.root}/other checkout\n")
    target = lab.write("lib/mapped/__init__.py").parent
    lab.write(packages / "__editable___mapped_finder.py", FINDER.format(target=str(target)))
    lab.write(packages / "mapped.pth", "import __editable___mapped_finder")
    lab.write(packages / "isolation_suite/__init__.py", "raise ImportError('another version')")
    lab.write(packages / "sitecustomize.py", "import sys; sys.customized = True")
    if os.path.exists(f"{sysconfig.get_path('stdlib')}/sitecustomize.py"):
        pytest.skip("this Python's own sitecustomize hides that of a venv")
    before = lab.fingerprint()

    lab.open(python=prefix / "bin/python")
    lab.run(CHECK)
    lab.run(argv=("-c", CHECK))
    lab.run(f"import subprocess; subprocess.run(['python', '-c', {CHECK!r}], check=True)")
    lab.sandbox.close()
    assert lab.fingerprint() == before


def test_the_tool_may_be_installed_as_links_into_a_temp_folder(tmp_path, sandbox):
    cached = shutil.copytree(PACKAGE, tmp_path / "cache/isolation_suite")
    shutil.copytree(cached, tmp_path / "site/isolation_suite", copy_function=os.symlink)
    project = Project(tmp_path, {"test_a.py": "def test_a(): pass\n"})
    ran = project.fuzz("--sandbox", sandbox, env={"PYTHONPATH": str(tmp_path / "site")})
    assert (ran.status, ran.report["coverage"]["tests"]) == (0, 1), ran.output


def test_a_project_in_home_reads_the_rest_of_its_repository(lab):
    top = lab.home / "repository"
    lab.write(top / ".git/HEAD", "ref: refs/heads/main")
    lab.write(top / "shared.txt", "shared")
    lab.project = lab.project.rename(top / "service")
    process = lab.run("print(Path('../shared.txt').read_text()); Path('new').touch()")
    assert process.output() == "shared\n"
    assert lab.changes(process) == {"new": "CREATED"}


def test_aliases_lead_back_to_the_real_project(lab):
    process = lab.run("print(os.getcwd())")
    seen = process.output().strip()
    assert dict(process.aliases).get(seen, seen) == str(lab.project)
