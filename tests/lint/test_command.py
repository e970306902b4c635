import re
from pathlib import Path

import pytest
import yaml

from isolation_suite.cli.main import main
from isolation_suite.lint.project import is_test_source

SOURCE = 'from app.config import settings\nname = "é"; settings.debug = 1\n'


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        SOURCE.replace("\n", "\r").encode(),
    ],
)
def test_transcript(write, capsys, content):
    Path("test_a.py").write_bytes(content)
    assert main(["lint"]) == 1
    assert capsys.readouterr() == (
        "test_a.py:2:13: unnamed-leaf: debug is changed, but no snapshot names it. "
        "Name it in config_snapshot(...) first.\n",
        "1 problem in 1 file\n",
    )


@pytest.mark.parametrize(
    "content",
    [b"def (", b"x = '\xff'", SOURCE.encode("utf-16"), b"x = " + b"a + " * 50_000 + b"a"],
    ids=["syntax", "bytes", "utf-16", "too deep"],
)
def test_a_file_that_does_not_parse_is_not_clean(write, capsys, content):
    Path("test_a.py").write_bytes(content)
    assert main(["lint"]) == 1
    assert re.match(r"test_a.py:1:\d+: unreadable: this file was not", capsys.readouterr().out)


def test_folders_skip_environments_and_files_are_taken_as_named(write, capsys):
    write({"env/pyvenv.cfg": "", "env/test_a.py": SOURCE, "check.py": SOURCE, "test_b.py": ""})
    assert main(["lint"]) == 0
    assert main(["lint", "check.py"]) == 1
    assert capsys.readouterr().err == "0 problems in 1 file\n1 problem in 1 file\n"


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (None, ["missing.py"], "missing.py does not exist"),
        (None, ["app"], "found no test source"),
        ("", [], "nothing to check against"),
        ('configs = ["app.config:setings"]', [], "Did you mean 'settings'?"),
        ('configs = ["app.cofnig:settings"]', [], "there is no module 'app.cofnig'"),
    ],
)
def test_bad_usage(write, capsys, table, arguments, message):
    write({"test_a.py": SOURCE})
    if table is not None:
        write({"pyproject.toml": f"[tool.isolation]\n{table}"})
    assert main(["lint", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_pre_commit_hook_selects_test_source():
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    assert hook["entry"] == "isolation-suite lint"
    names = ["tests/a.py", "a/test/b/c.py", "test_a.py", "a/b_test.py", "conftest.py", "a/tests.py"]
    for name in [*names, "app/config.py", "contests/a.py", "latest.py"]:
        selected = bool(re.search(hook["files"], name))
        assert selected == is_test_source(Path("/p", name), Path("/p")) == (name in names)


def test_config_of_a_library_is_matched_by_name(write, capsys):
    table = '[tool.isolation]\nconfigs = ["django.conf:settings"]'
    write({"pyproject.toml": table, "test_a.py": SOURCE.replace("app.config", "django.conf")})
    assert main(["lint"]) == 1
    assert "note: django.conf:settings is not in the project" in capsys.readouterr().err
