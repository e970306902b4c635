"""Who is charged for a write that happens somewhere else, or later."""

import sys

import pytest
from projects import needs_kernel_guard

TABLE = "[tool.isolation]\nprotect = ['live']"
APP = """
    import contextlib, os

    def python(*_):
        with contextlib.suppress(Exception):
            open("live", "w")

    def shell(*_):
        os.system("echo x > live")

    def nothing(*_):
        pass
"""
WAYS = ["python", pytest.param("shell", marks=needs_kernel_guard)]


@pytest.fixture
def run(project):
    def run(tests, way, *args, command=("-m", "pytest"), files=()):
        files = {"app.py": APP + f"\n    write = {way}", "live": "live", **dict(files)}
        made = project(TABLE, files | {"test_a.py": tests}, plugins=["xdist"])
        ran = made.named(made.run(sys.executable, "-B", *command, "-rA", *args))
        assert (made.folder / "live").read_text() == "live"
        assert not list(made.temp.glob("isolation-suite-*"))
        return ran

    return run


@pytest.mark.parametrize("way", WAYS)
def test_a_pools_write_is_charged_to_the_test_that_asked(run, way):
    tests = """
        import multiprocessing, pytest, app
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        pools = {}
        multiprocessing.current_process()._config["tempdir"] = "."  # A socket's path must be short.

        def ask(kind, function):
            how, method = kind.split("-")
            context = multiprocessing.get_context(method)
            if how == "process":
                (process := context.Process(target=function)).start()
                return process.join()
            make = {
                "pool": lambda: context.Pool(1),
                "executor": lambda: ProcessPoolExecutor(1, context),
                "threads": lambda: ThreadPoolExecutor(1),
            }
            pools[kind] = pools.get(kind) or make[how]()
            list(pools[kind].map(function, [1]))

        METHODS = ("fork", "spawn", "forkserver")
        KINDS = [f"{how}-{m}" for m in METHODS for how in ("process", "pool", "executor")]
        kinds = pytest.mark.parametrize("kind", [*KINDS, "threads-spawn"])
        @kinds
        def test_first(kind): ask(kind, app.nothing)
        @kinds
        def test_writes(kind): ask(kind, app.write)
        @kinds
        def test_last(kind): ask(kind, app.nothing)
    """
    ran = run(tests, way, "-W", "ignore")
    assert [name.partition("[")[0] for name in ran.failed] == ["test_writes"] * 10
    assert len(ran.passed) == 20
    assert "the run fails" not in ran.output


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "start",
    [
        "threading.Timer(0, later).start()",
        "POOL.submit(later)",
        "subprocess.Popen([sys.executable, '-c', 'import test_a; test_a.later()'], env={})",
    ],
    ids=["timer", "pool", "child"],
)
def test_a_late_write_names_the_test_that_started_it(run, way, start):
    tests = f"""
        import os, subprocess, sys, threading, time, app
        from concurrent.futures import ThreadPoolExecutor
        POOL = ThreadPoolExecutor(1)

        def wait_for(name):
            while not os.path.exists(name): time.sleep(0.01)
        def later():
            wait_for("go"); app.write(); open("done", "w").close()

        def test_starts(): {start}
        def test_innocent(): open("go", "w").close(); wait_for("done")
    """
    ran = run(tests, way, "-W", "ignore")
    assert (ran.status, ran.passed) == (1, {"test_starts", "test_innocent"})
    assert "test_a.py::test_starts: refused write" in ran.output
    assert "during test_a.py::test_innocent, in a thread or child that it started" in ran.output


@pytest.mark.parametrize("way", WAYS)
def test_a_wider_fixtures_teardown_is_named_and_no_test_fails(run, way):
    tests = """
        import pytest, app
        @pytest.fixture(scope="session")
        def tidy():
            yield
            app.write()
        @pytest.fixture
        def own():
            yield
            app.write()
        def test_first(tidy): pass
        def test_own(own): pass
        def test_last(): pass
    """
    ran = run(tests, way)
    assert (ran.failed, ran.passed) == ({"test_own"}, {"test_first", "test_last"})
    assert "the teardown of fixture 'tidy': refused write" in ran.output


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_exit_handler_is_refused_and_fails_the_run(run, way, workers):
    tests = "import atexit, app\ndef test_a(): atexit.register(app.write)"
    ran = run(tests, way, "-n", workers)
    assert (ran.status, ran.passed) == (1, {"test_a"})
    assert "isolation-suite: the run fails after its last test: refused write" in ran.output


@pytest.mark.parametrize("way", WAYS)
def test_the_caller_of_pytest_main_is_free_but_what_the_tests_left_is_not(run, way):
    tests = """
        import atexit, threading, app
        def test_a():
            atexit.register(app.write)
            app.go = threading.Event()
            app.left = threading.Thread(target=lambda: app.go.wait() and app.python())
            app.left.start()
    """
    host = """
        import os, sys, pytest, app
        before = {**os.environ, "PYTEST_VERSION": ""}
        assert pytest.main(sys.argv[1:]) == 0
        assert {**os.environ, "PYTEST_VERSION": ""} == before
        app.go.set(); app.left.join()
        open("live", "a").close()
        assert os.system("touch live") == 0
        print("the caller was free")
    """
    ran = run(tests, way, command=["host.py"], files={"host.py": host})
    assert "the caller was free" in ran.output
    assert ran.output.count("the run fails after its last test") == 2
    assert ran.status == 1


def test_a_child_sees_only_the_variables_that_it_was_given(run):
    tests = """
        import subprocess, sys
        CODE = "import os; print(sorted(set(os.environ) - {'LC_CTYPE'}), os.getenv('PYTHONPATH'))"
        def shown(*command, **env): return subprocess.check_output(command, env=env, text=True)
        def test_python(): assert shown(sys.executable, "-c", CODE) == "[] None\\n"
        def test_path():
            assert shown(sys.executable, "-c", CODE, PYTHONPATH="src") == "['PYTHONPATH'] src\\n"
        def test_other(): assert shown("env") == ""
    """
    assert run(tests, "python").status == 0
