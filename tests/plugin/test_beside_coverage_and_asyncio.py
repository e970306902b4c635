from projects import Project

PLUGINS = ["isolation_suite.plugin.hooks", "pytest_cov.plugin", "pytest_asyncio.plugin"]


def test_the_guard_holds_in_an_async_test_under_coverage(tmp_path):
    source = """
        import asyncio, os, pathlib, pytest
        @pytest.mark.asyncio
        async def test_own(): await asyncio.to_thread(pathlib.Path(os.environ["DATA"]).touch)
        @pytest.mark.asyncio
        async def test_live(): await asyncio.to_thread(pathlib.Path("live").write_text, "x")
    """
    table = '[tool.isolation]\nprotect = ["live"]\npaths.DATA.under = "data"\n'
    files = {"test_a.py": source, "pyproject.toml": table, "live": "real"}
    project = Project(tmp_path, files, plugins=PLUGINS)
    output = project.pytest("--cov=.").output
    assert "FAILED test_a.py::test_live" in output
    assert "1 failed, 1 passed" in output and "TOTAL" in output
    assert (project.folder / "live").read_text() == "real"
