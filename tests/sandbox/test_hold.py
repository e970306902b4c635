"""Forking a held job."""

import pytest

from isolation_suite.sandbox.interface import Busy

LISTING = (
    "print(*sorted(p.name for d in ('.', tempfile.gettempdir()) for p in Path(d).glob('*.txt')))"
)


def test_forks_start_on_their_ancestors_memory_and_files(lab):
    lab.write("original.txt")
    first = lab.hold("x = 1; Path('a.txt').touch(); Path(tempfile.gettempdir(), 't.txt').touch()")
    second = lab.hold("x += 1; os.unlink('original.txt'); Path('b.txt').touch()", parent=first)
    run = lab.run("x += 1; os.unlink('a.txt'); Path('c.txt').touch(); print(x)", parent=second)
    assert run.output() == "3\n"
    assert lab.changes(run) == {"b.txt": "CREATED", "c.txt": "CREATED", "original.txt": "DELETED"}
    run.close()
    assert lab.say(LISTING, parent=second) == "a.txt b.txt t.txt"
    assert lab.say(LISTING, parent=first) == "a.txt original.txt t.txt"
    assert lab.say("print(x)", parent=second) == "2"
    assert lab.say(LISTING) == "original.txt"


def test_a_fork_keeps_the_folder_and_gets_its_own_variables(lab):
    held = lab.hold("os.mkdir('sub'); os.chdir('sub'); os.environ['A'] = 'parent'")
    code = "Path('f').touch(); print(os.environ['A'], os.environ['B'])"
    run = lab.run(code, parent=held, env={"B": "child"})
    assert run.output() == "parent child\n"
    assert lab.changes(run) == {"sub": "CREATED", "sub/f": "CREATED"}


def test_a_run_can_follow_a_fork_whose_parent_has_closed(lab):
    held = lab.hold("Path('a.txt').touch()")
    run = lab.run("Path('b.txt').touch()", parent=held)
    held.close()
    assert lab.say(LISTING, after=run) == "a.txt b.txt"


def test_closing_a_parent_leaves_its_running_fork_alone(lab):
    held = lab.hold("Path('a.txt').write_text('kept')")
    code = """
        import time
        while not Path(os.environ["ISOLATION_SUITE_EXCHANGE"], "go").exists():
            time.sleep(0.01)
        print(Path("a.txt").read_text())
    """
    run = lab.start(code, parent=held)
    held.close()
    (run.folder / "go").touch()
    assert (run.wait(30), run.output()) == (0, "kept\n")
    with pytest.raises(Busy):
        lab.start(parent=held)


def test_overlay_forks_run_at_once_on_the_same_port(make_lab):
    lab = make_lab("overlay")
    held = lab.hold("import socket, signal")
    listening = lab.start(
        "s = socket.create_server(('127.0.0.1', 8123)); print(flush=True); signal.pause()",
        parent=held,
    )
    while not listening.output():
        assert listening.wait(0.01) is None
    lab.run("socket.create_server(('127.0.0.1', 8123))", parent=held)


def test_a_copy_serves_one_fork_at_a_time(make_lab):
    lab = make_lab("copy")
    held = lab.hold()
    first = lab.start("import signal; signal.pause()", parent=held)
    with pytest.raises(Busy):
        lab.start(parent=held)
    first.kill()
    lab.run(parent=held)


def test_an_ended_fork_keeps_its_files_while_others_run(lab):
    held = lab.hold()
    first, second = (lab.run(f"Path('{name}.txt').touch()", parent=held) for name in "ab")
    assert (lab.changes(first), lab.changes(second)) == ({"a.txt": "CREATED"}, {"b.txt": "CREATED"})
    assert lab.say(LISTING, after=first) == "a.txt"
    assert lab.say(LISTING, after=second) == "b.txt"


def test_a_suite_that_forbids_sockets_can_be_held(lab):
    held = lab.hold("import socket; socket.socket = None")
    assert lab.say("print(socket.socket)", parent=held) == "None"


def test_captured_output_is_not_shared_between_forks(lab):
    held = lab.hold(
        """
        saved, capture = os.dup(1), tempfile.TemporaryFile(buffering=0)
        os.dup2(capture.fileno(), 1)
        os.write(1, b"parent ")
        null = open(os.devnull)
        """
    )
    for word in ("one", "two"):
        code = f"os.write(1, b'{word}'); capture.seek(0); os.write(saved, capture.read())"
        assert lab.say(code, parent=held) == f"parent {word}"
    assert held.output() == ""


def test_an_unsound_fork_is_declined(lab):
    for code in (
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import faulthandler; faulthandler.dump_traceback_later(99)",  # A native thread.
        "os.posix_spawnp('sleep', ['sleep', '99'], os.environ)",
        "file = open('entry.py')",
        "import sqlite3; db = sqlite3.connect('db'); db.execute('create table t(x)')",
        "import socket; s = socket.socket()",
        "os.pipe()",
        "import mmap; memory = mmap.mmap(-1, 10)",
        "os.closerange(3, 1000)",
    ):
        assert lab.say(f"{code}\nprint(hold())") == "False", code


def test_a_pool_that_stops_for_forks_is_no_obstacle(lab):
    pytest.importorskip("numpy")
    product = "print((numpy.ones((200, 200)) @ numpy.ones((200, 200)))[0, 0])"
    held = lab.hold(f"import numpy; {product}")
    assert lab.say(product, parent=held) == "200.0"


def test_random_repeats_in_forks_only_if_it_was_seeded(lab):
    def draws(setup):
        held = lab.hold(parent=lab.hold(f"import random; {setup}"))
        return {lab.say("print(random.random())", parent=held) for _ in range(3)}

    assert len(draws("[random.random() for _ in range(5000)]")) == 3
    assert draws("random.seed(1); random.random()") == {"0.8474337369372327"}
