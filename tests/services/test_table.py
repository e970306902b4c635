"""`[tool.isolation.services]` as people type it."""

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.plugin.settings import Service
from isolation_suite.plugin.table import read_table


def services(tmp_path, name, body):
    text = f"[tool.isolation.services.{name}]\n{body}"
    return read_table(tmp_path / "pyproject.toml", text.encode(), None).services


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("postgres", 'setup = "make"', Service("postgres", "postgresql", setup="make")),
        ("db", 'kind = "MariaDB"\naddress = "db:3307"', Service("db", "mysql", "db:3307")),
        ("valkey", 'address = "/srv/v.sock"', Service("valkey", "redis", "/srv/v.sock")),
    ],
)
def test_kinds_go_by_their_usual_names(tmp_path, name, body, expected):
    assert services(tmp_path, name, body) == (expected,)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('kind = "postgre"', "Did you mean"),
        ('kind = "redis"\naddress = "redis://cache:6379"', "must be HOST:PORT"),
        ('command = "mongod"\naddress = "db:27017"', "must hold {port}"),
        ('command = "mongod --port {port}"', "address"),
        ('setup = "make"', "kind"),
    ],
)
def test_mistakes_are_named(tmp_path, body, message):
    with pytest.raises((UsageError, pytest.UsageError), match=message):
        services(tmp_path, "db", body)
