"""What jobs do to files, what is reported of it, and that none of it is real."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from isolation_suite.model.files import FileEffect

PRODUCER = """
import os, select, sys
count = 0
while not select.select([0], [], [], 0.002)[0]:
    count += 1
    with open(sys.argv[1], "a") as file:
        file.write(f"{count}\\n")
    if count == 1:
        print(flush=True)
print(count)
"""


def test_each_kind_of_change_is_told_apart(lab):
    for name in ("edited", "sly", "restored", "mode", "opened", "gone", "tree/a/b", "redone/old"):
        lab.write(name, "1")
    before = lab.fingerprint()
    process = lab.run(
        """
        import shutil
        Path("edited").write_text("22")
        Path("sly").write_text("2"); os.utime("sly", (1e9, 1e9))
        Path("restored").write_text("2"); Path("restored").write_text("1")
        os.chmod("mode", 0o600)
        open("opened", "r+").close()
        os.unlink("gone")
        shutil.rmtree("tree")
        shutil.rmtree("redone"); os.mkdir("redone"); Path("redone/new").touch()
        Path("brief").touch(); os.unlink("brief")
        os.symlink("edited", "link")
        os.mkdir(".pytest_cache"); Path(".pytest_cache/x").touch()
        Path.home().joinpath("rc").touch()
        """
    )
    assert lab.changes(process) == {
        "edited": "CONTENT",
        "sly": "CONTENT",
        "restored": "MTIME",
        "mode": "MODE",
        "gone": "DELETED",
        "tree": "DELETED",
        "tree/a": "DELETED",
        "tree/a/b": "DELETED",
        "redone/old": "DELETED",
        "redone/new": "CREATED",
        "link": "CREATED",
        f"../{lab.home.name}/rc": "CREATED",
    }
    lab.sandbox.close()
    assert lab.fingerprint() == before


def test_temp_files_are_private_and_marked(lab):
    (lab.temp / "outside").touch()
    process = lab.run(
        """
        temp = Path(tempfile.gettempdir())
        assert (temp / "outside").exists()
        (temp / "left").touch()
        (temp / "pytest-of-me" / "deep").mkdir(parents=True)
        """
    )
    [change] = process.changes()
    assert (change.path, change.change) == (str(lab.temp / "left"), FileEffect.CREATED)
    assert change.temporary
    assert not (lab.temp / "left").exists()


def test_a_second_run_takes_over_the_files_and_answers_for_its_own_changes(lab):
    first = lab.run(
        """
        os.mkdir("made"); Path("kept").write_text("1"); Path("edited").write_text("1")
        Path("again").write_text("1"); Path(tempfile.gettempdir(), "t").touch()
        """
    )
    code = """
        os.rename("made", "moved"); Path("edited").write_text("2")
        Path("again").write_text("1"); os.utime("again", (5, 5))
        assert Path(tempfile.gettempdir(), "t").exists()
    """
    second = lab.run(code, after=first)
    expected = {"made": "DELETED", "moved": "CREATED", "edited": "CONTENT", "again": "MTIME"}
    assert lab.changes(second) == expected
    assert lab.changes(first) == dict.fromkeys(["made", "kept", "edited", "again"], "CREATED")


def test_canonical_files_survive_every_writer_while_a_producer_runs(lab):
    text, live = lab.write("var/snapshot.json", "{}"), lab.write("var/live.log")
    outside = lab.root / "elsewhere" / "data"
    outside.parent.mkdir()
    outside.write_text("{}")
    database = lab.project / "var/graph.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("create table t(x)")

    def state():
        return [
            (p.read_bytes(), p.stat().st_mtime_ns, p.stat().st_mode)
            for p in (text, outside, database)
        ]

    before = state()
    command = [sys.executable, "-c", PRODUCER, live]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as producer:
        producer.stdout.readline()
        lab.open(protect=(lab.project / "var", outside))
        process = lab.run(
            f"""
            import contextlib, sqlite3, subprocess, time
            for path in ({str(text)!r}, {str(outside)!r}, "var/snapshot.json"):
                with contextlib.suppress(OSError):
                    Path(path).write_text("python")
                with contextlib.suppress(OSError):
                    os.utime(path, (0, 0))
                shell = 'echo shell >> "$1"; touch "$1"; chmod 600 "$1"; truncate -s1 "$1"'
                subprocess.run(["sh", "-c", shell, "sh", path])
            for path in ({str(database)!r}, "var/graph.db"):
                with contextlib.suppress(sqlite3.Error), sqlite3.connect(path) as connection:
                    connection.execute("insert into t values (1)")
            assert open("var/live.log", "r+").read()
            time.sleep(0.03)
            """
        )
        changes = lab.changes(process)
        overwriting = lab.run("import time; Path('var/live.log').write_text('x'); time.sleep(0.03)")
        assert lab.changes(overwriting) == {"var/live.log": "CONTENT"}
        count = int(producer.communicate()[0])
    changes.pop("../elsewhere/data", None)  # A copy refuses this write, and a layer takes it.
    assert changes == {"var/snapshot.json": "CONTENT", "var/graph.db": "CONTENT"}
    assert state() == before
    assert live.read_text().split() == [str(number + 1) for number in range(count)]


def test_embedded_chroma_writes_only_to_disposable_files(lab):
    pytest.importorskip("chromadb")
    store = lab.project / "store"
    store.mkdir()
    process = lab.run(
        f"""
        import chromadb, contextlib
        chromadb.PersistentClient("store").create_collection("relative")
        with contextlib.suppress(Exception):
            chromadb.PersistentClient({str(store)!r}).create_collection("absolute")
        assert not hold()
        """
    )
    assert lab.changes(process)["store/chroma.sqlite3"] == "CREATED"
    assert list(store.iterdir()) == []


def test_protected_paths_may_be_files_links_or_missing(lab):
    (lab.home / "store").mkdir()
    (lab.home / "store/db").write_text("real")
    (lab.home / ".app").symlink_to(lab.home / "store")
    (lab.home / "rc").write_text("real")
    (lab.project / "inward").symlink_to(lab.write("target", "real"))
    before = lab.fingerprint()
    lab.open(protect=(lab.home / ".app", lab.home / "rc", lab.home / "not/yet"))
    process = lab.run(
        """
        for path in (Path.home() / ".app/db", Path.home() / "rc", Path("inward")):
            assert path.read_text() == "real"
            path.write_text("test")
        (Path.home() / "not/yet").mkdir(parents=True)
        """
    )
    assert {(change.path, change.change) for change in process.changes()} == {
        (str(lab.home / "store/db"), FileEffect.CONTENT),
        (str(lab.home / "rc"), FileEffect.CONTENT),
        (str(lab.project / "target"), FileEffect.CONTENT),
        (str(lab.home / "not"), FileEffect.CREATED),
        (str(lab.home / "not/yet"), FileEffect.CREATED),
    }
    assert lab.fingerprint() == before


def test_a_huge_protected_file_costs_nothing(lab):
    os.truncate(lab.write("huge"), 1 << 36)
    lab.open(protect=(lab.project / "huge",))
    assert lab.run("assert open('huge', 'rb').read(1) == bytes(1)").changes() == []


def test_bytecode_is_shared_only_for_untouched_sources(lab):
    lab.write("plain.py", "x = 1")
    lab.write("edited.py", "x = 1")
    code = "Path('edited.py').write_text('x = 2'); os.utime('edited.py', (1e9, 1e9))"
    held = lab.hold(f"{code}; import plain, edited")
    lab.say(parent=held)
    held.close()
    check = "print(len(list(Path('__pycache__').glob('plain.*')))); import edited; print(edited.x)"
    assert lab.say(check).split() == ["1", "1"]
    assert not (lab.project / "__pycache__").exists()


SURVEY = """
def survey():
    return {
        str(p): (p.lstat().st_mode, p.is_file() and p.read_text())
        for p in Path("d").rglob("*")
    }
"""
MEDDLE = """
import contextlib, random, shutil
rng = random.Random({seed})
def name():
    return Path("d", *rng.choices("abc", k=rng.randint(1, 3)))
for step in range(25):
    with contextlib.suppress(OSError):
        rng.choice([
            lambda: name().write_text(f"{seed} {{step}}"),
            lambda: name().mkdir(parents=True),
            lambda: name().unlink(),
            lambda: shutil.rmtree(name()),
            lambda: name().rename(name()),
            lambda: name().chmod(rng.choice([0o700, 0o555])),
        ])()
print(survey())
"""


@pytest.mark.parametrize("padding", [0, 450], ids=["small", "watched"])
def test_random_meddling_is_reported_exactly_and_rolled_back(lab, padding):
    rng = random.Random(padding)
    for top in "ab":
        for middle in "abc":
            lab.write(f"d/{top}/{middle}/{rng.choice('abc')}", "original")
    for number in range(padding):
        lab.write(f"padding/{number}")
    start = eval(lab.say(SURVEY + "print(survey())"))
    held = lab.hold(SURVEY + MEDDLE.format(seed=-1))
    held_state = eval(lab.say("print(survey())", parent=held))
    for seed in range(12):
        process = lab.run(MEDDLE.format(seed=seed), parent=held)
        end = eval(process.output())
        differing = {n for n in start | end if start.get(n, [0, 0])[1] != end.get(n, [0, 0])[1]}
        differing |= start.keys() ^ end.keys()
        changes = lab.changes(process)
        assert {n for n in changes if changes[n] not in ("MTIME", "MODE")} == differing
        process.close()
        assert eval(lab.say("print(survey())", parent=held)) == held_state
    held.close()
    assert eval(lab.say(SURVEY + "print(survey())")) == start
