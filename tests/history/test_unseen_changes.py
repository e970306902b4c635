"""Changes that no edit to a tracked file shows. The new profile must reveal each of them."""

import os

import pytest
from projects import Project

SUITE = """
    import os, shutil, sys
    import app

    try:
        import local_settings
    except ImportError:
        local_settings = None

    def test_resets_before(): app.mode = "default"

    def test_culprit():
        if {culprit_condition}:
            app.mode = "local"

    def test_resets_between(): app.mode = "default"

    def test_victim():
        if {victim_condition}:
            assert app.mode == "default"

    def test_resets_after(): app.mode = "default"
"""
CHANGES = {
    "ignored module": ("local_settings", {"local_settings.py": ""}),
    "ignored file": ("os.path.exists('local/flag')", {"local/flag": ""}),
    "directory listing": ("len(os.listdir('local')) > 1", {"local/new.md": ""}),
    "program on PATH": ("shutil.which('converter')", {"local/bin/converter": ""}),
    "computed name": ("hasattr(app, 'on' + app.EVENT)", {"app.py": "def on_start(): pass\n"}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("side", ["victim", pytest.param("culprit", marks=pytest.mark.slow)])
def test_a_second_search_finds_the_pair_that_a_change_enables(tmp_path, change, side):
    condition, additions = CHANGES[change]
    conditions = {"culprit_condition": True, "victim_condition": True}
    conditions[f"{side}_condition"] = condition
    files = {
        "app.py": "mode = 'default'\nEVENT = '_start'\n",
        "test_a.py": SUITE.format(**conditions),
        ".gitignore": "local*\n",
        "local/bin/other": "",
    }
    project = Project(tmp_path, files)
    project.env["PATH"] += f"{os.pathsep}{project.folder}/local/bin"
    assert project.run("git", "init", "-q").status == 0
    assert project.fuzz().status == 0

    for name, text in additions.items():
        with (project.folder / name).open("a") as file:
            file.write(text)
        (project.folder / name).chmod(0o755)
    finding = project.fuzz().only("victim")
    assert finding["culprits"] == ["test_a.py::test_culprit"]
