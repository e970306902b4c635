"""A thread or process that keeps pytest from exiting is a finding. One that ends is not."""

import pytest
from projects import Project

LISTENER = """
    import threading

    stop_event = threading.Event()

    def listen():
        stop_event.wait()

    def start_listener():
        stop_event.clear()
        threading.Thread(target=listen, name="listener").start()
"""


@pytest.mark.slow
def test_a_thread_that_a_later_test_stops_is_found_with_its_stack(tmp_path):
    starting = "import app\ndef test_starts(): app.start_listener()\n"
    files = {
        "app.py": LISTENER,
        "test_a.py": starting + "def test_starts_too(): app.start_listener()\n",
        "test_b.py": "import app\ndef test_stops(): app.stop_event.set()\n",
    }
    project = Project(tmp_path, files)
    ran = project.fuzz()
    finding = ran.only("blocked-exit")
    assert (ran.status, finding["culprits"]) == (1, ["test_a.py::test_starts"])
    assert finding["also_leaking"] == ["test_a.py::test_starts_too"]
    assert finding["reproduce"]["args"] == ["test_a.py::test_starts"]
    (state,) = finding["state"]
    assert (state["name"], state["written_at"]) == (
        "thread 'listener'",
        ["app.py:10", "test_a.py:2"],
    )
    for page in (
        ran.output,
        *((project.reports / name).read_text() for name in ("report.html", "report.md")),
    ):
        assert "app.py:6 in listen" in page
    fixed = project.tool("fix", project.reports / "report.json")
    assert "Stop and join thread 'listener', which is started at app.py:10" in fixed.output

    project.write({"app.py": LISTENER.replace('"listener"', '"listener", daemon=True')})
    assert project.replay().status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "culprits", "name"),
    [
        (
            "import multiprocessing, time\ndef test_starts():\n"
            "    multiprocessing.Process(target=time.sleep, args=(3600,), name='idle').start()",
            ["test_a.py::test_starts"],
            "process 'idle'",
        ),
        (
            "import app\napp.start_listener()\ndef test_nothing(): pass",
            ["test_a.py"],
            "thread 'listener'",
        ),
        (
            "import app\nenabled = []\ndef test_enables(): enabled.append(1)\n"
            "def test_nothing(): pass\ndef test_starts(): enabled and app.start_listener()",
            ["test_a.py::test_enables", "test_a.py::test_starts"],
            "thread 'listener'",
        ),
        (
            "import app, concurrent.futures\npool = concurrent.futures.ThreadPoolExecutor(1)\n"
            "def test_first(): app.stop_event.set(); pool.submit(int).result()\n"
            "def test_blocks(): app.stop_event.clear(); pool.submit(app.listen)\n"
            "def test_last(): app.stop_event.set(); pool.submit(int).result()",
            ["test_a.py::test_blocks"],
            "thread 'ThreadPoolExecutor'",
        ),
    ],
    ids=["process", "import", "after another test", "pool"],
)
def test_other_ways_to_block_the_exit(tmp_path, source, culprits, name):
    finding = (
        Project(tmp_path, {"app.py": LISTENER, "test_a.py": source}).fuzz().only("blocked-exit")
    )
    assert (finding["culprits"], finding["state"][0]["name"]) == (culprits, name)


def test_an_idle_pool_worker_costs_no_investigation(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        POOL = ThreadPoolExecutor()
        def test_submits(): assert POOL.submit(int).result() == 0
        def test_other(): pass
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz("--verbose")
    assert (ran.status, "whether pytest exits" in ran.output) == (0, False), ran.output


def test_threads_that_end_before_the_exit_blame_nobody(tmp_path):
    source = """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        import app, pytest

        POOL = ThreadPoolExecutor(1)

        @pytest.fixture(scope="session")
        def listener():
            app.start_listener()
            yield
            app.stop_event.set()

        def test_fixture(listener): pass
        def test_pool(): assert POOL.submit(int).result() == 0
        def test_short_thread(): threading.Thread(target=time.sleep, args=(1.5,)).start()
        def test_daemon(): threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    """
    ran = Project(tmp_path, {"app.py": LISTENER, "test_a.py": source}).fuzz()
    assert (ran.status, ran.findings) == (0, []), ran.output
