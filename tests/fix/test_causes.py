"""The state that a finding names, the lines that set and read it, and the patch for it."""

import textwrap
from dataclasses import dataclass, field

import pytest

CULPRIT, VICTIM = "test_a.py::test_culprit", "test_b.py::test_victim"
DJANGO = {
    "pytest.ini": "[pytest]\npythonpath = .\nDJANGO_SETTINGS_MODULE = conf\n",
    "conf.py": """
        SECRET_KEY = "x"
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    """,
}


@dataclass
class Case:
    """Lines end in `# set` or `# read` where the innermost frames are expected."""

    app: str
    culprit: str
    victim: str
    state: tuple[str, str, str]
    patch: str | None
    files: dict = field(default_factory=dict)


def body(name, text):
    head, _, rest = textwrap.dedent(text).strip().rpartition("---\n")
    arguments = "db" if "# db" in rest else ""
    return f"{head}\ndef {name}({arguments}):\n{textwrap.indent(rest, '    ')}\n"


CASES = {
    "an edit to a module that the culprit imports first": Case(
        "TABLE = {42: 1}",
        "import app\napp.TABLE[42] = 2  # set",
        "import app\nrate = app.TABLE[42]  # read\nassert rate == 1",
        ("app.TABLE[42]", "1", "2"),
        "monkeypatch.setitem(app.TABLE, 42, 2)",
    ),
    "an edit to a cached result": Case(
        """
        import functools

        @functools.cache
        def load():
            return {"debug": False, "name": "shop"}
        """,
        "import app\n---\noptions = app.load()\noptions.update(debug=True)  # set",
        "import app\n---\nassert not app.load()['debug']  # read",
        ("app.load()['debug']", "False (when the test runs alone)", "True"),
        "load.cache_clear()",
    ),
    "a fake that a new module has bound": Case(
        "from os import getpid\n\ndef pid():\n    return getpid()",
        "from unittest import mock\n---\nwith mock.patch('os.getpid'):\n    import app  # set",
        "import app  # read\nassert type(app.pid()) is int",
        (
            "app.getpid",
            "<function posix.getpid> (when the test runs alone)",
            "<MagicMock 'getpid'>",
        ),
        "sys.modules.pop('app', None)",
    ),
    "one field of a large object": Case(
        """
        import dataclasses

        @dataclasses.dataclass(frozen=True)
        class Options:
            trigger: str = "{table}_{column}_trigger_of_some_length"
            function: str = "{table}_{column}_update_of_some_length"
            language: str = "english"

        options = Options()

        def configure(**changes):
            global options
            options = dataclasses.replace(options, **changes)  # set
        """,
        "import app\n---\napp.configure(language='simple')",
        "import app\n---\nassert app.options.language == 'english'  # read",
        ("app.options.language", "'english'", "'simple'"),
        "app.options = saved",
    ),
    "a change by a thread, late in a loop": Case(
        """
        import threading

        seen = []

        def work():
            seen.append("done")  # set

        def run():
            for n in range(20_000):
                n += 1
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        """,
        "import app\n---\napp.run()",
        "import app\n---\nassert not app.seen  # read",
        ("app.seen", "[]", "['done']"),
        "seen[:] = saved",
    ),
    "a thread's local": Case(
        "import threading\n\nlocal = threading.local()",
        "from app import local\n---\nvars(local).update(user='ines')  # set",
        "from app import local\n---\nassert not hasattr(local, 'user')  # read",
        ("app.local.user", "(absent)", "'ines'"),
        "del local.user",
    ),
    "a global that is only renamed": Case(
        "old = object()",
        "import app\n---\nvars(app)['new'] = vars(app).pop('old')  # set",
        "import app\n---\nassert app.old  # read",
        ("app.old", "<object>", "(absent)"),
        "app.old = saved",
    ),
    "garbage": Case(
        """
        class Reader:
            def __init__(self):
                self.stream = open(__file__)  # set
                self.steps = [self]
        """,
        "import gc\nimport app\n---\ngc.collect()\napp.Reader()",
        "import gc\n---\ngc.collect()",
        ("garbage in a reference cycle", "(absent)", "ResourceWarning: unclosed file"),
        None,
        {"pytest.ini": "[pytest]\npythonpath = .\nfilterwarnings = error\n"},
    ),
    "Django's language": Case(
        "",
        "from django.utils import translation\n---\ntranslation.activate('de')  # set",
        "from django.utils.translation import gettext\n---\nassert gettext('Yes') == 'Yes'  # read",
        ("django.utils.translation.get_language()", "(not set)", "'de'"),
        "translation.deactivate()",
        DJANGO,
    ),
    "Django's settings": Case(
        "",
        "from django.test import override_settings\n---\n"
        "override_settings(APPEND_SLASH=False).enable()  # set\n"
        "from django.conf import settings\nassert not settings.APPEND_SLASH",
        "from django.conf import settings\n---\nassert settings.APPEND_SLASH  # read",
        ("django.conf.settings.APPEND_SLASH", "True", "False"),
        "request.addfinalizer(patcher.disable)",
        DJANGO,
    ),
    "Django's cache": Case(
        "",
        "from django.core.cache import cache\n---\ncache.set('tries', 3)  # set",
        "from django.core.cache import cache\n---\nassert cache.get('tries') is None  # read",
        ("django.core.cache.cache.get('tries')", "(not set)", "(set)"),
        "isinstance(backend, LocMemCache)",
        DJANGO,
    ),
    "Django's content types": Case(
        "from django.contrib.auth.models import Group\n"
        "from django.contrib.contenttypes.models import ContentType",
        "from app import ContentType, Group\n---\nContentType.objects.all().delete()  # db\n"
        "ContentType.objects.clear_cache()\nContentType.objects.get_for_model(Group)  # set",
        "from app import ContentType, Group\n---\nknown = ContentType.objects.all()  # db\n"
        "assert ContentType.objects.get_for_model(Group) in known  # read",
        ("the cache of ContentType.objects", "", ""),
        "ContentType.objects.clear_cache()",
        DJANGO,
    ),
}
QUICK = list(CASES)[:1]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CASES]
)
def test_a_cause(explained, name):
    case = CASES[name]
    files = {
        "app.py": textwrap.dedent(case.app).lstrip() + "\n",
        "test_a.py": body("test_culprit", case.culprit).lstrip(),
        "test_b.py": body("test_victim", case.victim).lstrip(),
    }
    plugins = ["pytest_django.plugin"] * (case.files is DJANGO)
    project, finding = explained(files | case.files, CULPRIT, VICTIM, plugins=plugins)
    state = finding["state"][0]
    assert state["proved"], project.ran.output
    shown = state["name"], state["before"], state["after"]
    assert all(map(str.startswith, shown, case.state)), shown

    def marked(mark):
        lines = ((f, enumerate(text.splitlines(), 1)) for f, text in files.items())
        return [f"{f}:{n}" for f, pairs in lines for n, line in pairs if line.endswith(mark)]

    assert (state["written_at"][:1], state["read_at"][:1]) == (marked("# set"), marked("# read"))
    assert state["written_at"][-1].startswith("test_a.py:")

    fixed = project.fix("--write")
    assert fixed.status == (case.patch is None), fixed.output
    if case.patch is None:
        assert f"Close what is opened at {marked('# set')[0]}" in fixed.output
    else:
        assert case.patch in fixed.output.replace('"', "'")
        assert project.pytest(CULPRIT, VICTIM).status == 0


@pytest.mark.slow
def test_what_is_not_proved_is_not_called_leaked(explained):
    source = """
        import ctypes
        libc, noise = ctypes.CDLL(None), {}
        def test_culprit():
            noise.update(a=1, b=2, c=3)
            libc.srand(7)
        def test_victim(): assert libc.rand() == ctypes.c_int(1804289383).value
    """
    project, finding = explained({"test_a.py": source}, CULPRIT, "test_a.py::test_victim")
    output = " ".join(project.ran.output.split())
    assert "leaked" not in output and "cause not found" in output
    assert "suspect test_a.noise['a']" in output and "noise['c']" not in output
    assert finding["opaque"] == ["the native code of ctypes"]
    assert project.fix().status == 1
