import pytest
from projects import Project


@pytest.fixture
def project(tmp_path):
    """Makes a project that has the plugin, with a temp folder of its own beside it."""

    def make(table, files, *, plugins=()):
        made = Project(
            tmp_path, {"pyproject.toml": table, **files}, plugins=("isolation_suite", *plugins)
        )
        made.temp = tmp_path / "temp"
        made.temp.mkdir()
        made.env |= {"TMPDIR": str(made.temp), "PYTHONDONTWRITEBYTECODE": "1"}
        made.outcomes = lambda *args, **options: outcomes(made.pytest("-rA", *args, **options))
        made.named = outcomes
        return made

    return make


def outcomes(ran):
    """The run, with `passed` and `failed` holding test names. An error counts as a failure."""
    lines = [line.split()[:2] for line in ran.output.splitlines()]

    def named(*words):
        return {line[1].rpartition("::")[2] for line in lines if line[1:] and line[0] in words}

    ran.failed = named("FAILED", "ERROR")
    ran.passed = named("PASSED") - ran.failed
    return ran
