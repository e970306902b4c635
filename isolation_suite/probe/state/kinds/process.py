"""Settings that the interpreter, the C library or the kernel keep for the whole process."""

from __future__ import annotations

import _locale
import _signal  # type: ignore[import-not-found]
import gc
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from operator import is_
from signal import Signals
from typing import Any, NamedTuple

from isolation_suite.model.state import Harm, Store
from isolation_suite.plugin.disk import mode_of, paths, system
from isolation_suite.plugin.fileevents import subscribe_to_audit
from isolation_suite.plugin.run import OWNER_VARIABLE, RUN_VARIABLE, SERVERS_VARIABLE
from isolation_suite.probe.state.contrast import Contrast, contrasts
from isolation_suite.probe.state.kinds.containers import Collection, undone
from isolation_suite.probe.state.part import WHOLE, Difference, Entries, Guard, Part, guard_of
from isolation_suite.probe.state.plain import BUILTINS, GONE, is_a, loaded
from isolation_suite.probe.state.shadowing import find_shadowed_modules
from isolation_suite.probe.state.text import describe

__builtins__ = BUILTINS

_BOOKKEEPING = [
    name.encode()
    for name in ("PYTEST_CURRENT_TEST", OWNER_VARIABLE, RUN_VARIABLE, SERVERS_VARIABLE)
]
_ENVIRON: dict[bytes, bytes] = vars(system)["environ"]
"""The dictionary behind `os.environ`, which a test may replace."""
_SIGNALS = [s for s in Signals if s.name not in ("SIGKILL", "SIGSTOP")]
_get_handler, _set_handler = _signal.getsignal, _signal.signal
_tzset = time.tzset
_CLOCK = vars(time)
_ALARM = "signal.alarm()"
_DELETED = "(deleted)"


class Setting(NamedTuple):
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], object]
    show: Callable[[Any], str] = describe


class Settings(Part):
    store = Store.SETTING

    def __init__(self) -> None:
        super().__init__(None)
        self._settings: dict[str, Setting] = {}
        self._getters: list[tuple[str, Callable[[], Any]]] = []
        self.by_value = True

    def add(self, settings: Iterator[Setting]) -> None:
        for setting in settings:
            if setting.name not in self._settings:
                self.saved[setting.name] = setting.get()
                self._settings[setting.name] = setting
                self._getters.append((setting.name, setting.get))

    def read(self) -> Entries:
        return {name: get() for name, get in self._getters}

    def holder(self, path: str, key: Any) -> str:
        return str(key).rpartition(".")[0]

    def show(self, key: Any, value: Any) -> str:
        return self._settings[key].show(value)

    def differing(self, key: Any, before: Any, after: Any) -> list[Contrast]:
        whole = type(before) is not dict
        return super().differing(key, before, after) if whole else contrasts(before, after)

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.HIGH

    def can_pin(self, key: Any, before: Any, after: Any) -> bool:
        return key != _ALARM and _DELETED not in (before, after)

    def write(self, key: Any, before: Any, after: Any) -> None:
        self._settings[key].set(before)


def settings_of(module: str) -> Iterator[Setting]:
    """The settings that can be read once `module` is imported."""
    names = loaded(module)
    if module == "sys":
        yield from _interpreter_settings()
    elif module == "_socket":
        yield Setting(
            "socket.getdefaulttimeout()", names["getdefaulttimeout"], names["setdefaulttimeout"]
        )
    elif module == "_csv":
        yield Setting("csv.field_size_limit()", *[names["field_size_limit"]] * 2)
    elif module == "resource":
        for limit in ("RLIMIT_NOFILE", "RLIMIT_AS", "RLIMIT_FSIZE"):
            get, set_ = (partial(names[f], names[limit]) for f in ("getrlimit", "setrlimit"))
            yield Setting(f"resource.getrlimit({limit})", get, set_)
    elif module == "_tracemalloc":
        switch = _switch(names["start"], names["stop"])
        yield Setting("tracemalloc.is_tracing()", names["is_tracing"], switch)
    elif module == "numpy" and "geterr" in names:
        yield Setting("numpy.geterr()", names["geterr"], _with_options(names["seterr"]))
        show = names["get_printoptions"]
        yield Setting(
            "numpy.get_printoptions()",
            lambda: {k: v for k, v in show().items() if k not in ("formatter", "override_repr")},
            _with_options(names["set_printoptions"]),
        )


def _interpreter_settings() -> Iterator[Setting]:
    yield Setting("os.getcwd()", _folder, system.chdir)
    yield Setting("os.umask()", _umask, system.umask, oct)
    yield Setting("sys.getrecursionlimit()", sys.getrecursionlimit, sys.setrecursionlimit)
    yield Setting("sys.getswitchinterval()", sys.getswitchinterval, sys.setswitchinterval)
    yield Setting(
        "sys.get_int_max_str_digits()", sys.get_int_max_str_digits, sys.set_int_max_str_digits
    )
    yield Setting("gc.isenabled()", gc.isenabled, _switch(gc.enable, gc.disable))
    yield Setting("gc.get_threshold()", gc.get_threshold, lambda v: gc.set_threshold(*v))
    yield Setting("gc.get_debug()", gc.get_debug, gc.set_debug)
    locale = partial(_locale.setlocale, _locale.LC_ALL)
    yield Setting("locale.setlocale(LC_ALL)", locale, locale)
    timer, alarm = _signal.getitimer, _signal.alarm
    yield Setting(
        _ALARM,
        lambda: "pending" if timer(_signal.ITIMER_REAL)[0] else "none",
        lambda value: value == "none" and alarm(0),
        str,
    )


def _folder() -> str:
    try:
        return system.getcwd()
    except OSError:
        return _DELETED


def _umask() -> int:
    mask = system.umask(0o022)
    if mask != 0o022:
        system.umask(mask)
    return mask


def _switch(on: Callable[[], object], off: Callable[[], object]) -> Callable[[Any], object]:
    return lambda value: on() if value else off()


def _with_options(function: Callable[..., object]) -> Callable[[Any], object]:
    return lambda options: function(**options)


class Handlers(Part):
    """Signal handlers, and the functions that trace and profile."""

    store = Store.SETTING
    _NUMBERS = tuple(map(int, _SIGNALS))
    _KEYS = (
        *(f"signal.getsignal({s.name})" for s in _SIGNALS),
        "sys.gettrace()",
        "sys.getprofile()",
    )
    _GETTERS, _SETTERS = (sys.gettrace, sys.getprofile), (sys.settrace, sys.setprofile)

    def read(self) -> Entries:
        values = [*map(_get_handler, self._NUMBERS), self._GETTERS[0](), self._GETTERS[1]()]
        return dict(zip(self._KEYS, values, strict=True))

    def holder(self, path: str, key: Any) -> str:
        return str(key).partition(".")[0]

    def show(self, key: Any, value: Any) -> str:
        return ("SIG_DFL", "SIG_IGN")[value] if type(value) is int else describe(value)

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.HIGH

    def write(self, key: Any, before: Any, after: Any) -> None:
        index = self._KEYS.index(key) - len(self._NUMBERS)
        if index < 0:
            _set_handler(self._NUMBERS[index], before)
        else:
            self._SETTERS[index](before)


class Environment(Part):
    store = Store.VARIABLE
    by_value = True

    def read(self) -> Entries:
        entries: Entries = _ENVIRON.copy()
        for name in _BOOKKEEPING:
            entries.pop(name, None)
        return entries

    def name(self, path: str, key: Any) -> str:
        return f"{path}[{system.fsdecode(key)!r}]"

    def word(self, key: Any) -> str:
        return system.fsdecode(key)

    def show(self, key: Any, value: Any) -> str:
        return describe(value if value is GONE else system.fsdecode(value))

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        return Harm.HIGH

    def write(self, key: Any, before: Any, after: Any) -> None:
        _set_variable(key, before)


class ChildEnvironment(Environment):
    """Where `os.putenv` has gone around `os.environ`. Child processes and C code see this."""

    def __init__(self) -> None:
        super().__init__(None)
        self._put: dict[bytes, bytes | None] = {}
        subscribe_to_audit("os.putenv", self._put.__setitem__)
        subscribe_to_audit("os.unsetenv", lambda name: self._put.__setitem__(name, None))
        subscribe_to_audit("os._clearenv", self._unset_all)  # `os.environ.clear()` from 3.15.

    def _unset_all(self) -> None:
        self._put.update(dict.fromkeys([*self._put, *_ENVIRON]))

    def read(self) -> Entries:
        return {
            name: value
            for name, value in self._put.copy().items()
            if value != _ENVIRON.get(name) and name not in _BOOKKEEPING
        }

    def name(self, path: str, key: Any) -> str:
        return f"os.putenv({system.fsdecode(key)!r})"

    def show(self, key: Any, value: Any) -> str:
        return "(unset)" if value is None else super().show(key, value)

    def write(self, key: Any, before: Any, after: Any) -> None:
        value = _ENVIRON.get(key) if before is GONE else before
        if value is None:
            system.unsetenv(key)
        else:
            system.putenv(key, value)


def _set_variable(name: bytes, value: bytes) -> None:
    if value is GONE:
        _ENVIRON.pop(name, None)
        system.unsetenv(name)
    else:
        _ENVIRON[name] = value
        system.putenv(name, value)


class TimeZone(Part):
    """The zone that the C library last loaded, which `TZ` may no longer name."""

    store = Store.ZONE
    FIELDS = ("tzname", "timezone", "altzone", "daylight")
    by_value = True

    def __init__(self) -> None:
        super().__init__(None)
        self._variables: dict[Any, bytes] = {}

    def read(self) -> Entries:
        values = (_CLOCK.get(field) for field in self.FIELDS)
        zone = tuple(v if type(v) is int or type(v) is tuple else None for v in values)
        self._variables.setdefault(zone, _ENVIRON.get(b"TZ", GONE))
        return {"time.tzname": zone}

    def guard(self) -> Guard:
        return guard_of(_CLOCK)

    def holder(self, path: str, key: Any) -> str:
        return "time"

    def show(self, key: Any, value: Any) -> str:
        return f"{describe(value[0])}, UTC{-(value[1] or 0) / 3600:+g}"

    def write(self, key: Any, before: Any, after: Any) -> None:
        variable = _ENVIRON.get(b"TZ", GONE)
        _set_variable(b"TZ", self._variables[before])
        _tzset()
        if self.read()[key] != before:
            _set_variable(b"TZ", f"<{before[0][0]}>{before[1] // 60 / 60:g}".encode())
            _tzset()
        _set_variable(b"TZ", variable)


class Arguments(Collection):
    """`sys.argv`, whose original value depends on the selection."""

    def __init__(self, target: list[str]) -> None:
        super().__init__(target)
        self._original = list(target)

    def show(self, key: Any, value: Any) -> str:
        size = len(self._original)
        if len(value) < size or not all(map(is_, value, self._original)):
            return describe(value)
        return f"[{', '.join(['...', *map(describe, value[size:])])}]"


class ImportPath(Collection):
    """`sys.path`, less the directories that pytest adds, unless they shadow a module."""

    def __init__(self, target: list[str]) -> None:
        super().__init__(target)
        self.pytest_added: set[str] = set()
        self._original = set(self._own(target))
        self._shadowed: dict[str, list[str]] = {}
        """For each other directory that pytest adds, the modules that it hides."""
        self._attributed = {system.getcwd()}
        """`python -m pytest` puts the working directory first in every selection."""

    def add_pytest_root(self, directory: str) -> None:
        """pytest is about to prepend `directory`, or has, in order to import a test file."""
        if directory in self.pytest_added or directory in self._shadowed:
            return
        if modules := find_shadowed_modules(directory, self.target):
            self._shadowed[directory] = modules
        else:
            self.pytest_added.add(directory)

    def attribute_root_to_import(self, directory: str) -> None:
        """If a conftest has already brought a shadowing `directory`, report it as added now."""
        is_new = directory in self._shadowed and directory not in self._attributed
        self._attributed.add(directory)
        if is_new and mode_of(paths.join(directory, "conftest.py")):
            self._original.discard(directory)
            self.saved = {WHOLE: [entry for entry in self.saved[WHOLE] if entry != directory]}

    def guard(self) -> None:  # type: ignore[override]
        """`saved` can change while the list does not."""

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        added = set(self._own(after)) - set(self._own(before))
        return super().harm(key, before, after) if added.isdisjoint(self._shadowed) else Harm.HIGH

    def _own(self, entries: list[Any]) -> list[str]:
        texts = (entry if type(entry) is str else describe(entry) for entry in entries)
        return [entry for entry in texts if entry not in self.pytest_added]

    def differences(self) -> list[Difference]:
        return [d for d in super().differences() if self._own(d[1]) != self._own(d[2])]

    def show(self, key: Any, value: Any) -> str:
        own = self._own(value)
        shown = ["..." if entry in self._original else self._show_entry(entry) for entry in own]
        shown = [e for i, e in enumerate(shown) if e != "..." or not i or shown[i - 1] != e]
        missing = sorted(self._original - self.pytest_added - set(own))
        return f"[{', '.join(shown)}]" + (f" without {describe(missing)}" if missing else "")

    def _show_entry(self, entry: str) -> str:
        if entry not in self._shadowed:
            return repr(entry)
        return f"{entry!r} (shadows the module {', '.join(self._shadowed[entry])})"

    def write(self, key: Any, before: Any, after: Any) -> None:
        before, after = (
            [e for e in entries if not is_a(e, str) or e not in self.pytest_added]
            for entries in (before, after)
        )
        self.target[:] = undone(list(self.target), before, after)
