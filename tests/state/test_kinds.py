"""Every kind of state is seen, named, and put back so that its victim passes."""

import pytest
from state_runs import watched

APP = """
import abc, array, collections, contextvars, dataclasses, decimal, enum, functools, io, itertools
import queue, random, sqlite3, threading, types, weakref
from unittest import mock
import numpy

flag = False
renamed = {'old': 1}
wide, long = dict.fromkeys(range(6000), 0), [0] * 1000
table = {"a": {"n": 1}, "gone": 1}
items, pending, done, seen = [], [1], [], set()
recent = collections.deque(maxlen=3)
ordered = collections.OrderedDict(a=1)
nested = ([],)
class Color(enum.Enum):
    RED = 1
by_color = {Color.RED: 0}
class Config:
    level = 1
    def __init__(self): self.host = "a"
    def method(self): return 1
config = Config()
class Slotted:
    __slots__ = ("x",)
slotted = Slotted()
def defaults(found=[], *, options={}): return found, options
def rebound(limit=1): return limit
def tagged(): pass
def make():
    total = 0
    def add(n):
        nonlocal total
        total += n
        return total
    return add
add = make()
region = ["north"]
@functools.lru_cache(maxsize=1)
def bounded(): return region[0]
@functools.cache
def unbounded(key): return region[0]
@functools.lru_cache
def shared(): return {"debug": False}
shared()
@functools.singledispatch
def render(value): return "any"
class Shape(abc.ABC): pass
class Plugin: pass
def plugins(): return Plugin.__subclasses__()
actor = contextvars.ContextVar("actor")
local = threading.local()
ids = itertools.count(1)
turns = iter([1, 2, 3])
dice = random.Random(1)
buffer, numbers, matrix = bytearray(b"ab"), array.array("i", [1]), numpy.zeros((2, 2))
generator = numpy.random.default_rng(1)
stream = io.StringIO()
lock = threading.Lock()
jobs = queue.Queue()
client = mock.Mock()
notes = weakref.WeakKeyDictionary()
database = sqlite3.connect(":memory:")
database.execute("create table users (name)")
random.seed(1)
numpy.random.seed(1)
"""
HEAD = """
import asyncio, builtins, csv, decimal, gc, json, locale, logging, mimetypes, os, pathlib, random
import shutil, signal, smtplib, socket, sqlite3, subprocess, sys, tempfile, time, types, uuid
from unittest import mock
import numpy, app
START, ROOT = os.getcwd(), pathlib.Path.cwd()
FIRST = random.getstate(), numpy.random.get_state()[2], app.dice.getstate()
LOOP = asyncio.new_event_loop()
asyncio.set_event_loop(LOOP)
mimetypes.init()
os.umask(0o022)
"""
# The name of the leak, what causes it, and what holds without it.
KINDS = {
    "app.flag": ("app.flag = True", "not app.flag"),
    "app.table['a']['n']": ("app.table['a']['n'] = 2", "app.table['a']['n'] == 1"),
    "app.table['gone']": ("del app.table['gone']", "'gone' in app.table"),
    "app.renamed['new']": ("app.renamed['new'] = app.renamed.pop('old')", "'old' in app.renamed"),
    "app.wide[5432]": ("app.wide[5432] = 1", "not app.wide[5432]"),
    "app.long": ("app.long[700] = 1", "not app.long[700]"),
    "app.items": ("app.items.append(1)", "not app.items"),
    "app.pending": ("app.done.append(app.pending.pop())", "app.pending == [1]"),
    "app.seen": ("app.seen.add(1)", "not app.seen"),
    "app.recent": ("app.recent.append(1)", "not app.recent"),
    "app.ordered['b']": ("app.ordered['b'] = 1", "list(app.ordered) == ['a']"),
    "app.nested[0]": ("app.nested[0].append(1)", "not app.nested[0]"),
    "app.by_color[Color.RED]": (
        "app.by_color[app.Color.RED] = 1",
        "not any(app.by_color.values())",
    ),
    "app.Config.level": ("app.Config.level = 2", "app.config.level == 1"),
    "app.Config.method": ("app.Config.method = lambda self: 2", "app.config.method() == 1"),
    "app.config.host": ("for n in range(99): app.config.host = 'b'", "app.config.host == 'a'"),
    "app.slotted.x": ("app.slotted.x = 1", "not hasattr(app.slotted, 'x')"),
    "app.defaults.__defaults__[0]": ("app.defaults()[0].append(1)", "not app.defaults()[0]"),
    "app.defaults.__kwdefaults__['options']['a']": (
        "app.defaults()[1]['a'] = 1",
        "not app.defaults()[1]",
    ),
    "app.rebound.__defaults__": ("app.rebound.__defaults__ = (2,)", "app.rebound() == 1"),
    "app.tagged.calls": ("app.tagged.calls = 1", "not hasattr(app.tagged, 'calls')"),
    "app.add.__closure__['total']": ("app.add(1)", "app.add(0) == 0"),
    "app.bounded.cache_info()": (
        "with mock.patch('app.region', ['south']): app.bounded()",
        "app.bounded() == 'north'",
    ),
    "app.unbounded.cache_info()": (
        "with mock.patch('app.region', ['south']): app.unbounded('k')",
        "app.unbounded('k') == 'north'",
    ),
    "app.shared()['debug']": ("app.shared()['debug'] = True", "not app.shared()['debug']"),
    "app.render.registry[<class builtins.int>]": (
        "app.render.register(int, lambda value: 'int'); app.render(1)",
        "app.render(1) == 'any'",
    ),
    "app.Shape.register()": ("app.Shape.register(int)", "not isinstance(1, app.Shape)"),
    "app.actor.get()": ("app.actor.set('x')", "app.actor.get(None) is None"),
    "app.local.user": ("app.local.user = 1", "not hasattr(app.local, 'user')"),
    "app.ids": ("next(app.ids)", "next(app.ids) == 1"),
    "app.turns": ("next(app.turns)", "next(app.turns) == 1"),
    "app.dice.getstate()": ("app.dice.random()", "app.dice.getstate() == FIRST[2]"),
    "app.buffer": ("app.buffer += b'c'", "app.buffer == b'ab'"),
    "app.numbers": ("app.numbers[0] = 2", "app.numbers[0] == 1"),
    "app.matrix": ("app.matrix[0, 0] = 2", "not app.matrix.any()"),
    "app.generator.bit_generator.state": (
        "app.generator.random()",
        "app.generator.random() == numpy.random.default_rng(1).random()",
    ),
    "app.stream.getvalue()": ("app.stream.write('x')", "not app.stream.getvalue()"),
    "app.lock.locked()": ("app.lock.acquire()", "not app.lock.locked()"),
    "app.jobs.queue": ("app.jobs.put(1)", "app.jobs.empty()"),
    "app.client.call_count": ("app.client(1)", "app.client.call_count == 0"),
    "app.notes[<Config>]": ("app.notes[app.config] = 1", "not app.notes"),
    "app.database": (
        "app.database.execute('insert into users values (1)'); app.database.commit()",
        "not app.database.execute('select * from users').fetchall()",
    ),
    "uuid.uuid4": ("mock.patch('uuid.uuid4').start()", "uuid.uuid4().version == 4"),
    "smtplib.SMTP.send": ("smtplib.SMTP.send = None", "smtplib.SMTP.send"),
    "builtins.sorted": ("builtins.sorted = lambda *a, **k: list(*a)", "sorted([2, 1]) == [1, 2]"),
    "sys.modules['colorsys']": ("import colorsys", "'colorsys' not in sys.modules"),
    "sys.modules['stubbed']": (
        "sys.modules['stubbed'] = mock.Mock()",
        "'stubbed' not in sys.modules",
    ),
    "late.mode": ("import late; late.mode = 2", "__import__('late').mode == 1"),
    "sys.path": ("sys.path.append('/nowhere')", "'/nowhere' not in sys.path"),
    "sys.argv": ("sys.argv.append('-x')", "'-x' not in sys.argv"),
    "sys.excepthook": ("sys.excepthook = print", "sys.excepthook is not print"),
    "sys.getrecursionlimit()": ("sys.setrecursionlimit(3000)", "sys.getrecursionlimit() == 1000"),
    "os.environ['MODE']": ("os.environ['MODE'] = 'x'", "'MODE' not in os.environ"),
    "os.putenv('CHILD')": ("os.putenv('CHILD', 'x')", "os.system('test -z $CHILD') == 0"),
    "email.charset.CHARSETS['x-mine']": (
        "import email.charset; email.charset.add_charset('x-mine', email.charset.QP)",
        "__import__('email.charset').charset.Charset('x-mine').header_encoding != 1",
    ),
    "os.getcwd()": ("os.chdir(tmp_path)", "os.getcwd() == START"),
    "os.umask()": ("os.umask(0o027)", "os.umask(0o022) == 0o022"),
    "time.tzname": (
        "monkeypatch.setenv('TZ', 'AAA-9'); time.tzset()",
        "time.localtime(0).tm_hour == 0",
    ),
    "random.getstate()": ("random.random()", "random.getstate() == FIRST[0]"),
    "numpy.random.get_state()": ("numpy.random.rand()", "numpy.random.get_state()[2] == FIRST[1]"),
    "numpy.geterr()": ("numpy.seterr(all='raise')", "numpy.geterr()['divide'] == 'warn'"),
    "numpy.get_printoptions()": (
        "numpy.set_printoptions(precision=2)",
        "numpy.get_printoptions()['precision'] == 8",
    ),
    "logging.getLogger('new').level": (
        "logging.getLogger('new').setLevel(50)",
        "logging.getLogger('new').level == 0",
    ),
    "logging.getLogger().handlers": (
        "logging.root.addHandler(logging.Handler())",
        "logging.Handler not in map(type, logging.root.handlers)",
    ),
    "logging.root.manager.disable": ("logging.disable()", "logging.root.isEnabledFor(40)"),
    "signal.getsignal(SIGUSR1)": (
        "signal.signal(signal.SIGUSR1, print)",
        "signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL",
    ),
    "locale.setlocale(LC_ALL)": (
        "locale.setlocale(locale.LC_ALL, 'C')",
        "locale.setlocale(locale.LC_CTYPE) != 'C'",
    ),
    "decimal.getcontext().prec": (
        "decimal.getcontext().prec = 3",
        "decimal.getcontext().prec == 28",
    ),
    "socket.getdefaulttimeout()": ("socket.setdefaulttimeout(1)", "not socket.getdefaulttimeout()"),
    "gc.isenabled()": ("gc.disable()", "gc.isenabled()"),
    "app.Plugin.__subclasses__()": ("class Mine(app.Plugin): pass", "not app.plugins()"),
    "csv.field_size_limit()": ("csv.field_size_limit(5)", "csv.field_size_limit() > 5"),
    "_csv._dialects['pipes']": (
        "csv.register_dialect('pipes', delimiter='|')",
        "'pipes' not in csv.list_dialects()",
    ),
    "mimetypes.types_map['.zzz']": (
        "mimetypes.add_type('a/b', '.zzz')",
        "mimetypes.guess_type('a.zzz')[0] is None",
    ),
    "sqlite3.dbapi2.converters['ZZ']": (
        "sqlite3.register_converter('zz', str)",
        "'ZZ' not in sqlite3.converters",
    ),
    "asyncio.events._event_loop_policy._local._loop": (
        "asyncio.set_event_loop(None)",
        "asyncio.get_event_loop() is LOOP",
    ),
    "tempfile.tempdir": ("tempfile.tempdir = START", "tempfile.gettempdir() != START"),
    "made.txt": ("(ROOT / 'made.txt').write_text('x')", "not (ROOT / 'made.txt').exists()"),
    "edited.txt": (
        "(ROOT / 'edited.txt').write_text('new')",
        "(ROOT / 'edited.txt').read_text() == 'old'",
    ),
    "tree/inner/kept.txt": (
        "shutil.rmtree(ROOT / 'tree')",
        "(ROOT / 'tree/inner/kept.txt').read_text() == 'old'",
    ),
    "moved/kept.txt": (
        "os.rename(ROOT / 'moved', ROOT / 'there')",
        "(ROOT / 'moved/kept.txt').exists() and not (ROOT / 'there').exists()",
    ),
    "~/.apprc": (
        "pathlib.Path('~/.apprc').expanduser().touch()",
        "not pathlib.Path('~/.apprc').expanduser().exists()",
    ),
    "by-shell.txt": (
        "subprocess.run('echo new > by-shell.txt; mkdir -p a/b', shell=True, cwd=ROOT)",
        "(ROOT / 'by-shell.txt').read_text() == 'old' and not (ROOT / 'a').exists()",
    ),
    "store.db": (
        "sqlite3.connect(ROOT / 'store.db').execute('create table t (a)').connection.close()",
        "not (ROOT / 'store.db').exists()",
    ),
}
FILES = {
    "app.py": APP,
    "late.py": "mode = 1",
    **dict.fromkeys(["edited.txt", "by-shell.txt", "tree/inner/kept.txt", "moved/kept.txt"], "old"),
    "test_all.py": "\n".join(
        [
            HEAD,
            *(
                f"def test_leak_{n}(tmp_path, monkeypatch):\n    {leak}"
                for n, (leak, _) in enumerate(KINDS.values())
            ),
            *(
                f"def test_check_{n}():\n    assert {check}"
                for n, (_, check) in enumerate(KINDS.values())
            ),
        ]
    ),
}


@pytest.fixture(scope="module")
def leaked(tmp_path_factory):
    return watched(tmp_path_factory.mktemp("leaked"), FILES, "--tb=no")


@pytest.fixture(scope="module")
def restored(tmp_path_factory, leaked):
    leaks = [leak for leak in leaked.leaks if "test_leak" in leak.owner]
    put_back = "test_all.py::test_check_0", leaks
    return watched(tmp_path_factory.mktemp("restored"), FILES, put_back=put_back)


@pytest.mark.parametrize(("number", "name"), list(enumerate(KINDS)))
def test_kind_is_named_and_put_back(leaked, restored, number, name):
    leaks = leaked.of(f"test_leak_{number}")
    assert name in leaks
    assert leaks[name].restorable
    assert leaks[name].before != leaks[name].after
    assert not leaked.passed[f"test_all.py::test_check_{number}"]
    assert restored.passed[f"test_all.py::test_check_{number}"], restored.output


def test_leaks_read_the_same_in_another_run_and_folder(leaked, restored):
    first, second = ([x for x in run.leaks if "test_leak" in x.owner] for run in (leaked, restored))
    assert first == second


def test_files_and_random_generators_are_marked(leaked):
    leaks = {leak.name: leak for leak in leaked.leaks}
    assert leaks["made.txt"].on_disk and not leaks["app.flag"].on_disk
    assert leaks["random.getstate()"].random and not leaks["app.flag"].random


def test_a_file_is_known_by_its_base_name(leaked):
    [leak] = (x for x in leaked.leaks if x.name == "tree/inner/kept.txt")
    assert (*leak.words, leak.key) == ("kept.txt", "kept.txt")
