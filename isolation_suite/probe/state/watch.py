"""The pytest plugin that decides when to look at state and whom a change belongs to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import pytest

from isolation_suite.model.events import Ran, Stray, TornDown, packed
from isolation_suite.model.request import Method
from isolation_suite.model.state import END, UNKNOWN_CONTAINER, fixture_name
from isolation_suite.plugin.disk import paths, real, system
from isolation_suite.probe.fixtures import get_scope_name, set_up_for
from isolation_suite.probe.state.calls import IS_CHEAP, Calls, Detail
from isolation_suite.probe.state.execution import Execution
from isolation_suite.probe.state.failures import get_first_failure
from isolation_suite.probe.state.graph import DEEP
from isolation_suite.probe.state.observer import Observer
from isolation_suite.probe.state.pace import Pace
from isolation_suite.probe.state.places import Places
from isolation_suite.probe.state.plain import BUILTINS, GONE, is_a
from isolation_suite.probe.state.tally import FixtureTally, Tally
from isolation_suite.probe.state.undo import Undo
from isolation_suite.probe.state.vertex import Root, Vertex

if TYPE_CHECKING:
    from isolation_suite.probe.state.locator import Locator
    from isolation_suite.probe.state.part import Part, StateChange

__builtins__ = BUILTINS

_P = ParamSpec("_P")
_FIXTURE_TIER, _PARAMETER_TIER = 2, 3
_MOST_ERRORS = 20
_FAMILIAR = 3
"""After so many set-ups, a plugin's fixture changes only what it has changed before."""


def _safely(
    method: Callable[Concatenate[StateWatch, _P], None],
) -> Callable[Concatenate[StateWatch, _P], None]:
    @wraps(method)
    def call(watch: StateWatch, /, *arguments: _P.args, **options: _P.kwargs) -> None:
        was_listening = watch._calls.listen(False)
        try:
            method(watch, *arguments, **options)
        except Exception as error:
            if len(watch.errors) < _MOST_ERRORS:
                watch.errors.append(f"{method.__name__}: {error!r}")
        finally:
            watch._calls.listen(was_listening)

    return call


class StateWatch:
    """Idle until `method` asks for something."""

    def __init__(
        self,
        project: Path,
        name_of: Callable[[pytest.Item | pytest.File], str],
        emit: Callable[[object], None],
    ) -> None:
        self.method = Method()
        self.errors: list[str] = []
        """Failures of the watch itself. They never reach a test."""
        self.is_recording = False
        """The running test's writes will be pinned, so its scans cover all tracked objects."""
        self.is_restoring = False
        self._places = Places(str(project))
        self._name_of = name_of
        self._emit = emit
        self._calls = Calls(self._places, self._follow, emit)
        self.on_leak: Callable[[StateChange, str], bool] | None = None
        """Gets each change that is due to be restored, with the fixture whose teardown left it.
        If it returns True, the change stays."""
        self._config: pytest.Config | None = None
        self._plugins: list[ModuleType] = []
        self._observer: Observer | None = None
        self._current_in = 0
        """The process in which the last look is still current."""
        self._restored = False
        self._thorough = True
        """The next look. It need not be where one fixture follows another, with no hook between."""
        self._set_ups: Counter[pytest.FixtureDef[Any]] = Counter()
        self._owner = ""
        self._class: object = GONE
        """The running test's."""
        self._tallies: list[Tally] = []
        """The running test's, then those of the fixtures that are being set up or torn down."""
        self._fixtures: dict[pytest.FixtureDef[Any], tuple[FixtureTally, Vertex | None, Root]] = {}
        self._closing: set[object] = set()
        self._unlisted: set[str] = set()
        """The fixtures that tests ask for as they run, so that their users are not known."""
        self._listed: Container[str] = ()
        self._own_scopes: Container[str] = ()
        """Fixtures of these scopes end with the running test."""
        self._parameters: list[tuple[Vertex | None, Root]] = []
        self._undo = Undo()
        self._pace = Pace()
        self._overwritten: set[str] = set()
        self._locator_class: type[Locator] | None = None
        self._locator: Locator | None = None

    def steer(self, method: Method) -> None:
        self.method, self._pace = method, Pace(method.expected)
        if method.locate:  # Few runs need it. It is imported before a test can break importing.
            from isolation_suite.probe.state.locator import Locator

            self._locator_class = Locator

    def get_name(self, change: StateChange) -> str:
        """Return the `Leak.name` of `change`."""
        assert self._observer
        return self._observer.leaks.name(change.name)

    def get_fixture(self, fixturedef: pytest.FixtureDef[Any]) -> FixtureTally | None:
        return self._fixtures[fixturedef][0] if fixturedef in self._fixtures else None

    def list_active_fixtures(self) -> list[FixtureTally]:
        return [tally for tally, _, _ in self._fixtures.values()]

    @contextmanager
    def writing_between_tests(self, changes: Sequence[StateChange]) -> Iterator[None]:
        """Let the caller write to the locations of `changes`, as no test's doing.

        Every later scan covers those locations, and what they then hold outside libraries' caches.
        """
        self._restore()
        observer = self._catch_up()
        for change in changes:
            observer.graph.zones.hurry(change.part)
        yield
        observer.graph.retains_new_vertices = True
        is_thorough = not all(change.part.vertex.alive for change in changes)
        written = observer.changes(thorough=is_thorough)
        observer.graph.retains_new_vertices = False
        for change in written:
            if not observer.leaks.is_warm_up(change, ()):
                observer.graph.hurry(change, since_era=1)
                if is_a(change.after, ModuleType):
                    observer.graph.hurry_object(change.after)

    def set_up(self, method: Method, item: pytest.Item, fixtures: Sequence[str]) -> bool:
        """Whether these session fixtures could be set up, as for this test, for all forks."""
        self.steer(replace(method, expected=frozenset([(self._name_of(item), UNKNOWN_CONTAINER)])))
        with contextmanager(self._around_test)(item):
            done = set_up_for(item, fixtures)
        if self._observer:  # Each fork decides anew which contents a survey keeps.
            self._observer.files.age_spare_survey()
        self._current_in = 0
        return done

    def hear_start_up(self, on: bool) -> None:
        if on:
            self._calls.start(Detail.THEIR_WORDS, follow=False)
            self._calls.listen(True)
        else:
            self._emit_execution(self._calls.stop(()), Ran("", b""))

    @property
    def incomplete(self) -> str | None:
        """Why some state went unwatched."""
        if self.errors:
            return f"the watch failed in {self.errors[0]}"
        if failure := get_first_failure():
            return failure
        observer = self._observer
        return (observer.graph.incomplete or observer.servers.failure) if observer else None

    @_safely
    def prepare(self) -> None:
        """Take the first snapshot now, so that forks need not."""
        self._catch_up()
        self._current_in = 0

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_unconfigure(self) -> None:
        if self._observer:
            self._observer.stop()

    def pytest_plugin_registered(self, plugin: Any) -> None:
        # Of several conftests outside packages, sys.modules keeps only the last.
        if type(plugin) is ModuleType:
            self._plugins.append(plugin)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not isinstance(collector, pytest.File):
            return (yield)
        self._places.test_files.add(str(collector.path))
        if not (self.method.watch_imports or self._puts_back(self._name_of(collector))):
            return (yield)
        self._begin_import(collector)
        if lines := self._lines():
            self._calls.start(Detail.NOTHING, follow=False, lines=lines)
            self._calls.listen(True)
        try:
            return (yield)
        finally:
            if lines:
                self._calls.stop(())
            self._end(self.method.watch_imports)
            self._restore_if_due(None)
            self._current_in = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        return (yield from self._around_test(item))

    def _around_test(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._restore_if_due(self._name_of(item))
        if not (self.method.watch_tests or self._fixtures or self._puts_back(self._name_of(item))):
            self._current_in = 0
            return (yield)
        test, traced = self._name_of(item), self.method.traced
        self._listed = fixtures = list(getattr(item, "fixturenames", ()))
        self._own_scopes = ("function",) if item.getparent(pytest.Class) else ("function", "class")
        self._pace.hasty = not self.is_recording and self._pace.is_routine(test)
        self._begin_test(item)
        follow = not self._pace.hasty and (traced is None or test in traced)
        detail = Detail.FUNCTIONS if self.method.uses and IS_CHEAP else Detail.NOTHING
        detail, lines = Detail.ALL_WORDS if self.method.reads else detail, self._lines()
        if is_traced := follow or lines or (self.method.uses and IS_CHEAP):
            self._calls.start(detail, follow=follow, lines=lines)
        try:
            return (yield)
        finally:
            if is_traced:
                used = (*fixtures, *self._unlisted)
                self._emit_execution(self._calls.stop(used), Ran(test, b"", None, used))
            self._end(self.method.watch_tests)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._restore_if_due(END)

    def _lines(self) -> Callable[[FrameType], Any] | None:
        wanted, observer = self.method.locate, self._observer
        if wanted and observer and self._locator_class and not self._locator:
            callbacks = self._emit, self._glance, self._on_stretch
            self._locator = self._locator_class(wanted, observer, *callbacks)
        return self._locator.begin(self._owner) if self._locator else None

    def _glance(self, among: Sequence[Part]) -> None:
        if self._tallies:
            self._look(among=among).listen(True)

    def _on_stretch(self, number: int) -> None:
        if self.method.put_back and self.method.put_back.at == number:
            self._restore()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, Any, Any]:
        if not self._tallies or fixturedef.scope in self._own_scopes:
            return (yield from self._listening())
        if asked_for := fixturedef.argname not in self._listed:
            self._unlisted.add(fixturedef.argname)
        self._begin_fixture(fixturedef.argname, get_scope_name(request.node, self._name_of))
        self._set_ups[fixturedef] += 1
        value, outer, start = None, self._calls.begin_fixture(), system.times().elapsed
        try:
            value = yield from self._listening()
            return value
        finally:
            if fixturedef.scope != "session" or fixturedef.params or self._set_ups[fixturedef] > 1:
                self._calls.end_fixture(fixturedef.argname, outer)
            else:
                seconds = system.times().elapsed - start
                event = Ran(self._owner, b"", fixturedef.argname, seconds=seconds)
                self._emit_execution(self._calls.end_session_fixture(outer), event)
            self._end_setup(fixturedef, value)
            self._thorough = asked_for  # Whoever asked for it goes on.

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        for fixturedef, (tally, _, _) in self._fixtures.items():
            name = fixturedef.argname
            if tally.alters and name not in self._listed and name not in self._unlisted:
                self._emit(Stray(self._owner, name))
        return (yield from self._listening())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, Any]:
        return (yield from self._listening())

    def _listening(self) -> Generator[None, Any, Any]:
        was_listening = self._calls.listen(True)
        self._thorough = True
        try:
            return (yield)
        finally:
            self._calls.listen(was_listening)

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef in self._fixtures:
            self._end_teardown(fixturedef)

    def _emit_execution(self, execution: Execution, event: Ran) -> None:
        if execution.code_numbers:
            numbers, line_checksum = (
                packed(execution.code_numbers),
                execution.compute_line_checksum(),
            )
            self._emit(replace(event, numbers=numbers, line_checksum=line_checksum))

    def _is_familiar(self, fixturedef: pytest.FixtureDef[Any]) -> bool:
        module = str(getattr(fixturedef.func, "__module__", ""))
        return self._set_ups[fixturedef] > _FAMILIAR and self._places.is_plugin(module)

    def _puts_back(self, owner: str) -> bool:
        return self.method.put_back is not None and owner in self.method.put_back.owners

    def _wants(self, name: str) -> bool:
        put_back = self.method.put_back
        return put_back is not None and (put_back.names is None or name in put_back.names)

    def _follow(self, module: str) -> bool:
        try:
            return self._observer is None or self._observer.modules.follow(module)
        except Exception as error:
            self.errors.append(f"following {module}: {error!r}")
            return True

    def _basetemp(self) -> str:
        # Asking the factory would create the folder.
        folder = getattr(getattr(self._config, "_tmp_path_factory", None), "_basetemp", None)
        if folder is not None:
            self._places.basetemp = str(folder)
        return self._places.basetemp

    def _catch_up(self) -> Observer:
        """Take in what happened since the last look, and blame nobody for it."""
        if self._observer:
            self._observer.modules.end_deferral()
        if self._observer is None:
            places = self._places
            places.plugins = {module.__name__ for module in self._plugins}
            self._observer = Observer(places, self._wants)
            self._observer.modules.around_library = self._around_library
            self._observer.files.basetemp = self._basetemp
            for root in set(map(_import_root, places.test_files)):
                self._observer.import_path.add_pytest_root(root)
            self._observer.start(self._plugins)
        elif self._current_in != system.getpid() or (self._pace.behind and not self._pace.hasty):
            self._observer.discard_changes()
            self._observer.modules.adopt((None, module) for module in self._plugins)
            self._pace.behind = False
        elif self._restored or self._observer.graph.has_deferred_vertices():
            self._observer.discard_changes(thorough=False)
        self._current_in, self._restored, self._thorough = system.getpid(), False, True
        return self._observer

    def _begin(self, node: pytest.Item | pytest.File) -> Observer:
        if self._observer and self._observer.graph.zones.focus(str(node.path)):
            self._pace.behind = True
        observer = self._catch_up()
        observer.graph.zones.focus(str(node.path))
        observer.graph.zones.learns = not self._pace.knows
        observer.files.compares_lines = self.method.contents
        observer.files.age_spare_survey()
        observer.graph.era += 1
        self._owner, self._undo.ended = self._name_of(node), set()
        self._tallies = [Tally(observer.graph)]
        observer.listen(True)
        return observer

    @_safely
    def _begin_import(self, file: pytest.File) -> None:
        self._current_in = 0
        observer = self._begin(file)
        observer.modules.importing = str(file.path)
        root = _import_root(str(file.path))
        observer.import_path.add_pytest_root(root)
        observer.import_path.attribute_root_to_import(root)

    @_safely
    def _begin_test(self, item: pytest.Item) -> None:
        observer = self._begin(item)
        observer.modules.defers_repeated_imports = self._only_restores()
        graph = observer.graph
        self._class = GONE if (kind := getattr(item, "cls", None)) is None else kind
        if callspec := getattr(item, "callspec", None):
            function = self._owner.partition("[")[0]
            for name, value in callspec.params.items():
                root = Root(f"parameter({function!r}, {name!r})", _PARAMETER_TIER)
                if not is_a(value, (type, ModuleType)) and not callable(value):
                    self._parameters.append((graph.plant(value, root, DEEP // 2), root))
            graph.explore()

    def _look(self, *, by_import: bool = False, among: Sequence[Part] | None = None) -> Observer:
        assert self._observer
        self._observer.listen(False)
        pace = self._pace
        changes = self._observer.changes(thorough=self._thorough and not pace.hasty, among=among)
        if self._locator:
            self._locator.note(changes)
        self._thorough, pace.behind = True, pace.hasty
        for change in changes:
            change.by_import = by_import
            if pace.knows and pace.note(self._observer.leaks.get_container(change), change.part):
                self._observer.graph.zones.hurry(change.part)
        self._tallies[-1].add(changes)
        for tally, _, _ in self._fixtures.values():
            tally.witness(changes)
        return self._observer

    def _look_after_test(self) -> Observer:
        """What the test has put in place is not explored if it is about to be restored."""
        assert self._observer
        graph = self._observer.graph
        graph.defers_new_vertices = self._restores_everything()
        graph.defers_links = self._only_restores()
        try:
            return self._look()
        finally:
            graph.defers_new_vertices = graph.defers_links = False

    def _restores_everything(self) -> bool:
        put_back = self.method.put_back
        return put_back is not None and put_back.names is None and self._puts_back(self._owner)

    def _only_restores(self) -> bool:
        """Return whether the running test's leaks are restored without being profiled or pinned."""
        return self._restores_everything() and self._pace.knows and not self.is_recording

    @_safely
    def _around_library(self, ended: bool) -> None:
        self._thorough = True
        self._look(by_import=ended).listen(True)

    @_safely
    def _end(self, emit: bool) -> None:
        try:
            assert self._observer
            self._thorough = True
            observer = self._look_after_test()
            self._settle(self._tallies[0].balance(), self._owner, None, emit)
            observer.modules.importing = None
            observer.leaks.overwritten |= self._overwritten
            while self._parameters:
                observer.graph.uproot(*self._parameters.pop())
        finally:
            self._tallies = []
            if self._locator:
                self._locator.end()

    @_safely
    def _begin_fixture(self, name: str, node: str) -> None:
        observer = self._look()
        if self._pace.hasty and not self._pace.is_routine(name):
            self._pace.hasty = False
            observer.discard_changes()
        self._tallies.append(FixtureTally(observer.graph, self._owner, name, node))
        observer.files.in_wider_fixture = True
        observer.modules.end_deferral()  # What the fixture imports will stay.
        observer.listen(True)

    @_safely
    def _end_setup(self, fixturedef: pytest.FixtureDef[Any], value: object) -> None:
        self._thorough = not self._is_familiar(fixturedef)
        observer = self._look()
        tally = self._tallies[-1]
        assert isinstance(tally, FixtureTally)
        self._tallies.pop()
        observer.files.in_wider_fixture = len(self._tallies) > 1
        root = Root(fixture_name(fixturedef.argname), _FIXTURE_TIER)
        vertex = None if is_a(value, ModuleType) else observer.graph.plant(value, root, DEEP)
        if vertex:
            observer.graph.zones.share(vertex)
        observer.graph.explore()
        self._fixtures[fixturedef] = tally, vertex, root
        tally.witness(tally.changes.values())
        # Finalizers run last in, first out, so this one precedes the fixture's own teardown.
        fixturedef.addfinalizer(partial(self._begin_teardown, fixturedef))
        tally.alters = not all(observer.leaks.is_warm_up(c, ()) for c in tally.balance())
        self._settle(tally.balance(), tally.owner, fixturedef.argname, self.method.watch_tests)
        observer.listen(True)

    @_safely
    def _begin_teardown(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if self._tallies:
            observer = self._look_after_test()
            self._tallies.append(Tally(observer.graph))
            self._closing.add(fixturedef)
            observer.listen(True)

    @_safely
    def _end_teardown(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        assert self._observer
        if fixturedef not in self._closing:
            self._observer.graph.uproot(*self._fixtures.pop(fixturedef)[1:])
            return
        self._closing.remove(fixturedef)
        self._thorough = not self._is_familiar(fixturedef)
        observer = self._look_after_test()
        tally, vertex, root = self._fixtures.pop(fixturedef)
        observer.graph.uproot(vertex, root)
        teardown = self._tallies.pop()
        ended = {*tally.changes, *teardown.changes}
        self._undo.forget(ended)
        if self.method.put_back:
            names = (root.name, *(change.name for change in teardown.changes.values()))
            own = self._tallies[0].changes
            hides = any(place in ended or not place[0].vertex.alive for place in own)
            shown = tuple(map(observer.leaks.name, names))
            self._emit(TornDown(self._owner, shown, hides, tally.node))
        # No test comes after the session, so what its fixtures leave is no test's leak.
        by = fixturedef.argname if fixturedef.scope == "session" else None
        # What `setUpClass` adds to its own class is for that class, and is set anew each time.
        left = tally.left_behind(teardown)
        left = [c for c in left if c.part.target is not self._class or c.before is not GONE]
        for change in left:
            change.left_by_fixture = fixturedef.argname
        self._settle(left, tally.owner, by, self.method.watch_tests)
        self._undo.ended |= ended
        self._thorough = False
        observer.listen(True)

    def _settle(
        self, changes: Iterable[StateChange], owner: str, by: str | None, emit: bool
    ) -> None:
        for change in sorted(changes, key=lambda change: change.name):
            self._settle_one(change, owner, by, emit)

    @_safely
    def _settle_one(self, change: StateChange, owner: str, fixture: str | None, emit: bool) -> None:
        assert self._observer
        method, leaks = self.method, self._observer.leaks
        put_back = method.put_back
        kept = True
        if put_back and owner in put_back.owners and not (fixture and put_back.test is None):
            kept = False
            if self.on_leak and not leaks.is_warm_up(change, put_back.caches):
                kept = self.on_leak(change, change.left_by_fixture)
            if not kept and self._undo.take(change, put_back, leaks):
                emit &= method.reads  # Describing it costs more than undoing.
        if (
            self._pace.knows
            and kept
            and not leaks.is_warm_up(change, put_back.caches if put_back else ())
        ):
            self._observer.graph.hurry(change, self._observer.graph.era)
        if emit and not (fixture and method.pinned_job):
            self._emit(leak := leaks.leak(change, owner, fixture, method))
            if method.reads and leak.warm_up and leak.overwrites:
                self._overwritten.add(leak.holder)

    def _restore_if_due(self, next_step: str | None) -> None:
        """`next_step` is the next test, `END` after the last one, or None after an import."""
        put_back = self.method.put_back
        if put_back is None or put_back.at is not None:
            return
        if END in (put_back.test, next_step):
            is_due = put_back.test == next_step
        else:
            is_due = next_step is None or put_back.test in (None, next_step)
        if is_due:
            self._restore()

    def _restore(self) -> None:
        self.is_restoring = True
        for change in self._undo.due():
            self._restore_one(change)
            self._restored = True
        self.is_restoring = False

    @_safely
    def _restore_one(self, change: StateChange) -> None:
        if change.can_restore():
            if self._observer and self._pace.knows:  # The next scan, a quick one, must see this.
                self._observer.graph.zones.hurry(change.part)
            change.part.write(change.key, change.before, change.after)


def _import_root(file: str) -> str:
    """The folder that pytest puts on `sys.path` to import a file."""
    folder = paths.dirname(real(file))
    while paths.isfile(paths.join(folder, "__init__.py")) and folder != paths.dirname(folder):
        folder = paths.dirname(folder)
    return folder
