import subprocess
import sys

import pytest

from isolation_suite.model.secrets import SALT_VARIABLE, mask, mask_value
from isolation_suite.probe.state.text import describe

BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("E   assert '{}' == ''", "ghp_" + BODY),
        ("key {} refused", "sk-proj-" + BODY),
        ("{}", "AKIA" + "ABCDEFGH12345678"),
        ("got {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.abc-def"),
        ("got {}", BODY),
        ("postgres://me:{}@db/app", "p@ss:word"),
        ("redis://:{}@cache", "hunter2"),
        ("amqp://me:{}@localhost/", "wJalr/XUtn"),
        ("DBPASS={}", "hunter2"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", "MIIB"),
        ("-----BEGIN PRIVATE KEY-----\\n{}", "MIIB"),
        ("connect(password='{}', port=1)", "two words"),
        ("API_KEY={} pytest", "hunter2"),
        ("{{'token': '{}'}}", "hunter2"),
        ('{{"clientSecret": "{}"}}', "hunter2"),
        ('"{{\\"password\\": \\"{}\\"}}"', "hunter2"),
        ("os.environ['DB_PASS'] = '{}'", "hunter2"),
        ("monkeypatch.setenv('GITHUB_TOKEN', '{}')", "hunter2"),
        ("Authorization: Basic {}", "dXNlcjpwYXNz"),
        ("https://host/path?api_key={}&page=2", "hunter2"),
        ("password: {}", "hunter2"),
        ("['psql', '--password', '{}', '--quiet']", "hunter2"),
        ('("--api-key",\n "{}")', "hunter2"),
        ("deploy --client-secret {} --now", "hunter2"),
        ("{{'X-Upstream': 'Basic {}'}}", "dXNlcjpwYXNz"),
        ("[('proxy', b'basic {}')]", "aHVudGVyMg=="),
    ],
)
def test_secret_is_masked_once(template, secret):
    masked = mask(template.format(secret))
    assert secret not in masked and "<masked " in masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "tests/test_token.py::test_password[secret-1]",
        "tests/test_auth.py::TestToken::test_refresh PASSED",
        "def test_token(password=None):",
        "token = make_token(user)",
        "['django.contrib.auth', 'django.contrib.sessions']",
        "key='name', author='me', tokenizer='bpe', token_count=3",
        "commit 3f2a9c1e3f2a9c1e3f2a9c1e3f2a9c1e3f2a9c1e",
        "TestOauth2ClientRefreshesExpiredSessionsInUtf8",
        "https://example.org:8080/a@b",
        "['login', '--password', '--verbose', '--token-file', 'a.txt']",
        "the Basic Subscription needs basic authentication",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


def test_value_of_a_secret_variable_is_masked_anywhere(monkeypatch):
    assert mask("sent opensesame") == "sent opensesame"
    monkeypatch.setenv("DEPLOY_SECRET", "opensesame")
    assert "opensesame" not in mask("sent opensesame")


def test_value_is_masked_by_its_name_and_secrets_stay_distinct():
    one, two = (mask_value("app.config['db_password']", text) for text in ("'a'", "'b'"))
    assert one.startswith("<masked ") and two.startswith("<masked ")
    assert len({mask_value("app.PASSWORD", repr(n)) for n in range(5)}) > 1
    assert mask_value("app.PASSWORD", "(absent)") == "(absent)"
    assert mask_value("app.tokens.limit", "3") == "3"


def test_masks_depend_on_the_salt():
    def masks(salt):
        code = "from isolation_suite.model.secrets import mask; print(mask('pw=a pw=b pw=c'))"
        return subprocess.check_output([sys.executable, "-c", code], env={SALT_VARIABLE: salt})

    assert masks("one") == masks("one") != masks("two")


@pytest.mark.parametrize(
    "unit", ["a", "a-", "://a:", "token='", "eyJ", "sk-", "pw= ", "pw=a=", "'"]
)
def test_long_hostile_text_is_handled(unit):
    """Any quadratic pattern would take minutes here."""
    assert mask(unit * 40_000 + "\n\nend").endswith("end")


def test_a_secret_is_masked_where_a_long_list_loses_its_option():
    assert "hunter2" not in describe([*"abcdefgh", "--password", "hunter2", *"vwxyz"])
