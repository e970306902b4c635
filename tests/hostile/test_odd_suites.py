"""Unusual ids, kinds of test, plugins and options do not defeat the search."""

import os
from importlib.util import find_spec

import pytest
from projects import Project


def needs(*modules):
    missing = [module for module in modules if not find_spec(module)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {missing}")


def only_victims(ran, culprit, flaky=()):
    """The victims of the one culprit, in a report that lists nothing else."""
    finding = ran.only("victim")
    assert finding["culprits"] == [culprit], ran.output
    assert set(ran.listed("flaky")) == set(flaky), ran.output
    for section in ("unchecked", "always_failing"):
        assert not ran.listed(section), ran.output
    return {test.partition("::")[2] for test in finding["affected"]}


POLLUTER = {
    "app.py": "STATE = []",
    "test_z.py": "import app\ndef test_culprit(): app.STATE.append(1)",
}
CULPRIT = "test_z.py::test_culprit"


@pytest.mark.slow
def test_ids_with_spaces_quotes_and_other_scripts_survive_the_printed_command(tmp_path):
    suite = """
        import app, pytest

        @pytest.mark.parametrize("text", ["a b", "it's \\"$x\\"", "größe 字", "a::b[c]", "-k"])
        def test_größe(text):
            assert not app.STATE
    """
    project = Project(tmp_path, {**POLLUTER, "test_a ü'.py": suite})
    ran = project.fuzz()

    assert len(only_victims(ran, CULPRIT)) == 5
    assert project.pytest(*ran.findings[0]["reproduce"]["args"]).status == 1
    assert project.pytest(*ran.findings[0]["control"]["args"]).status == 0


@pytest.mark.slow
def test_ids_that_change_between_collections_are_still_searched(tmp_path):
    suite = """
        import app, pytest, uuid

        @pytest.mark.parametrize("key", [str(uuid.uuid4()), str(uuid.uuid4())])
        def test_key(key):
            assert not app.STATE
    """
    project = Project(tmp_path, {**POLLUTER, "test_a.py": suite})

    assert only_victims(project.fuzz(), CULPRIT) == {"test_key[#0]", "test_key[#1]"}
    assert project.replay().status == 1


@pytest.mark.slow
def test_more_ids_than_a_command_line_holds(tmp_path):
    count = os.sysconf("SC_ARG_MAX") // 10_000 + 1
    suite = f"""
        import pytest

        @pytest.mark.parametrize("text", [str(n).ljust(10_000, "x") for n in range({count})])
        def test_long(text): pass
    """
    victim = "import app\ndef test_victim(): assert not app.STATE"
    ran = Project(tmp_path, {**POLLUTER, "test_a.py": victim, "test_long.py": suite}).fuzz()

    assert only_victims(ran, CULPRIT) == {"test_victim"}
    assert ran.report["coverage"]["tests"] == count + 2


@pytest.mark.slow
def test_a_culprit_10000_tests_before_its_victim(tmp_path):
    many = "import pytest\n@pytest.mark.parametrize('n', range(10_000))\ndef test_n(n): pass"
    victim = "test_a.py::test_victim"
    order = [CULPRIT, *(f"test_many.py::test_n[{n}]" for n in range(10_000)), victim]
    files = {"test_a.py": "import app\ndef test_victim(): assert not app.STATE"}
    files |= {**POLLUTER, "test_many.py": many, "order.txt": "\n".join(order)}
    project = Project(tmp_path, files)

    ran = project.tool("explain", victim, "--order", "order.txt", "--report-dir", project.reports)

    assert only_victims(ran, CULPRIT) == {"test_victim"}
    assert ran.findings[0]["shrinking"][0] == {"label": "first seen", "tests": 10_002}


@pytest.mark.slow
def test_unittest_classes_subtests_doctests_and_async_tests(tmp_path):
    suite = '''
        import unittest, app, pytest

        def documented():
            """
            >>> app.STATE
            []
            """

        class Case(unittest.TestCase):
            def test_plain(self):
                self.assertFalse(app.STATE)

            def test_subtests(self):
                for number in range(3):
                    with self.subTest(number):
                        self.assertFalse(number == 1 and app.STATE)

        class Async(unittest.IsolatedAsyncioTestCase):
            async def test_async(self):
                self.assertFalse(app.STATE)
    '''
    ran = Project(tmp_path, {**POLLUTER, "test_a.py": suite}).fuzz("--", "--doctest-modules")

    methods = {"Case::test_plain", "Case::test_subtests", "Async::test_async"}
    assert only_victims(ran, CULPRIT) == {"test_a.documented", *methods}


@needs("freezegun", "pytest_rerunfailures", "pytest_asyncio")
@pytest.mark.slow
def test_hypothesis_pyfakefs_freezegun_asyncio_and_reruns(tmp_path):
    suite = """
        import os, socket, app, freezegun, pytest
        from hypothesis import given, settings, strategies

        @settings(max_examples=3, deadline=None)
        @given(strategies.booleans())
        def test_property(flag): assert isinstance(flag, bool)

        def test_fake_files(fs):
            fs.create_file("/etc/app.conf")
            os.remove("/etc/app.conf")
            with socket.create_server(("127.0.0.1", 0)) as server:
                socket.create_connection(server.getsockname()).close()
            assert not app.STATE

        @freezegun.freeze_time("2001-01-01")
        def test_frozen(): assert not app.STATE

        @pytest.mark.asyncio
        async def test_async(): assert not app.STATE

        @pytest.mark.flaky(reruns=2)
        def test_rerun(): assert not app.STATE

        @pytest.mark.flaky(reruns=2)
        def test_passes_when_rerun(request): assert request.node.execution_count > 1
    """
    plugins = ["pyfakefs.pytest_plugin", "pytest_rerunfailures", "pytest_asyncio.plugin"]
    ran = Project(tmp_path, {**POLLUTER, "test_a.py": suite}, plugins=plugins).fuzz()

    victims = {"test_fake_files", "test_frozen", "test_async", "test_rerun"}
    assert only_victims(ran, CULPRIT, flaky={"test_a.py::test_passes_when_rerun"}) == victims
    names = [leak["name"] for leak in ran.report["leaks"]]
    assert not [name for name in names if "test_frozen" in name or name.startswith("_pytest")]


@pytest.mark.parametrize(
    ("plugins", "addopts"),
    [
        pytest.param(["pytest_randomly"], "", marks=needs("pytest_randomly"), id="randomly"),
        pytest.param(["xdist.plugin"], "-n auto -x", id="workers and early stop"),
    ],
)
@pytest.mark.slow
def test_the_projects_own_options_do_not_defeat_it(tmp_path, plugins, addopts):
    files = {
        **POLLUTER,
        "pytest.ini": f"[pytest]\npythonpath = .\naddopts = {addopts}",
        "test_a.py": "import app\ndef test_one(): assert not app.STATE\n"
        "def test_two(): assert not app.STATE",
    }
    project = Project(tmp_path, files, plugins=plugins)
    ran = project.fuzz("--workers", 0)

    assert only_victims(ran, CULPRIT) == {"test_one", "test_two"}
    assert ran.findings[0]["reproduce"].get("order") is None
    assert project.pytest(*ran.findings[0]["reproduce"]["args"]).status == 1


@needs("pytest_order", "pytest_dependency")
@pytest.mark.slow
def test_order_declared_with_marks_is_no_finding(tmp_path):
    files = {
        "test_marks.py": """
            import pytest
            DONE = set()

            @pytest.mark.order(2)
            def test_second(): assert "first" in DONE
            @pytest.mark.order(1)
            def test_first(): DONE.add("first")

            @pytest.mark.order(before="test_spoils")
            def test_needs_it_clean(): assert "spoilt" not in DONE
            def test_spoils(): DONE.add("spoilt")

            @pytest.mark.dependency()
            def test_creates(): DONE.add("created")
            @pytest.mark.dependency(depends=["test_creates"])
            def test_reads(): assert "created" in DONE
        """,
        "test_a.py": "import app\ndef test_victim(): assert not app.STATE",
        **POLLUTER,
    }
    ran = Project(tmp_path, files, plugins=["pytest_order.plugin", "pytest_dependency"]).fuzz()

    assert only_victims(ran, CULPRIT) == {"test_victim"}


@needs("pytest_django")
@pytest.mark.slow
def test_the_order_that_pytest_django_imposes_is_no_finding(tmp_path):
    files = {
        "pytest.ini": "[pytest]\npythonpath = .\nDJANGO_SETTINGS_MODULE = settings",
        "settings.py": """
            INSTALLED_APPS = ["django.contrib.contenttypes"]
            DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
        """,
        "conftest.py": """
            import pytest

            @pytest.fixture(scope="session")
            def django_db_setup(django_db_setup, django_db_blocker):
                from django.contrib.contenttypes.models import ContentType
                with django_db_blocker.unblock():
                    ContentType.objects.create(app_label="seed", model="row")
        """,
        "test_db.py": """
            import pytest
            from django.contrib.contenttypes.models import ContentType

            @pytest.mark.django_db(transaction=True)
            def test_flushes(): pass

            @pytest.mark.django_db
            def test_reads_the_seed(): assert ContentType.objects.filter(app_label="seed")
        """,
    }
    ran = Project(tmp_path, files, plugins=["pytest_django.plugin"]).fuzz()

    assert (ran.status, ran.findings) == (0, []), ran.output
    assert not ran.listed("always_failing")
