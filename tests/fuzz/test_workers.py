import pytest
from projects import Project

XDIST = ["xdist.plugin"]
STORE = """
    import os, sqlite3, tempfile, pytest
    @pytest.fixture
    def db():
        db = sqlite3.connect(os.path.join(tempfile.gettempdir(), {name}), isolation_level=None)
        db.execute("create table if not exists members (name)")
        db.execute("delete from members")
        yield db
        db.execute("delete from members")
"""
MEMBER = """
    import pytest
    {mark}
    def test_{name}(db):
        db.execute("insert into members values ('{name}')")
        assert db.execute("select * from members").fetchall() == [("{name}",)]
"""


def roster(tmp_path, name='"roster.db"', mark=""):
    files = {f"test_{n}.py": MEMBER.format(name=n, mark=mark) for n in "ab"}
    return Project(tmp_path, {"conftest.py": STORE.format(name=name), **files}, plugins=XDIST)


@pytest.mark.slow
def test_a_shared_database_fails_every_replay_though_timing_would_hide_it(tmp_path):
    project = roster(tmp_path)
    finding = project.fuzz().only("worker-collision")
    assert sorted(finding["culprits"] + finding["affected"]) == [
        "test_a.py::test_a",
        "test_b.py::test_b",
    ]
    assert finding["state"][0]["name"] == "<tmp>/roster.db"
    assert sorted(span["worker"] for span in finding["timeline"]) == [0, 1]
    assert [project.replay().status for _ in range(2)] == [1, 1]


@pytest.mark.slow
def test_a_collision_that_a_drawn_shape_shows_has_its_file_named(tmp_path):
    project = roster(tmp_path)
    for name in "ab":
        slow = MEMBER.format(name=name, mark="import time").replace(
            "        assert", "        time.sleep(0.5)\n        assert"
        )
        project.write({f"test_{name}.py": slow})
    finding = project.fuzz("--no-guide", "--rounds", 2).only("worker-collision")
    assert finding["found_by"] == "the state machine"
    assert finding["state"][0]["name"] == "<tmp>/roster.db"


@pytest.mark.slow
def test_the_tests_before_which_a_shared_file_is_restored_are_not_its_users(tmp_path):
    project = roster(tmp_path)
    project.write({f"test_{name}_next.py": "def test_other(): pass\n" for name in "ab"})
    finding = project.fuzz("--rounds", 0).only("worker-collision")
    assert finding["found_by"] == "worker overlaps"


def test_a_database_for_each_worker_is_no_collision(tmp_path):
    ran = roster(tmp_path, name='os.environ.get("PYTEST_XDIST_WORKER", "main") + ".db"').fuzz()
    assert (ran.status, ran.findings) == (0, [])


@pytest.mark.slow
def test_tests_of_one_xdist_group_never_meet(tmp_path):
    ran = roster(tmp_path, mark='@pytest.mark.xdist_group("db")').fuzz()
    assert (ran.status, ran.findings) == (0, [])


@pytest.mark.slow
def test_a_fixed_port_in_a_session_fixture(tmp_path):
    source = """
        import socket, pytest
        @pytest.fixture(scope="session")
        def server():
            with socket.create_server(("127.0.0.1", 47613)) as listener:
                yield listener
        def test_a(server): pass
        def test_b(server): pass
    """
    finding = (
        Project(tmp_path, {"test_a.py": source}, plugins=XDIST).fuzz().only("worker-collision")
    )
    assert finding["state"][0]["name"] == "port 47613"


@pytest.mark.slow
def test_parameters_from_a_set(tmp_path):
    source = """
        import pytest
        @pytest.mark.parametrize("suffix", list({"png", "jpg", "gif", "bmp", "webp", "tiff"}))
        def test_a(suffix): pass
    """
    project = Project(tmp_path, {"test_a.py": source}, plugins=XDIST)
    finding = project.fuzz().only("collection")
    assert finding["culprits"] == finding["affected"] == ["test_a.py"]
    assert "PYTHONHASHSEED" in finding["state"][0]["name"]
    assert finding["state"][0]["proved"]
    assert project.replay().status == 1
