"""Searches of a real project, one after the other."""

import gzip
import json

import pytest
from projects import Project

from isolation_suite.search.pinning.planner import Phase
from isolation_suite.search.sources import names

APP = """
    import os
    from pathlib import Path

    settings = {"mode": "plain"}

    def configure():
        return len(settings)

    def greeting():
        return _fancy() if settings["mode"] == "fancy" else "hello"

    def _fancy():
        return "hello"

    def wanted():
        return Path("wanted.txt").read_text() or os.environ.get("APP_MODE")
"""
# A cleaner on each side hides the pair from the default order and its reverse.
FILES = {
    "app.py": APP,
    "wanted.txt": "",
    "test_a.py": """
        import app

        def test_configures():
            app.configure()

        def test_sets_fancy():
            app.settings["mode"] = "fancy"

        def test_sets_the_wanted_mode():
            app.settings["mode"] = app.wanted() or "plain"
    """,
    "test_b.py": """
        import app

        def test_resets():
            app.settings.clear()
            app.settings["mode"] = "plain"

        def test_greets():
            assert app.greeting() == "hello" and app.settings["mode"] != "odd"
            assert "leaked" not in app.settings

        def test_resets_again():
            test_resets()
    """,
}
VICTIM = "test_b.py::test_greets"
REPEATED_SOURCES = {names.FIRST_ORDERS, names.CLEAN, names.START_UP, names.MACHINE}


@pytest.fixture
def searched(tmp_path):
    project = Project(tmp_path, FILES)
    assert project.fuzz().status == 0
    return project


def edit(project, name, old, new):
    path = project.folder / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def list_sources(ran):
    return set(dict(ran.report["coverage"]["source_executions"]))


def culprit(ran):
    finding = ran.only("victim")
    assert finding["affected"] == [VICTIM]
    return finding["culprits"][0].partition("::")[2]


def test_only_the_baseline_the_profile_and_one_shape_run_again_unless_fresh_is_given(searched):
    again = searched.fuzz(env={"GITHUB_RUN_ID": "7"})
    assert (again.status, list_sources(again)) == (0, REPEATED_SOURCES), again.output
    assert "unchanged since (6)" in again.output
    assert Phase.FIRST_VALUES in list_sources(searched.fuzz("--fresh"))


def test_an_edited_function_is_searched_and_its_finding_stays_until_it_is_mended(searched):
    edit(searched, "app.py", "return len(settings)", "settings['leaked'] = 1")
    assert culprit(searched.fuzz()) == "test_configures"

    (searched.reports / "report.json").unlink()
    again = searched.fuzz()
    assert (again.status, culprit(again)) == (1, "test_configures")
    assert list_sources(again) == {*REPEATED_SOURCES, names.HISTORY}

    edit(searched, "app.py", "settings['leaked'] = 1", "return 1")
    mended = searched.fuzz()
    assert (mended.status, list(mended.listed("fixed"))) == (0, [again.findings[0]["id"]])


@pytest.mark.parametrize(
    ("name", "old", "new", "blamed"),
    [
        (
            "app.py",
            '_fancy():\n    return "hello"',
            '_fancy():\n    return "hi"',
            "test_sets_fancy",
        ),
        ("wanted.txt", "", "odd", "test_sets_the_wanted_mode"),
    ],
    ids=["code that runs only after a leak", "a file that a test reads"],
)
def test_an_edit_reaches_the_tests_that_depend_on_it(searched, name, old, new, blamed):
    edit(searched, name, old, new)
    assert culprit(searched.fuzz()) == blamed


@pytest.mark.slow
def test_a_variable_reaches_the_tests_that_read_it(searched):
    assert culprit(searched.fuzz(env={"APP_MODE": "odd"})) == "test_sets_the_wanted_mode"


@pytest.mark.slow
def test_a_change_outside_functions_reaches_every_test(searched):
    edit(searched, "app.py", "import os\n", "import os\nLIMIT = 3\n")
    ran = searched.fuzz()
    assert (
        "app.py has changed outside the bodies of its functions" in ran.listed("notes")["history"]
    )
    assert "unchanged since" not in ran.output


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "other", "foreign"])
def test_a_damaged_or_foreign_history_is_discarded_with_a_note(searched, damage):
    path = searched.reports / "report.history.gz"
    document = json.loads(gzip.decompress(path.read_bytes())) | {"setting": "another project's"}
    foreign = gzip.compress(json.dumps(document).encode())
    path.write_bytes(
        {"cut": foreign[:99], "other": gzip.compress(b"[]"), "foreign": foreign}[damage]
    )
    ran = searched.fuzz()
    assert (ran.status, Phase.FIRST_VALUES in list_sources(ran)) == (0, True), ran.output
    assert ran.listed("notes")["history"].startswith("everything is searched anew")
    assert list_sources(searched.fuzz()) == REPEATED_SOURCES


def test_a_secret_is_not_stored_and_does_not_discard_the_history(tmp_path):
    source = """
        import os
        import app
        app.seen["token"] = os.environ["DB_PASSWORD"]
        def test_a():
            app.seen["password"] = os.environ["DB_PASSWORD"] + "hunter2hunter2"
    """
    project = Project(tmp_path, {"app.py": "seen = {}", "test_a.py": source})
    project.fuzz(env={"DB_PASSWORD": "swordfish99"})
    text = gzip.decompress((project.reports / "report.history.gz").read_bytes()).decode()
    assert "seen" in text
    assert "swordfish" not in text
    assert "hunter2" not in text
    assert "unchanged since (1)" in project.fuzz(env={"DB_PASSWORD": "swordfish99"}).output


@pytest.mark.slow
def test_an_edit_that_changes_only_a_secret_named_value_is_pinned_again(tmp_path):
    writer = "import app\ndef test_sets(): app.api_token = {!r}"
    readers = """
        import app
        def test_resets(): app.api_token = None
        def test_victim(): assert app.api_token != "expired"
        def test_resets_again(): app.api_token = None
    """
    files = {
        "app.py": "api_token = None",
        "test_a.py": writer.format("valid"),
        "test_b.py": readers,
    }
    project = Project(tmp_path, files)
    assert project.fuzz().status == 0
    (project.folder / "test_a.py").write_text(writer.format("expired"))
    finding = project.fuzz().only("victim")
    assert (finding["culprits"], finding["found_by"]) == (["test_a.py::test_sets"], names.LEAKS)


@pytest.mark.slow
def test_a_budget_that_cannot_be_enough_is_told_at_once(tmp_path):
    source = """
        import pytest, time

        @pytest.mark.parametrize("n", range(1500))
        def test_busy(n):
            until = time.process_time() + 0.04
            while time.process_time() < until:
                pass
    """
    project = Project(tmp_path, {"test_a.py": source})
    # The budget leaves room for a slow start on a busy machine.
    with project.fuzzing_until("A budget of 90 s cannot be enough", "--budget", 90) as process:
        assert process.poll() is None
    assert process.returncode == 3


def test_addresses_and_scratch_paths_in_leaked_values_do_not_count_as_changes(tmp_path):
    source = """
        import sys, threading
        import app
        def test_registers(): app.by_id[id(app)] = threading.get_ident()
        def test_extends_path(): sys.path.append("plugins")
    """
    project = Project(tmp_path, {"app.py": "by_id = {}", "test_a.py": source})
    project.fuzz()
    assert "unchanged since (2)" in project.fuzz().output
