import re
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import pytest
from projects import OUTSIDE_OUR_RUN

import isolation_suite
from isolation_suite import assert_test_write_isolated, expect_refusal
from isolation_suite.errors import UsageError
from isolation_suite.plugin.lookup import load_settings
from isolation_suite.plugin.settings import StoragePath, resolve_attribute


def load(folder, text):
    (folder / "pyproject.toml").write_bytes(text.encode())
    return load_settings(folder, home="/home/me")


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_documented_table(tmp_path, start, newline):
    page = Path(__file__).parents[2] / "docs/configuration.md"
    table = re.search(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)[1]
    settings = load(tmp_path, start + table.replace("\n", newline))
    assert settings.protect == (str(tmp_path / "var"), str(Path("/home/me/.app").resolve()))
    assert settings.paths == (
        StoragePath("APP_SNAPSHOT", "state/snapshot.json", "app.config:settings.snapshot_path"),
        StoragePath("DATABASE_URL", "app.sqlite3", template="sqlite:///{path}"),
    )
    assert settings.chroma.server == (("CHROMA_URL", "{url}"),)
    assert settings.chroma.production == (str(tmp_path / "var/chroma"), "http://localhost:8000")
    assert settings.faults[0].files == (("local.toml", "tests/stale.toml"),)
    assert settings.workers == 2


def test_the_nearest_table_wins_over_a_nearer_project_without_one(tmp_path):
    load(tmp_path, "[tool.isolation]\nworkers = 1")
    (tmp_path / "inner").mkdir()
    assert load(tmp_path / "inner", "[project]\nname = 'isolation'").root == tmp_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("protcet = []", "tool.isolation.protcet is not a known key. Did you mean 'protect'"),
        ("protect = 'var'", "protect must be a list of strings"),
        ("protect = ['']", "protect must be a list of strings"),
        ("protect = ['*.db']", "protect takes no patterns"),
        ("workers = true", "workers must be a whole number"),
        ("paths.A = 'x'", "paths.A must be a table"),
        ("paths.A = {}", "paths.A.under is missing"),
        ("paths.A.under = '../x'", "paths.A.under must be a relative path"),
        ("paths.A = {under = 'x', resolved = 'a.b'}", "paths.A.resolved must look like"),
        ("chroma.production = ['db:8000']", "Did you mean 'http://db:8000'"),
        ("faults.f.env.A = 1", "faults.f.env.A must be one line of text"),
        ("faults.f.files.local.toml = 'x'", "so quote it"),
        ("[tool.isolation-suite]", "Did you mean 'tool.isolation'"),
        ("protect = [", "is not valid TOML"),
        ("protect = ['$PWD/var']", "protect does not expand variables: '$PWD/var'"),
        ("protect = ['${HOME}/.app']", "protect does not expand variables"),
        ("protect = ['%APPDATA%/app']", "protect does not expand variables"),
        ("protect = ['{toxinidir}/var']", "protect does not expand variables"),
        ("chroma.production = ['http://${HOST}:8000']", "production does not expand variables"),
        ("chroma.production = ['var/chroma-*']", "production takes no patterns"),
        ("protect = ['var, data']", "protect has stray spaces, quotes or commas"),
        ("protect = ['var ']", "protect has stray spaces"),
        ("protect = ['sqlite:///var/app.db']", "protect takes a path here, not the URL"),
        ("protect = ['var\\chroma']", "protect has a Windows path"),
        ("protect = ['~nobody-at-all/x']", "protect names an unknown user's home"),
        ("kernel_guard = 'no'", "kernel_guard must be true or false"),
        ("paths.A = {under = 'x', template = 'sqlite:///'}", "template must hold {path}"),
        ("chroma.server.A = 'http://{hots}'", "server.A must hold {host} or {port} or {url}"),
    ],
)
def test_mistakes_name_the_key(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(tmp_path, "[tool.isolation]\n" + text)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("setup.cfg", "[tool:isolation]"),
        ("setup.cfg", "[isolation]"),
        ("tox.ini", "[tool.isolation]"),
        ("pytest.ini", "[isolation-suite]"),
        ("pytest.toml", "[tool.isolation.chroma]"),
        (".pytest.toml", "[pytest.isolation]"),
        ("pyproject.toml", "[isolation]"),
        ("pyproject.toml", "[tool.pytest.ini_options.isolation]"),
        ("pyproject.toml", "[tools.isolation]"),
    ],
)
def test_a_table_that_would_not_be_read_is_an_error(tmp_path, name, header):
    (tmp_path / name).write_text(f"# Ours.\n{header}\nprotect = ['var']\n")
    with pytest.raises(UsageError, match=f"{name}, line 2: this table is not read"):
        load_settings(tmp_path / "tests")


def test_the_word_alone_is_no_table_and_odd_names_that_exist_are_paths(tmp_path):
    (tmp_path / "tox.ini").write_text("[testenv:isolation]\ncommands = isolation-suite fuzz\n")
    (tmp_path / "$data [1]").mkdir()
    settings = load(tmp_path, "[tool.isolation]\nprotect = ['$data [1]']")
    assert settings.protect == (str(tmp_path / "$data [1]"),)


def test_resolve_attribute():
    assert resolve_attribute("sys:version_info.major") == 3
    with pytest.raises(UsageError, match="Did you mean 'major'"):
        resolve_attribute("sys:version_info.majro")


def test_every_public_name_exists():
    assert [getattr(isolation_suite, n).__name__ for n in isolation_suite.__all__] == (
        isolation_suite.__all__
    )


@pytest.mark.parametrize("signal", [{}, {"UNIT_TEST_MODE": "true"}, {"TEST_WORKER_INDEX": "0"}])
def test_the_write_assertion_needs_a_signal_and_no_plugin(tmp_path, signal):
    code = (
        "import sys, tempfile; from isolation_suite import assert_test_write_isolated as check\n"
        "check(tempfile.gettempdir() + '/x'); print('pytest' in sys.modules); check('data.db')"
    )
    ran = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=signal | OUTSIDE_OUR_RUN,
        capture_output=True,
        text=True,
    )
    assert ran.stdout == "False\n"
    assert ("IsolationError: refused a write" in ran.stderr) == bool(signal) == bool(ran.returncode)


@pytest.mark.parametrize(
    ("place", "refused"),
    [
        (":memory:", None),
        ("file::memory:?cache=shared", None),
        ("sqlite://", None),
        ("sqlite+aiosqlite:///:memory:", None),
        ("sqlite:///{temp}/x.db?timeout=5", None),
        ("file:{temp}/x.db?mode=rwc", None),
        ("postgresql://me:hunter2@db.example/test_shop", None),
        ("sqlite:////srv/x.db", "/srv/x.db"),
        ("postgresql://me:hunter2@db.example:5432/shop", "postgresql://db.example:5432/shop"),
        ("http://db.example:8000", "http://db.example:8000"),
    ],
)
def test_the_write_assertion_takes_names_and_urls(tmp_path, place, refused):
    place = place.format(temp=tmp_path)
    with expect_refusal() if refused else nullcontext([]) as messages:
        assert_test_write_isolated(place)
    assert [re.search(r"write to (\S+),", m)[1] for m in messages] == [refused] * bool(refused)


@pytest.mark.skipif(not find_spec("chromadb"), reason="it needs Chroma")
def test_the_write_assertion_knows_a_disposable_server(isolated_chroma_session_server):
    assert assert_test_write_isolated(isolated_chroma_session_server.url) is None
