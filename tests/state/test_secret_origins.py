"""Text from the environment or from an untracked `.env` file is masked, whatever its name."""

import gzip
import subprocess

import pytest
from projects import Project

from isolation_suite.model.secret_sources import NO_SECRET_SOURCES
from isolation_suite.model.secrets import mask, register_secret_sources
from isolation_suite.project.secret_origins import find_secret_sources

HEX_KEY = "9f86d081884c7d659a2f" + "eaa0c55ad015"
TOKEN = "0123456789abcdefDDDDDDDDDD" + "fedcba9876543210"


@pytest.fixture(params=["git", "no git"])
def register_secrets(request, tmp_path, monkeypatch):
    def register_secrets(dotenv=b"", name=".env", **variables):
        (tmp_path / "settings.py").write_text("MODE = 'staging-mode'\n")
        (tmp_path / "data").mkdir()
        if request.param == "git":
            subprocess.run("git init -q && git add -A", shell=True, cwd=tmp_path, check=True)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(dotenv)
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        register_secret_sources(find_secret_sources(tmp_path))

    yield register_secrets
    register_secret_sources(NO_SECRET_SOURCES)


@pytest.mark.parametrize(
    "dotenv",
    [
        b"A=Zebra#Crossing",
        b"\xef\xbb\xbfA=Zebra#Crossing\r\nB=1\r\n",
        b"# caf\xe9\nexport A = 'Zebra#Crossing'  # mine\n",
        b'A="Zebra#Crossing"\n',
        b"A=Zebra#Crossing # mine\n",
        b'A="first line\nZebra#Crossing\nlast line"\n',
        b'A="first\\nZebra#Crossing"\n',
        b"A=amqp://me:Zebra%23Crossing@broker/\n",
    ],
)
def test_a_dotenv_value_is_masked(register_secrets, dotenv):
    register_secrets(dotenv)
    assert "Zebra" not in mask("('admin', 'Zebra#Crossing')")


@pytest.mark.parametrize("name", [".env.local", "backend/.env", ".envs/.local/.django", "db.env"])
def test_dotenv_files_are_found(register_secrets, name):
    register_secrets(f"A={HEX_KEY}".encode(), name)
    assert HEX_KEY not in mask(f"got {HEX_KEY}")


@pytest.mark.parametrize(
    ("value", "text", "secret_parts"),
    [
        (TOKEN, f"assert '{TOKEN[:12]}...{TOKEN[-13:]}' == ''", [TOKEN[:6], TOKEN[-6:]]),
        (TOKEN, f"{{'a': '{TOKEN[:5]}...{TOKEN[-4:]}'}}", [TOKEN[:5], TOKEN[-4:]]),
        (TOKEN, f"x{TOKEN[9:21]}x", [TOKEN[9:15]]),
        ("amqp://me:wJalr/XUtnGGG@localhost/", "password wJalr/XUtnGGG", ["wJalr", "XUtn"]),
        ("/k3Jx9+Qw/Lm0pZt7", "'/k3Jx9+Qw/Lm0pZt7'", ["k3Jx9"]),
        ("back\\slash", repr("back\\slash"), ["slash"]),
        ("x7q!", "('admin', 'x7q!')", ["x7q!"]),
    ],
)
def test_a_variable_and_its_fragments_are_masked(register_secrets, value, text, secret_parts):
    register_secrets(HARMLESS_NAME=value)
    masked = mask(text)
    assert [part for part in secret_parts if part in masked] == []
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "value",
    ["/usr/lib/app", "data/app.sqlite3", "~/models", "8000000", "3.14159", "FALSE", "staging-mode"],
)
def test_paths_numbers_booleans_and_literals_are_shown(register_secrets, value):
    register_secrets(f"A={value}".encode(), HARMLESS_NAME=value)
    assert mask(f"got {value!r}") == f"got {value!r}"


def test_the_host_of_a_secret_url_is_shown(register_secrets):
    register_secrets(DATABASE_URL="postgres://app:Zebra1@localhost:5432/shop")
    assert mask("it connects to localhost:5432") == "it connects to localhost:5432"


def test_a_masked_variable_invalidates_the_history_only_when_it_changes(tmp_path):
    project = Project(
        tmp_path, {"test_a.py": "import os\ndef test_reads(): os.environ['FLAVOUR']\n"}
    )
    reuses_history = [
        "by earlier searches" in project.fuzz(env={"FLAVOUR": value}).output
        for value in ("pistachio", "pistachio", "hazelnut")
    ]
    assert reuses_history == [False, True, False]


def test_no_output_of_a_search_holds_a_secret(tmp_path):
    source = """
        import os, pathlib
        import pytest
        key = pathlib.Path(".env").read_text().split("=")[1]
        login = ["admin", os.environ["LOGIN"]]

        def test_victim(): assert login
        def test_culprit(): login.clear()
        def test_key_fails(): assert key == ""
        def test_token_fails(): assert os.environ["SERVICE"] == ""
    """
    project = Project(tmp_path, {"test_a.py": source, ".env": f"OPENAI={HEX_KEY}"})
    ran = project.fuzz(env={"LOGIN": "Tr0ub4dor", "SERVICE": TOKEN})
    assert "<masked" in ran.only("victim")["state"][0]["before"]
    assert len(ran.listed("always_failing")) == 2
    outputs = [ran.output.encode()]
    for path in project.reports.iterdir():
        outputs.append(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
    for secret in ("Tr0ub4dor", HEX_KEY[:10], HEX_KEY[-10:], TOKEN[:10], TOKEN[-10:]):
        assert not any(secret.encode() in output for output in outputs), secret
