"""Each kind of order dependence, found, shrunk and explained through the command line."""

import gzip

import pytest
from projects import Project, copy_is_slow

CONFIG = "overrides = {}\n"
CULPRIT = "tests/daemons/test_bridge.py::test_uses_given_folder"
CLEANER = "tests/graph/test_reload.py::test_reload"
VICTIM = "tests/mcp/test_smoke.py::test_uses_standard_folder"
HIDDEN = {
    "config.py": CONFIG,
    "tests/daemons/test_bridge.py": """
        import config
        def test_innocent(): assert config
        def test_uses_given_folder():
            config.overrides["spool"] = "given"
    """,
    "tests/graph/test_reload.py": "import config\ndef test_reload(): config.overrides.clear()\n",
    "tests/mcp/test_smoke.py": """
        import config
        def test_uses_standard_folder(): assert "spool" not in config.overrides
    """,
}


@copy_is_slow
def test_a_victim_that_a_cleaner_hides(tmp_path, sandbox):
    project = Project(tmp_path, HIDDEN)
    before = project.fingerprint()
    ran = project.fuzz("--sandbox", sandbox)
    finding = ran.only("victim")
    assert (ran.status, project.fingerprint()) == (1, before)
    assert (finding["culprits"], finding["affected"]) == ([CULPRIT], [VICTIM])
    assert finding["state"] == [
        {
            "name": "config.overrides['spool']",
            "before": "(absent)",
            "after": "'given'",
            "proved": True,
            "written_at": ["tests/daemons/test_bridge.py:4"],
            "read_at": ["tests/mcp/test_smoke.py:2"],
            "store": "item",
            "address": "",
        }
    ]
    assert (finding["hidden_by"], finding["line"]) == ([CLEANER], 3)
    assert finding["everyday"]["args"] == ["tests/daemons", "tests/mcp"]
    statuses = [project.pytest(*finding[c]["args"]).status for c in ("reproduce", "control")]
    assert statuses == [1, 0]


@pytest.mark.slow
def test_a_victim_of_one_of_several_values_that_others_overwrite(tmp_path):
    """As in bottle, where each test leaves its own request and the next replaces it."""
    setters = "".join(f"def test_{n}(): app.request = {n!r}\n" for n in "abcde")
    victim = "def test_victim(): assert app.request != 'c'\n"
    files = {"app.py": "request = None", "test_a.py": f"import app\n{setters}{victim}"}
    assert Project(tmp_path, files).fuzz().only("victim")["culprits"] == ["test_a.py::test_c"]


@pytest.mark.slow
def test_replay_until_it_is_fixed_or_renamed(tmp_path):
    project = Project(tmp_path, HIDDEN)
    id_ = project.fuzz().only("victim")["id"]
    assert project.replay(id_).status == 1
    project.write({"tests/daemons/test_bridge.py": "def test_uses_given_folder(): pass\n"})
    assert project.replay(id_).status == 0
    project.write({"tests/daemons/test_bridge.py": "def test_other_name(): pass\n"})
    renamed = project.replay(id_)
    assert (renamed.status, "renamed or deleted" in renamed.output) == (3, True)
    assert project.replay("nonsense").status == 2


@pytest.mark.slow
def test_the_state_machine_alone_shrinks_to_folders_and_then_to_tests(tmp_path):
    finding = Project(tmp_path, HIDDEN).fuzz("--no-guide").only("victim")
    assert (finding["culprits"], finding["affected"]) == ([CULPRIT], [VICTIM])
    assert finding["everyday"]["args"] == ["tests/daemons", "tests/mcp"]
    assert "shrunk by Hypothesis" in [step["label"] for step in finding["shrinking"]]


@pytest.mark.slow
def test_the_state_machine_finds_a_leak_inside_a_c_library(tmp_path):
    libc = "import ctypes\nlibc = ctypes.CDLL(None)\n"
    clean = f"{libc}def test_clean(): libc.srand(1)\n"
    project = Project(
        tmp_path,
        {
            "conftest.py": f"{libc}libc.srand(7)\nSEVENS = libc.rand()\nlibc.srand(1)\n",
            "a/test_a.py": clean,
            "b/test_b.py": f"{libc}def test_set(): libc.srand(7)\n",
            "c/test_c.py": clean,
            "d/test_d.py": f"{libc}from conftest import SEVENS\n"
            "def test_get(): assert libc.rand() != SEVENS\n",
        },
    )
    assert project.fuzz("--rounds", 0).findings == []
    finding = project.fuzz("--fresh").only("victim")
    assert (finding["culprits"], finding["found_by"]) == (
        ["b/test_b.py::test_set"],
        "the state machine",
    )
    assert not any(state["proved"] for state in finding["state"])


@pytest.mark.slow
def test_imports_that_break_a_test_and_imports_that_one_leans_on(tmp_path):
    project = Project(
        tmp_path,
        {
            "app.py": "formats = {}\nrate = 20\n",
            "test_a.py": "import app\napp.rate = 0\ndef test_a(): pass\n",
            "test_b.py": "import app\ndef test_rate(): assert app.rate == 20\n",
            "test_c.py": "import app\ndef test_tsv(): assert 'tsv' in app.formats\n",
            "test_d.py": "import app\napp.formats['tsv'] = 1\ndef test_d(): pass\n",
        },
    )
    found = {finding["kind"]: finding for finding in project.fuzz().findings}
    summary = {k: (f["culprits"], f["affected"], f["state"][0]["name"]) for k, f in found.items()}
    assert summary == {
        "collection": (["test_a.py"], ["test_b.py::test_rate"], "app.rate"),
        "brittle": (["test_d.py"], ["test_c.py::test_tsv"], "app.formats['tsv']"),
    }
    for finding in found.values():
        assert finding["state"][0]["proved"]
        assert [project.pytest(*finding[c]["args"]).status for c in ("reproduce", "control")] == [
            1,
            0,
        ]


def test_a_test_that_fails_on_its_own_leftovers(tmp_path):
    project = Project(tmp_path, {"test_a.py": "import os\ndef test_a(): os.makedirs('out/blog')\n"})
    finding = project.fuzz().only("second-run")
    assert finding["culprits"] == finding["affected"] == ["test_a.py::test_a"]
    assert finding["state"][0]["name"] == "out/blog"
    assert finding["reproduce"]["before"] == [["test_a.py::test_a"]]
    assert project.replay().status == 1


@pytest.mark.slow
def test_two_causes_of_one_victim_are_both_reported(tmp_path):
    source = """
        import os
        flags = {}
        def test_victim(): assert not flags and "MODE" not in os.environ
        def test_flag(): flags["x"] = 1
        def test_mode(): os.environ["MODE"] = "loose"
    """
    findings = Project(tmp_path, {"test_a.py": source}).fuzz().findings
    assert sorted(f["culprits"] for f in findings) == [
        ["test_a.py::test_flag"],
        ["test_a.py::test_mode"],
    ]


@pytest.mark.slow
def test_only_the_state_that_matters_is_named_and_its_leakers_are_one_finding(tmp_path):
    source = """
        import os
        def leak(mode): os.environ.update(AREA="x", MODE=mode, ZONE="x")
        def test_victim(): assert os.getenv("MODE") is None
        def test_one(): leak("loose")
        def test_other(): leak("strict")
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz()
    finding = ran.only("victim")
    assert [(s["name"], s["proved"]) for s in finding["state"]] == [("os.environ['MODE']", True)]
    leakers = {*finding["culprits"], *finding["also_leaking"]}
    assert leakers == {"test_a.py::test_one", "test_a.py::test_other"}
    assert "os.environ['AREA']" not in ran.output.partition("Leaks (")[0]


@pytest.mark.slow
def test_a_slow_import_hides_no_victim(tmp_path):
    bodies = ["assert not app.seen", "app.seen.append(1)", "app.off = True", "app.off = False"]
    bodies.append("assert not app.off")
    files = {f"tests/test_{n}.py": f"import app\ndef test(): {b}\n" for n, b in enumerate(bodies)}
    files["app.py"] = "import time\ntime.sleep(1)\nseen, off = [], False\n"
    ran = Project(tmp_path, files).fuzz("--jobs", 2)
    assert {(*f["culprits"], *f["affected"]) for f in ran.findings} == {
        ("tests/test_1.py::test", "tests/test_0.py::test"),
        ("tests/test_2.py::test", "tests/test_4.py::test"),
    }
    assert ran.report["unchecked"] == []


@pytest.mark.slow
def test_victims_that_clean_up_for_each_other_or_sleep_are_all_confirmed(tmp_path):
    source = """
        import time, pytest
        state = []
        @pytest.mark.parametrize("turn", "abc")
        def test_tidy(turn):
            found = list(state)
            state.clear()
            assert not found
        def test_sleeps():
            time.sleep(0.6)
            assert not state
        def test_culprit(): state.append(1)
    """
    finding = Project(tmp_path, {"test_a.py": source}).fuzz().only("victim")
    names = ["sleeps", *(f"tidy[{turn}]" for turn in "abc")]
    assert sorted(finding["affected"]) == [f"test_a.py::test_{name}" for name in names]


@pytest.mark.slow
def test_an_order_that_arguments_cannot_express_goes_to_replay(tmp_path):
    source = """
        import pytest
        seen = []
        @pytest.fixture(scope="module", params=["x", "y"])
        def mode(request): return request.param
        def test_a(mode): seen.append("a" + mode)
        def test_b(mode): assert (mode, seen[-2:]) != ("x", ["ax", "ay"])
    """
    project = Project(tmp_path, {"test_a.py": source})
    finding = project.fuzz().only("victim")
    assert finding["reproduce"]["order"] == [
        f"test_a.py::test_{t}" for t in ("a[x]", "a[y]", "b[x]")
    ]
    assert project.replay().status == 1


def test_secrets_reach_no_output(tmp_path):
    source = """
        import os
        def test_victim(): assert os.environ.get("API_TOKEN") is None
        def test_culprit(): os.environ["API_TOKEN"] = "hunter2"[::-1] * 3
    """
    project = Project(tmp_path, {"test_a.py": source})
    ran = project.fuzz()
    assert ran.only("victim")["state"][0]["name"] == "os.environ['API_TOKEN']"
    outputs = [
        ran.output,
        project.replay().output,
        *(p.read_text() for p in project.reports.iterdir() if p.suffix != ".gz"),
        gzip.decompress((project.reports / "report.history.gz").read_bytes()).decode(),
    ]
    assert [text for text in outputs if "2retnuh" in text] == []


@pytest.mark.slow
def test_leaks_without_a_victim_fail_the_run_only_on_request(tmp_path):
    project = Project(tmp_path, {"test_a.py": "import os\ndef test_a(): os.environ['X'] = '1'\n"})
    ran = project.fuzz()
    assert (ran.status, [leak["name"] for leak in ran.report["leaks"]]) == (0, ["os.environ['X']"])
    assert project.fuzz("--fail-on-leaks").status == 1


def test_a_cause_is_proved_though_the_victim_needs_the_culprits_session_fixture(tmp_path):
    source = """
        import pytest
        settings, queue = dict.fromkeys("abcdefg", "live"), []

        @pytest.fixture(scope="session", autouse=True)
        def database():
            settings.update(dict.fromkeys(settings, "test"))
            yield
            settings.update(dict.fromkeys(settings, "live"))

        def test_commits():
            assert [*settings.values(), *queue] == ["test"] * 7

        def test_defers():
            queue.append("job")
    """
    (state,) = Project(tmp_path, {"test_a.py": source}).fuzz().only("victim")["state"]
    assert (state["name"], state["proved"]) == ("test_a.queue", True)


@pytest.mark.slow
def test_files_whose_imports_do_the_same_share_one_setup_of_a_session_fixture(tmp_path):
    conftest = """
        import pytest
        @pytest.fixture(scope="session", autouse=True)
        def schema(): return "created"
    """
    files = {"conftest.py": conftest, "shop/__init__.py": "", "shop/cart.py": "items = []"}
    for module in ("os", "re", "sys", "json"):
        files[f"test_{module}.py"] = f"import {module}\ndef test_imported(): assert {module}"
    files["test_cart.py"] = "import shop.cart\ndef test_empty(): assert not shop.cart.items"
    files["test_shop.py"] = "import shop\ndef test_empty(): assert not shop.cart.items"
    ran = Project(tmp_path, files).fuzz("--verbose")

    assert ran.only("brittle")["affected"] == ["test_shop.py::test_empty"]
    assert "on its own imports: leaks undone, 4 run, 0 failed" in ran.output


def install_vendor_library(root, source):
    """Return the environment in which `import vendor` finds a library with this source."""
    directory = root / "site-packages"
    directory.mkdir()
    (directory / "vendor.py").write_text(source)
    return {"PYTHONPATH": str(directory)}


@pytest.mark.slow
def test_a_library_value_that_only_one_order_of_imports_leaves_is_checked(tmp_path):
    """The first and the last file agree, so the default order and its reverse end alike."""
    env = install_vendor_library(tmp_path, "plugins = []")
    files = {
        f"test_{n}.py": f"import vendor\nvendor.plugins.append({name!r})\ndef test_{n}(): pass"
        for n, name in enumerate(["json", "xml", "json"])
    }
    files["conftest.py"] = "import vendor"
    files["test_z.py"] = "import vendor\ndef test_victim(): assert vendor.plugins[-1:] != ['xml']"
    ran = Project(tmp_path, files).fuzz("--rounds", 0, env=env)
    assert ran.only("collection")["culprits"] == ["test_1.py"]


@pytest.mark.slow
def test_a_librarys_list_of_objects_with_the_same_text_is_checked_in_each_order(tmp_path):
    env = install_vendor_library(tmp_path, "plugins = []\nclass Plugin: pass")
    source = """
        import vendor
        vendor.plugins.append(vendor.Plugin())
        vendor.plugins[-1].settings = {{"formats": [[{!r}]]}}
        def test_nothing(): pass
    """
    files = {f"test_{n}.py": source.format(name) for n, name in enumerate(["json", "xml", "json"])}
    files["conftest.py"] = "import vendor"
    files["test_z.py"] = """
        import vendor
        def test_victim():
            assert all(each.settings["formats"] != [["xml"]] for each in vendor.plugins[-1:])
    """
    ran = Project(tmp_path, files).fuzz("--rounds", 0, env=env)
    assert ran.only("collection")["culprits"] == ["test_1.py"]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["format", "api_token"])
def test_an_object_that_a_middle_file_assigns_is_checked_though_its_text_is_the_same(tmp_path, key):
    source = """
        import app
        app.client = app.Client()
        app.client.settings = {{"nested": [{{{!r}: {!r}}}]}}
        def test_nothing(): pass
    """
    values = ["json", "yaml", "xml", "toml", "json"]
    files = {f"test_{n}.py": source.format(key, value) for n, value in enumerate(values)}
    files["app.py"] = "class Client: settings = {}\nclient = Client()"
    files["conftest.py"] = "import app"
    files["test_z.py"] = """
        import app
        def test_victim(): assert "xml" not in str(app.client.settings)
    """
    ran = Project(tmp_path, files).fuzz("--rounds", 0)
    assert ran.only("collection")["culprits"] == ["test_2.py"]


def test_a_brittle_test_is_found_behind_a_test_that_repeats_another_files_import(tmp_path):
    files = {
        "app.py": "registry = {}",
        "test_a.py": "import app\napp.registry['plugin'] = 1\ndef test_nothing(): pass",
        "test_b.py": """
            import app
            def test_nothing(): pass
            def test_registers(): app.registry["plugin"] = 1
            def test_brittle(): assert app.registry["plugin"]
            def test_registers_too(): app.registry["plugin"] = 1
        """,
    }
    ran = Project(tmp_path, files).fuzz("--rounds", 0)
    assert ran.only("brittle")["affected"] == ["test_b.py::test_brittle"]


def test_a_victim_of_an_order_of_imports_is_found_behind_several_cleaners(tmp_path):
    cleaner = "def test_resets(): app.mode = 'good'\n"
    victim = "def test_victim(): assert app.mode != 'bad'\n"
    files = {
        "app.py": "mode = None",
        "conftest.py": "import app",
        "test_a.py": "import app\napp.mode = 'bad'\n" + cleaner,
        "test_b.py": "import app\napp.mode = 'good'\n" + cleaner,
        "test_c.py": "import app\n" + cleaner + victim + cleaner.replace("resets", "resets_too"),
    }
    ran = Project(tmp_path, files).fuzz("--rounds", 0)
    assert ran.only("collection")["culprits"] == ["test_a.py"]


@pytest.mark.slow
def test_a_victim_that_fails_in_the_profile_is_tried_after_those_that_filled_a_cache(tmp_path):
    env = install_vendor_library(tmp_path, "cache = {}")
    source = """
        import vendor
        def test_fills(): vendor.cache["user"] = 1
        def test_fills_other(): vendor.cache["other"] = 1
        def test_replaces_other(): vendor.cache["other"] = 2
        def test_clears(): vendor.cache.clear()
        def test_victim(): assert "user" not in vendor.cache
        def test_clears_too(): vendor.cache.clear()
    """
    project = Project(tmp_path, {"test_a.py": source})
    finding = project.fuzz("--rounds", 0, env=env).only("victim")
    assert (finding["culprits"], finding["found_by"]) == (
        ["test_a.py::test_fills"],
        "each test with no leak in place",
    )


@pytest.mark.slow
def test_victims_that_clean_up_for_each_other_share_the_rounds_that_confirm_them(tmp_path):
    """In a real order only the first of them fails, so each shows in a run of its own."""
    source = """
        import app, pytest
        @pytest.mark.parametrize("name", "abcdefghijkl")
        def test_victim(name):
            mode, app.mode = app.mode, "good"
            assert mode == "good"
    """
    files = {
        "app.py": "mode = 'good'",
        "test_a.py": source,
        "test_b.py": "import app\napp.mode = 'bad'\ndef test_nothing(): pass",
    }
    ran = Project(tmp_path, files).fuzz("--rounds", 0, "--verbose")
    assert len(ran.only("collection")["affected"]) == 12
    assert ran.output.count("for more tests of finding") < 12 * 10
    assert ran.output.count("plain pytest, ") <= 4


@pytest.mark.slow
def test_a_file_that_a_session_fixture_deletes_and_a_test_writes_again_is_a_leak(tmp_path):
    """The file is left from the developer's last run, so the test seems to restore it."""
    source = """
        import pathlib, pytest
        @pytest.fixture(scope="session", autouse=True)
        def clear(): pathlib.Path("saved.txt").unlink(missing_ok=True)
        def test_nothing(): pass
        def test_saves(): pathlib.Path("saved.txt").write_text("data")
    """
    ran = Project(tmp_path, {"saved.txt": "data", "test_a.py": source}).fuzz("--rounds", 0)
    assert [(leak["owner"], leak["name"]) for leak in ran.report["leaks"]] == [
        ("test_a.py::test_saves", "saved.txt")
    ]
