"""Tests see what plain pytest sees in HOME and the temp directory, and cannot change it."""

import stat
import threading

import pytest
from projects import Project

from isolation_suite.errors import Stopped
from isolation_suite.model.files import FileEffect
from isolation_suite.sandbox.copy import blueprint, tree
from isolation_suite.sandbox.interface import Job

LARGE_FILE_SIZE = 3 << 20
ROOT_EXPRESSIONS = {"home": "Path.home()", "temp": "Path(tempfile.gettempdir())"}


def create_files(root):
    (root / ".cache/app").mkdir(parents=True)
    (root / ".cache/app/model.bin").write_bytes(bytes(LARGE_FILE_SIZE))
    (root / ".cache/app/index").write_text("real")
    (root / "many/deep").mkdir(parents=True)
    for index in range(1200):
        (root / f"many/{index}").touch()
    (root / "many/deep/last").write_text("real")


@pytest.mark.parametrize("root_name", ROOT_EXPRESSIONS)
def test_existing_files_are_visible_and_safe(lab, root_name):
    root = getattr(lab, root_name)
    create_files(root)
    lab.open()
    process = lab.run(f"""
        import contextlib, subprocess
        root = {ROOT_EXPRESSIONS[root_name]}
        assert (root / ".cache/app/model.bin").stat().st_size == {LARGE_FILE_SIZE}
        assert len(os.listdir(root / "many")) == 1201
        assert subprocess.check_output(["cat", root / "many/deep/last"]) == b"real"
        assert (root / ".cache/app/index").read_text() == "real"
        (root / ".cache/app/index").write_text("test")
        (root / ".cache/app/new").touch()
        for name in ("many/deep/last", ".cache/app/model.bin"):
            with contextlib.suppress(OSError):
                (root / name).write_text("test")
    """)
    changes = {change.path: change.change for change in process.changes()}
    assert changes[str(root / ".cache/app/index")] is FileEffect.CONTENT
    assert changes[str(root / ".cache/app/new")] is FileEffect.CREATED
    assert [(root / name).read_text() for name in (".cache/app/index", "many/deep/last")] == [
        "real"
    ] * 2
    assert (root / ".cache/app/model.bin").stat().st_size == LARGE_FILE_SIZE
    assert not (root / ".cache/app/new").exists()


def test_files_around_the_project_are_visible(lab):
    (lab.root / "model.bin").write_text("real")
    assert lab.say("print(Path('../model.bin').read_text())") == "real"


def test_a_cache_directory_named_by_a_variable_is_visible(lab, monkeypatch):
    cache = lab.home / "elsewhere"
    cache.mkdir()
    (cache / "model.bin").write_text("real")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    lab.open()
    lab.run("""
        model = Path(os.environ["XDG_CACHE_HOME"], "model.bin")
        assert model.read_text() == "real"
        model.write_text("test")
    """)
    assert (cache / "model.bin").read_text() == "real"


@pytest.mark.slow
def test_a_search_sees_a_downloaded_file_and_lists_a_write_to_it(tmp_path, sandbox):
    source = """
        import contextlib, pathlib, tempfile
        import pytest

        ROOTS = tempfile.gettempdir(), pathlib.Path.home()
        MODELS = [pathlib.Path(root, "model.bin") for root in ROOTS]
        seen = []

        def test_victim(): assert not seen

        @pytest.mark.skipif(not all(map(pathlib.Path.exists, MODELS)), reason="no model")
        def test_culprit(): seen.append(1)

        def test_overwrites():
            with contextlib.suppress(OSError):
                MODELS[0].write_text("test")
    """
    project, temp = Project(tmp_path, {"test_a.py": source}), tmp_path / "temp"
    temp.mkdir()
    for directory in (temp, project.home):
        (directory / "model.bin").write_bytes(bytes(LARGE_FILE_SIZE))
    ran = project.fuzz("--sandbox", sandbox, env={"TMPDIR": str(temp)})
    assert ran.only("victim")["culprits"] == ["test_a.py::test_culprit"]
    assert f"writes to {temp}/model.bin" in ran.listed("unchecked")["test_a.py::test_overwrites"]


def test_no_entry_of_a_copy_lies_below_a_link(lab, monkeypatch):
    """Making it would write to the real directory."""
    lab.write("node_modules/.cache/index")
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.project / "node_modules/.cache"))
    entries = blueprint.Blueprint(lab.site()).entries
    linked = f"{blueprint.ROOT}{lab.project}/node_modules"
    assert stat.S_ISLNK(entries[linked].mode)
    assert f"{linked}/.cache" not in entries


def test_bulk_data_is_linked_to_and_not_copied(lab, monkeypatch):
    monkeypatch.setattr(blueprint, "LARGEST", 1000)
    for name in ("data/a.bin", "data/b.bin", "data/app.sqlite3", "data/load.py", "small/a.txt"):
        lab.write(name, "x" * (20 if name.startswith("small") else 600))
    entries = blueprint.Blueprint(lab.site()).entries
    prefix = f"{blueprint.ROOT}{lab.project}/"
    links = [
        name
        for name, entry in entries.items()
        if stat.S_ISLNK(entry.mode) and name.startswith(prefix)
    ]
    assert sorted(name.removeprefix(prefix) for name in links) == ["data/a.bin", "data/b.bin"]


def test_many_bulk_files_share_the_link_to_their_directory(lab, monkeypatch):
    monkeypatch.setattr(blueprint, "LARGEST", 1000)
    monkeypatch.setattr(blueprint, "_MOST_FILE_LINKS", 2)
    for name in ("data/raw/a.bin", "data/raw/b.bin", "data/live/c.bin", "data/live/app.db"):
        lab.write(name, "x" * 600)
    entries = blueprint.Blueprint(lab.site()).entries
    prefix = f"{blueprint.ROOT}{lab.project}/data/"
    is_link = {
        name.removeprefix(prefix): stat.S_ISLNK(entry.mode)
        for name, entry in entries.items()
        if name.startswith(prefix)
    }
    assert is_link == {"raw": True, "live": False, "live/c.bin": True, "live/app.db": False}


def test_closing_stops_a_copy_in_progress_and_leaves_no_files(make_lab, monkeypatch):
    lab = make_lab("copy")
    for index in range(50):
        lab.write(f"data/{index}")
    opened, is_copying, copied, errors = lab.open(), threading.Event(), [], []
    copy_file = tree._copy

    def copy_once_closing(*arguments):
        is_copying.set()
        opened.closing.wait()
        copied.append(copy_file(*arguments))

    def start_job():
        with pytest.raises(Stopped) as caught:
            opened.start(Job(b"", 0))
        errors.append(caught.value)

    monkeypatch.setattr(tree, "_copy", copy_once_closing)
    thread = threading.Thread(target=start_job)
    thread.start()
    assert is_copying.wait(60)
    opened.close()
    thread.join()
    assert (len(errors), len(copied)) == (1, 1)
    assert list(lab.temp.iterdir()) == []
