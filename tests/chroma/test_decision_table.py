"""Every cell of the table in docs/chroma.md, in real processes and on real stores."""

import json
import shutil
from collections import namedtuple
from contextlib import ExitStack
from pathlib import Path

import pytest

from isolation_suite.plugin.chroma.internals import MUTATORS
from isolation_suite.plugin.chroma.server import chroma_server

Attempt = namedtuple("Attempt", "client standing database name verb result changed")

DELETES = {"delete_collection", "delete_database", "detach_output", "reset"}
CLOUD_ONLY = {"fork", "attach_function", "detach_function", "detach_output"}


def nothing(attempt):
    return False


def every_change(attempt):
    return attempt.verb != "open" or attempt.client == "persistent"


def deletes(attempt):
    return attempt.verb in DELETES


def deletes_and_test_names(attempt):
    return deletes(attempt) or attempt.name == "test-memory"


def all_but_new_production_names(attempt):
    """The guard did not see the attempts' collections made, so only their folder counts as new."""
    in_old = attempt.name and attempt.client != "persistent" and "create_" not in attempt.verb
    return deletes_and_test_names(attempt) or in_old


COLUMNS = [
    ("disposable", "real_db"),
    ("undeclared", "test_db"),
    ("undeclared", "real_db"),
    ("production", "test_db"),
    ("production", "real_db"),
]
REFUSED = {
    "no signal": [nothing] * 5,
    "pytest": [nothing, nothing, every_change, every_change, every_change],
    "child": [nothing, nothing, all_but_new_production_names, every_change, every_change],
    "stray signal": [nothing, nothing, deletes_and_test_names, deletes, deletes_and_test_names],
}
TESTS = {
    "pytest": "import attempts\ndef test_it(): attempts.main('out.json')",
    "child": """
        import subprocess, sys
        def test_it():
            code = "import attempts; attempts.main('out.json')"
            subprocess.run([sys.executable, "-c", code], check=True)
    """,
}


@pytest.fixture(scope="module", params=REFUSED)
def tried(request, new_project):
    caller = request.param
    with ExitStack() as stack:
        servers = {s: stack.enter_context(chroma_server()) for s in dict(COLUMNS)}
        project = new_project(f"""
            [tool.isolation.chroma]
            production = ["production", "{servers["production"].url}"]
            disposable = ["disposable", "{servers["disposable"].url}"]
        """)
        stores = {
            standing: {"folder": standing, "port": server.port, "served": str(server.path)}
            for standing, server in servers.items()
        }
        project.write("stores.json", json.dumps(stores))
        shutil.copy(Path(__file__).with_name("attempts.py"), project.root)
        if caller in TESTS:  # The attempts must fill the production folder before they try it.
            project.write("test_it.py", TESTS[caller])
            ran = project.pytest("--tb=line", "--no-kernel-guard")
        else:
            code = "import attempts; attempts.internals.arm(); attempts.main('out.json')"
            ran = project.python("-c", code, UNIT_TEST_MODE=caller == "stray signal")
    assert (project.root / "out.json").exists(), ran.stdout
    attempts = [Attempt(*row) for row in json.loads((project.root / "out.json").read_text())]
    return caller, attempts, ran


@pytest.mark.parametrize("column", COLUMNS, ids="-".join)
@pytest.mark.parametrize("client", ["persistent", "http", "async", "cloud"])
def test_cell(tried, client, column):
    caller, attempts, _ = tried
    refuses = REFUSED[caller][COLUMNS.index(column)]
    cell = [a for a in attempts if (a.client, a.standing, a.database) == (client, *column)]
    assert len(cell) > 20
    for attempt in cell:
        if refuses(attempt):
            assert (attempt.result, attempt.changed) == ("refused", False), attempt
        elif attempt.verb in CLOUD_ONLY:
            assert attempt.result == "unsupported", attempt
        else:
            assert attempt.result == "allowed", attempt
            assert attempt.changed or attempt.verb == "open", attempt


def test_every_mutator_was_tried(tried):
    assert {a.verb for a in tried[1]} >= {name.lstrip("_") for name in MUTATORS}


def test_swallowed_refusals_fail_the_run(tried):
    caller, _, ran = tried
    assert ran.returncode == (caller in TESTS), ran.stdout[-2000:]
    assert "secret" not in ran.stdout
