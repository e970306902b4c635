"""A repository whose services each have a table."""

import pytest

TABLE = """
    [tool.isolation]
    protect = ["var"]
    paths.DATABASE = {{ under = "{name}.db" }}
"""
TESTS = """
    import contextlib, os, pathlib, isolation_suite
    HERE = pathlib.Path(__file__).parents[1]
    AT_IMPORT = os.environ["DATABASE"]
    def test_{name}_writes():
        with contextlib.suppress(Exception):
            (HERE / "var/live").write_text("dead")
    def test_{name}_is_bound(at_conftest):
        assert at_conftest == AT_IMPORT == os.environ["DATABASE"]
        assert AT_IMPORT.endswith("/{name}.db")
    def test_{name}_has_its_own_project():
        isolation_suite.assert_test_write_isolated(HERE / "test_output/file")
"""
CONFTEST = """
    import os, pytest
    SEEN = os.environ["DATABASE"]
    @pytest.fixture
    def at_conftest(): return SEEN
"""


def service(name, folder="services"):
    files = {"pyproject.toml": TABLE, "var/live": "live", f"tests/test_{name}.py": TESTS}
    files["tests/conftest.py"] = CONFTEST
    return {f"{folder}/{name}/{path}": text.format(name=name) for path, text in files.items()}


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["services"],
        ["services/other", "services/mem", "services/bare"],
        ["services/bare", "services/mem/tests/test_mem.py", "services/other"],
        ["-n", "2"],
    ],
    ids=" ".join,
)
def test_every_test_is_under_the_table_above_it(project, args):
    files = {**service("mem"), **service("other"), "services/bare/test_b.py": "def test_b(): pass"}
    made = project("", files, plugins=["xdist"])
    before = made.fingerprint()
    ran = made.outcomes("--import-mode=importlib", *args)
    assert (ran.failed, len(ran.passed)) == ({"test_mem_writes", "test_other_writes"}, 5), (
        ran.output
    )
    assert made.fingerprint() == before


def test_a_table_that_only_collection_leads_to(project):
    made = project("", service("mem", "../elsewhere"))
    (made.folder / "linked").symlink_to("../elsewhere")
    ran = made.outcomes()
    assert (ran.failed, len(ran.passed)) == ({"test_mem_writes"}, 2), ran.output
    assert (made.folder / "linked/mem/var/live").read_text() == "live"


def test_a_mistyped_table_stops_only_the_tests_beneath_it(project):
    broken = "[tool.isolation]\nprotcet = []"
    files = {"samples/pyproject.toml": broken, "test_a.py": "def test_a(): pass"}
    made = project("", files)
    assert made.pytest().status == 0
    made.write({"samples/test_b.py": "open('imported', 'w')"})
    ran = made.pytest()
    assert (ran.status, "Did you mean 'protect'" in ran.output) == (2, True)
    assert not (made.folder / "imported").exists()
