import pytest

TABLE = """
    [tool.isolation.paths.SNAPSHOT]
    under = "state/snapshot.json"
    resolved = "app:%s"
"""
APP = """
    import functools, os

    class Config:
        assigned = None

        @property
        def path(self):
            return self.assigned or os.environ["SNAPSHOT"]

    config = Config()

    @functools.cache
    def cached():
        return os.environ["SNAPSHOT"]
"""
CONFTEST = "import os; open(os.environ['SNAPSHOT'], 'x').close(); print(os.environ['SNAPSHOT'], file=open('seen', 'a'))"  # noqa: E501


def test_four_workers_and_a_replacement_have_their_own_paths(project):
    test = """
        import os, app
        def test_path():
            assert f"worker-{os.environ['PYTEST_XDIST_WORKER'][2:]}/" in app.config.path
    """
    crash = (
        "import os\ndef test_crash(): os._exit(1)\ndef test_after(): pass\ndef test_last(): pass"
    )
    files = {"app.py": APP, "conftest.py": CONFTEST, "test_a.py": test, "test_crash.py": crash}
    made = project(TABLE % "config.path", files, plugins=["xdist"])
    ran = made.pytest("-n4", "--dist=each", "test_a.py", env={"SNAPSHOT": "production.json"})
    assert "4 passed" in ran.output
    seen = [line.split("/")[-4:-2] for line in (made.folder / "seen").read_text().split()]
    assert len({root for root, _ in seen}) == 1
    assert sorted(name for _, name in seen) == ["controller", *(f"worker-{n}" for n in range(4))]
    assert made.outcomes("-n1", "test_crash.py").failed == {"test_crash"}
    assert "/worker-1/" in (made.folder / "seen").read_text().split()[-1]
    assert not list(made.temp.glob("isolation-suite-*"))


def test_children_keep_overrides_and_nested_runs_have_their_own_root(project):
    test = """
        import os, subprocess, sys
        def test_child():
            code = "import os, sitecustomize as s; print(os.environ['SNAPSHOT'], s.MINE)"
            env = {**os.environ, "SNAPSHOT": "given"}
            assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"given 1\\n"
        def test_nested():
            subprocess.run([sys.executable, "-m", "pytest", "-k", "child"], check=True)
    """
    files = {"app.py": APP, "conftest.py": CONFTEST, "test_a.py": test}
    made = project(
        TABLE % "cached", files | {"own/sitecustomize.py": "MINE = 1"}, plugins=["xdist"]
    )
    assert made.pytest("-n1", env={"PYTHONPATH": str(made.folder / "own")}).status == 0
    roots = [line.split("/")[-4] for line in (made.folder / "seen").read_text().split()]
    assert roots[0] == roots[1] != roots[2]


def test_only_the_test_that_moves_a_path_fails(project):
    test = """
        import os, pytest, app
        def test_patched(monkeypatch): monkeypatch.setenv("SNAPSHOT", "/elsewhere")
        def test_inside(): app.config.assigned = os.environ["SNAPSHOT"] + "2"
        def test_moves(tmp_path): app.config.assigned = tmp_path / "x"
        def test_later(): pass
        def test_repairs(): app.config.assigned = None
        def test_other_worker(): app.config.assigned = app.config.path.replace("r-0", "r-01")
        def test_repairs_again(): app.config.assigned = None
        def test_unsets(): del os.environ["SNAPSHOT"]
        def test_last(): pass
    """
    ran = project(TABLE % "config.path", {"app.py": APP, "test_a.py": test}).outcomes()
    assert ran.failed == {"test_moves", "test_other_worker", "test_unsets"}
    assert "<run>/worker-0/state/snapshot.json2 -> " in ran.output


def test_a_path_moved_by_an_import_fails_the_run_and_no_test(project):
    test = "import app\napp.config.assigned = '/x'\ndef test_a(): pass"
    ran = project(TABLE % "config.path", {"app.py": APP, "test_a.py": test}).outcomes()
    assert (ran.status, ran.passed) == (1, {"test_a"})
    assert "before any test: app:config.path left" in ran.output


def test_checking_imports_nothing_and_warms_no_cache(project):
    test = """
        import sys
        def test_first(): pass
        def test_not_imported():
            assert "app" not in sys.modules
            import app
        def test_cold_then_poisoned(monkeypatch):
            import app
            monkeypatch.setenv("SNAPSHOT", "/elsewhere")
            assert app.cached() == "/elsewhere"
    """
    ran = project(TABLE % "cached", {"app.py": APP, "test_a.py": test}).outcomes()
    assert ran.failed == {"test_cold_then_poisoned"}
    assert "3 passed, 1 error" in ran.output


@pytest.mark.parametrize(("first_line", "status"), [("import app", 4), ("", 1)])
def test_a_wrong_attribute_names_its_key(project, first_line, status):
    files = {"app.py": APP, "test_a.py": first_line + "\ndef test_a(): pass"}
    ran = project(TABLE % "config.pth", files).pytest()
    assert ran.status == status
    assert "tool.isolation.paths.SNAPSHOT.resolved" in ran.output
    assert "Did you mean 'path'?" in ran.output


def test_a_failed_removal_is_reported(project):
    test = """
        import shutil
        def test_a():
            def refuse(path): raise OSError("busy")
            shutil.rmtree = refuse
    """
    ran = project("[tool.isolation.paths.A]\nunder = 'a'", {"test_a.py": test}).pytest()
    assert "could not remove" in ran.output


def test_unconfigured_and_named_twice_it_creates_and_imports_nothing(project):
    test = """
        import os, sys
        def test_a():
            assert not os.listdir(os.environ["TMPDIR"])
            heavy = {"hypothesis", "rich", "msgspec", "chromadb"}
            assert "isolation_suite.plugin.fileevents" not in sys.modules
            assert not heavy & set(sys.modules)
            loader = sys.modules["isolation_suite.plugin.session"].__loader__
            assert type(loader).__name__ == "SourceFileLoader", "pytest rewrote it"
    """
    made = project("", {"test_a.py": test})
    assert made.pytest("-p", "isolation_suite.plugin.hooks", "-W", "error").status == 0


def test_a_variable_can_hold_a_url(project):
    table = "[tool.isolation.paths.DATABASE_URL]\nunder = 'app.db'\ntemplate = '%s'"
    test = """
        import os, isolation_suite
        def test_bound():
            assert os.environ["DATABASE_URL"] == f"duckdb:///{isolation_suite.worker_folder()}/app.db?a=1"
        def test_moves(): os.environ["DATABASE_URL"] = "postgresql://me:hunter2@db/shop"
    """
    ran = project(table % "duckdb:///{path}?a=1", {"test_a.py": test}).outcomes("--tb=short")
    assert (ran.failed, ran.passed) == ({"test_moves"}, {"test_bound"})
    assert "<run>/worker-0/app.db -> postgresql://db/shop" in ran.output


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_rerun_forgives_no_breach(project, workers):
    test = "import app\ndef test_moves(): app.config.assigned = '/elsewhere'"
    files = {"app.py": APP, "test_a.py": test}
    made = project(TABLE % "config.path", files, plugins=["rerunfailures", "xdist"])
    ran = made.pytest("--reruns", "1", "-n", workers)
    assert ran.status == 1
    assert "test_a.py::test_moves: app:config.path left this worker's folder" in ran.output
