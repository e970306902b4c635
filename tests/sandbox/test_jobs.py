"""Starting, ending and hearing from jobs."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.sandbox.choose import open_sandbox
from isolation_suite.sandbox.inside.supervisor import TAIL


def test_each_way_of_ending_gives_its_status(lab):
    endings = {
        "status = 3": 3,
        "sys.exit(4)": 4,
        "os._exit(5)": 5,
        "os.closerange(0, 1000); status = 6": 6,
        "os.kill(os.getpid(), 15)": -signal.SIGTERM,
        "os.killpg(0, 9)": -signal.SIGKILL,
        "input()": 1,
    }
    processes = {code: lab.start(code) for code in endings}
    assert {code: process.wait(30) for code, process in processes.items()} == endings
    assert "EOFError" in processes["input()"].output()


def test_a_job_answers_through_its_exchange_folder(lab):
    process = lab.run("Path(os.environ['ISOLATION_SUITE_EXCHANGE'], 'answer').write_text('42')")
    assert (process.folder / "answer").read_text() == "42"
    assert process.changes() == []


def test_only_the_end_of_the_output_is_kept(lab):
    process = lab.run("for _ in range(50): os.write(1, b'x' * 2**20)\nos.write(2, b'the end')")
    assert process.output() == "x" * (TAIL - 7) + "the end"
    assert sum(file.stat().st_size for file in process.folder.iterdir()) < 6 * TAIL


def test_a_hanging_job_can_be_killed_from_another_thread(lab):
    process = lab.start("import signal; signal.signal(15, signal.SIG_IGN); signal.pause()")
    assert process.wait(0.05) is None
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(process.wait, 30)
        process.kill()
        assert waiting.result() == -signal.SIGKILL


def test_hash_seeds_hold_in_forks_and_in_new_interpreters(lab):
    code = "print(hash('a'))"
    forked = [lab.say(code, seed=seed) for seed in (0, 1, 2, 3, 0)]
    assert len(set(forked)) == 4
    assert forked[0] == forked[4]
    assert lab.say(argv=("-c", code), seed=1) == forked[1]


def test_an_old_zygote_outlasts_its_running_jobs(lab):
    held = lab.hold()
    for seed in (1, 2, 3):
        lab.say(seed=seed)
    assert lab.say("print('still here')", parent=held) == "still here"


def test_the_environment_is_that_of_a_plain_run(lab, monkeypatch):
    dropped = ["PYTEST_XDIST_WORKER", "TEST_WORKER_INDEX", "ISOLATION_SUITE_OTHER"]
    for name in dropped:
        monkeypatch.setenv(name, "1")
    lab.run(
        f"""
        assert not {{"PYTEST_CURRENT_TEST", "PYTEST_VERSION", *{dropped}}} & set(os.environ)
        assert os.environ["EXTRA"] == "yes"
        assert os.environ["PATH"].split(":")[0] == {os.path.dirname(sys.executable)!r}
        assert sys.executable == {sys.executable!r}
        assert sys.path[0] == os.getcwd() == os.environ["PWD"]
        assert os.getpid() != 1 and os.getuid() == {os.getuid()}
        """,
        env={"EXTRA": "yes"},
    )


def test_runs_on_the_same_files_have_different_pids(lab):
    first = lab.run("print(os.getpid())")
    pid = first.output().strip()
    assert lab.say("print(os.getpid())", after=first) != pid


def test_jobs_from_several_threads_do_not_mix(lab):
    lab.open()

    def run(number):
        return lab.say(f"open('log', 'a').write('{number}'); print(open('log').read())")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(24))) == [str(number) for number in range(24)]


def test_an_interpreter_that_cannot_run_the_entry_speaks_for_itself(lab):
    lab.open().close()
    lab.write("entry.py", "import no_such_requirement")
    with pytest.raises(UsageError, match="No module named 'no_such_requirement'"):
        lab.open()
    with pytest.raises(UsageError, match=r"cannot run .*missing.*--python"):
        lab.open(python=lab.root / "missing")
    old = lab.write("old/sitecustomize.py", "import sys; sys.version_info = (3, 8, 0)")
    python = lab.write("python", f'#!/bin/sh\nPYTHONPATH="{old.parent}" exec {sys.executable} "$@"')
    python.chmod(0o755)
    with pytest.raises(UsageError, match=r"Python 3\.8 is too old"):
        lab.open(python=python)
    assert list(lab.temp.iterdir()) == []


def test_windows_is_pointed_to_wsl(make_lab, monkeypatch):
    site = make_lab(None).site()
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="WSL"):
        patch.setattr(sys, "platform", "win32")
        open_sandbox(site, None)
