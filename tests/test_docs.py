"""The manual's links lead somewhere, and its commands and configuration work."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from projects import Project

from isolation_suite.cli.main import COMMANDS, main
from isolation_suite.plugin.table import read_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles),
        ]


def test_every_table_shown_is_valid():
    tables = [text for page in PAGES for text in blocks(page, "toml") if "tool.isolation" in text]
    assert len(tables) > 2
    for text in tables:
        assert tomllib.loads(text)
        assert read_table(ROOT / "pyproject.toml", text.encode(), None).declared


def test_the_commands_of_the_command_line_page(tmp_path):
    victim = "tests/mcp/test_smoke.py::test_snapshot_tools"
    project = Project(
        tmp_path,
        {
            "tests/mcp/test_smoke.py": """
                seen = []
                def test_snapshot_tools(): assert not seen
                def test_culprit(): seen.append(1)
            """,
            "ci.log": f"tests/mcp/test_smoke.py::test_culprit PASSED\n{victim} FAILED\n",
        },
    )
    commands = [shlex.split(block) for block in blocks(ROOT / "docs/command-line.md", "sh")]
    statuses = {words[1]: project.tool(*words[1:]).status for words in commands}
    assert statuses == {"fuzz": 1, "explain": 1, "init": 0}
    assert project.tool("replay", ".isolation/report.json").status == 1
    fixes = blocks(ROOT / "docs/fix.md", "sh")[0].splitlines()
    assert project.tool(*shlex.split(fixes[-1])[1:]).status == 0
    assert project.tool("replay", ".isolation/report.json").status == 0


def test_ci_runs_the_test_command_of_the_readme():
    command = blocks(ROOT / "README.md", "sh")[-1].splitlines()[-1]
    assert command in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: isolation-suite {command}")
