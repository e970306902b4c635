"""The pytest run that this process belongs to, and for whom in it the code is working."""

from __future__ import annotations

import os
from _thread import _local

TYPE_CHECKING = False  # Every Python child of a test loads this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable

    from isolation_suite.plugin.control import Breach
    from isolation_suite.plugin.settings import Settings

ROOT_PREFIX = "isolation-suite-"
PREFIX = "ISOLATION_SUITE_"
RUN_VARIABLE = PREFIX + "RUN"
"""Describes the run to its children. Set but empty, it says that a process belongs to none."""
OWNER_VARIABLE = PREFIX + "OWNER"
LENT_VARIABLE = PREFIX + "LENT"
"""The variables that were added to the ones that a test gave this child."""
SERVERS_VARIABLE = PREFIX + "CHROMA_SERVERS"
"""Tells children the ports of the Chroma servers that we started."""
STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
"""The folder of our `sitecustomize`."""
_SIGNALS = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION", "PYTEST_XDIST_WORKER", "TEST_WORKER_INDEX")
_FIELD, _ITEM = "\x1e", "\x1f"


class Owner(str):
    """Who asked for some work. It is text, as it travels in variables and to the keeper."""

    @classmethod
    def of(cls, test: str, fixture: str = "", *, teardown: bool = False) -> Owner:
        return cls(f"{test}{_ITEM}{fixture}{_ITEM}{'teardown' * teardown}")

    @property
    def test(self) -> str:
        """A test, or a file that is imported. Empty before and after all of those."""
        return self.rsplit(_ITEM, 2)[0]

    @property
    def fixture(self) -> str:
        """The wider fixture that `test` was first to ask for."""
        return self.rsplit(_ITEM, 2)[1]

    @property
    def teardown(self) -> bool:
        return self.endswith("teardown")


NOBODY = Owner.of("")


class Run:
    """One worker's view of a run. Its folder has a name at once, and exists only when needed."""

    _TEXTS = ("root", "worker", "project", "home", "basetemp", "xdist_run", "notes", "started")
    _LISTS = ("tables", "guarded", "production")

    def __init__(self, root: str, worker: str, project: str, home: str) -> None:
        self.root = root
        self.worker = worker
        self.project = project
        """The folder of the table above the running test, or else the project's."""
        self.home = home
        self.basetemp = ""
        self.xdist_run = ""
        self.notes = root + os.sep + "notes"
        self.started = "0"
        """In nanoseconds, by the clock that dates files."""
        self.tables: tuple[str, ...] = ()
        """The folders of all its tables."""
        self.guarded: tuple[str, ...] = ()
        """The paths that the file guards keep."""
        self.production: tuple[str, ...] = ()
        """All declared data: paths, and the URLs of servers."""

        self.settings: Settings | None = None
        self.owner: Owner | None = None
        """Whose turn it is. A child knows only who started it, if that."""
        self.reporter = 0
        """The process that last began a test phase or an import, and will report on it."""
        self.breaches: list[tuple[Owner, Breach]] = []
        """Refusals that no report has shown yet."""
        self.wake: Callable[[], None] = lambda: None
        """Call before anything that could be refused, or that starts a program."""
        self.report_late: Callable[[Owner, Breach], None] | None = None
        """Set once pytest has made its last report."""

    @property
    def folder(self) -> str:
        return f"{self.root}{os.sep}{self.worker}"

    def described(self) -> str:
        texts = [getattr(self, name) for name in self._TEXTS]
        return _FIELD.join(texts + [_ITEM.join(getattr(self, name)) for name in self._LISTS])

    @classmethod
    def from_description(cls, text: str) -> Run | None:
        fields = text.split(_FIELD)
        if len(fields) != len(cls._TEXTS) + len(cls._LISTS):
            return None
        run = cls("", "", "", "")
        for name, field in zip(cls._TEXTS + cls._LISTS, fields, strict=True):
            items = tuple(filter(None, field.split(_ITEM)))
            setattr(run, name, items if name in cls._LISTS else field)
        return run


class _Thread(_local):
    run: Run | None = None
    """The run that started it, which may have ended since."""
    owner: Owner | None = None


thread = _Thread()
sessions: list[Run] = []
"""The pytest sessions of this process, outermost first."""
parents: list[Run] = []
"""The run that started this process, if one did."""
variables: dict[str, str] = {}
"""Our own, as children must get them. Kept here too, because tests clear the environment."""


def remember_variables() -> None:
    variables.update({n: v for n, v in os.environ.items() if n.startswith(PREFIX)})


def export(name: str, value: str | None) -> None:
    for place in (os.environ, variables):
        if value is None:
            place.pop(name, None)
        else:
            place[name] = value


def inherit() -> None:
    if not parents and (run := Run.from_description(variables.get(RUN_VARIABLE, ""))):
        run.owner = Owner(variables[OWNER_VARIABLE]) if OWNER_VARIABLE in variables else None
        parents.append(run)


def active_run() -> Run | None:
    return sessions[-1] if sessions else thread.run or (parents[0] if parents else None)


def has_signal() -> bool:
    environ = os.environ
    return any(map(environ.get, _SIGNALS)) or environ.get("UNIT_TEST_MODE", "").lower() == "true"


remember_variables()
inherit()
