"""Fixtures for all tests, most of which start pytest or a sandbox again."""

import functools
import sys
from pathlib import Path

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.interface import Site

UNWANTED = " ".join(
    f"-p no:{name}"
    for name in ("randomly", "random_order", "asyncio", "django", "pytest_cov", "rerunfailures")
)
"""The plugins that only a few tests are about."""


@pytest.fixture(autouse=True, scope="session")
def _plain_inner_runs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", UNWANTED)
        yield


@pytest.fixture
def pytester(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", UNWANTED)
    return pytester


@pytest.fixture(scope="session")
def require(tmp_path_factory):
    """Skips the test where this system has no such sandbox."""

    @functools.cache
    def lack(kind):
        site = Site(tmp_path_factory.mktemp("empty"), Path(sys.executable), "os:getpid")
        try:
            open_sandbox(site, kind).close()
        except UsageError as error:
            return str(error)
        return None

    def require(kind):
        if reason := lack(kind):
            pytest.skip(reason)
        return kind

    return require


@pytest.fixture(params=["overlay", "copy"])
def sandbox(request, require):
    return require(request.param)
