"""A lab whose tests are functions over a dictionary. It reports what the real probe would.

`_Process` follows `probe/state/watch.py` step by step: whom a change is charged to, when it is
undone, and what is emitted. `_PinnedProcess` follows `probe/pinning/plugin.py`.
"""

import asyncio
import random
from array import array
from dataclasses import dataclass, field, replace
from functools import cached_property

from isolation_suite.errors import Stopped
from isolation_suite.model.events import (
    Code,
    Item,
    Outcome,
    PinnedResult,
    Ran,
    Result,
    Setup,
    Stray,
    TornDown,
    Unrecorded,
    packed,
    word_number,
)
from isolation_suite.model.observation import Observation
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape, file_of, files_of, is_test
from isolation_suite.model.state import ABSENT, Harm, Leak
from isolation_suite.probe.pinning.rounds import RoundRunner
from isolation_suite.project.suite import Suite
from isolation_suite.runner.preload import Heading

ROOT = "/project"
_PLAIN = Method(fresh=True)
_FORK_SECONDS, _START_SECONDS, _TEST_SECONDS = 0.02, 0.3, 0.001


@dataclass(frozen=True)
class Place:
    """One piece of state. It holds 0 until something sets it."""

    name: str
    holder: str
    words: tuple[str, ...]
    key: str
    entry: bool = False
    """It is in a container, and 0 stands for absent."""
    opaque: bool = False
    """All its values have the same text."""
    restorable: bool = True
    library: bool = False
    """The watch sees it only once a traced test has used it."""
    warm_up: bool = False
    watched: bool = True
    inside: str | None = None
    """The wider fixture whose value holds it."""

    def text(self, value):
        return "<Settings>" if self.opaque else ABSENT if self.entry and not value else str(value)


@dataclass(frozen=True)
class Fixture:
    name: str
    scope: str
    sets: dict[str, int] = field(default_factory=dict)
    ending: str = "leaves"
    """What its teardown does with what it set: "leaves", "restores" or "wipes"."""
    copies: dict[str, str] = field(default_factory=dict)
    """For places inside its value, the place whose value it reads into each."""


@dataclass
class Case:
    """A test. Each of `fails_if` is a list of (place, value, whether it holds that value)."""

    name: str
    fails_if: list[list[tuple[str, int, bool]]] = field(default_factory=list)
    skips_if: list[list[tuple[str, int, bool]]] = field(default_factory=list)
    sets: dict[str, int] = field(default_factory=dict)
    sets_even_if_failed: bool = False
    fixtures: list[str] = field(default_factory=list)
    words: set[str] = field(default_factory=set)
    flakiness: float = 0

    @property
    def function(self):
        return self.name.partition("::")[2]

    @property
    def in_app(self):
        """What it does is written in a function of the application."""
        return word_number(self.name) % 4 > 0

    @property
    def checks_only_leaks(self):
        """Then its conditions are in a function that runs only when one of their places is set."""
        return all(value and way for each in self.fails_if for _, value, way in each)

    def source(self):
        """The text of its two functions."""
        shown = [[place for place, _, _ in each] for each in self.fails_if]
        body = replace(self, words=sorted(self.words))
        body = replace(body, fails_if=shown) if self.checks_only_leaks else body
        return repr(body), repr(self.fails_if)

    def functions(self, state):
        """Those that it runs in this state."""
        yield file_of(self.name), self.function
        yield "app.py", f"do_{self.function}"
        if any(state[place] for each in self.fails_if for place, _, _ in each):
            yield "app.py", f"check_{self.function}"

    def __call__(self, state, chance):
        if self.skips_if and _holds(self.skips_if, state):
            return Outcome.SKIPPED
        failed = self.fails_if and _holds(self.fails_if, state)
        failed = failed or (self.flakiness and chance and chance.random() < self.flakiness)
        if not failed or self.sets_even_if_failed:
            state.update(self.sets)
        return Outcome.FAILED if failed else Outcome.PASSED


def _holds(conditions, state):
    return any(all((state[p] == v) is way for p, v, way in each) for each in conditions)


@dataclass
class FakeProject:
    tests: dict[str, Case]
    places: dict[str, Place] = field(default_factory=dict)
    fixtures: dict[str, Fixture] = field(default_factory=dict)
    imports: dict[str, dict[str, int]] = field(default_factory=dict)
    """What each file sets as it is imported."""
    traces_cheaply: bool = True
    checks_when_clean: bool = False
    """Each test executes the lines of its conditions even when no leak is in place."""

    @cached_property
    def suite(self):
        setup = Setup(
            (".",),
            (),
            (),
            has_xdist=True,
            conftests=(),
            dist="load",
            traces_cheaply=self.traces_cheaply,
        )
        return Suite(
            setup, (Item(test, 1, None, False) for test in self.tests), lambda file: Heading()
        )

    def outcome(self, *steps):
        """Of the last step, when these files and tests are all that runs and no test is flaky."""
        process = _Process(self, _PLAIN, None)
        process.run(files_of(steps), list(filter(is_test, steps)))
        return process.results[steps[-1]].outcome

    def unlucky(self, *tests):
        """The same project, on a day when those of these tests that are flaky fail."""
        flaky = [test for test in tests if is_test(test) and self.tests[test].flakiness]
        failing = {test: replace(self.tests[test], fails_if=[[]]) for test in flaky}
        return replace(self, tests=self.tests | failing) if flaky else self

    def __str__(self):
        def brief(case):
            shown = {k: v for k, v in vars(case).items() if v and k not in ("name", "words")}
            return f"{case.name} {shown or ''}{' *' * ('*' in case.words)}"

        lines = [*map(brief, self.tests.values()), *self.fixtures.values(), *self.imports.items()]
        return "\n".join(map(str, lines))


class FakeLab:
    start_seconds = 0

    def __init__(self, project, seed, most_runs=None):
        """`seed` decides which run ends first and when a flaky test fails."""
        self._project = project
        self._chance = random.Random(seed)
        self._most_runs = most_runs
        self.runs = 0
        self.extended_budget = 0

    def check(self):
        if self._most_runs is not None and self.runs >= self._most_runs:
            raise Stopped("the budget is spent")

    async def run(self, shape, method, priority):
        self.check()
        for _ in range(self._chance.choice((0, 0, 0, 1, 2, 9))):
            await asyncio.sleep(0)
        self.check()
        self.runs += 1
        return self._observe(shape, method)

    async def run_command(self, command, priority):
        paths, left_out, words = [], [], iter(command.args)
        for word in words:
            if word == "--deselect":
                left_out.append(next(words))
            else:
                paths.append(word)
        suite = self._project.suite
        named = [t for p in paths or "." for t in ([p] if is_test(p) else suite.tests_in([p]))]
        order = command.order or tuple(t for t in named if file_of(t) not in left_out)
        return await self.run(RunShape(files_of(named), order), _PLAIN, priority)

    def extend_budget(self, seconds):
        self.extended_budget = max(self.extended_budget, seconds)

    def glimpse(self, shape, method):
        return None

    def beware_of_ports(self):
        pass

    def calibrate(self, runs):
        pass

    def _observe(self, shape, method):
        suite = self._project.suite
        files = suite.files_in(shape.paths) if shape.paths else suite.files
        process, results = None, {}
        for worker, tests in enumerate(shape.workers or [suite.tests_of(shape)]):
            process_class = _PinnedProcess if method.pinned_job else _Process
            process = process_class(self._project, method, self._chance, worker)
            process.run(files, [test for test in tests if file_of(test) in files])
            results |= process.results
        starts = len(shape.workers) + bool(method.fresh or shape.workers or shape.before)
        pace = _TEST_SECONDS * (2 if method.watch_tests or method.put_back else 1)
        return Observation(
            shape,
            results=dict(sorted(results.items(), key=lambda pair: pair[1].start)),
            files=tuple(files),
            items=list(suite.items.values()) if method.items else (),
            leaks=process.leaks,
            strays=process.strays,
            torn_down=process.torn_down,
            code=process.code,
            ran=process.ran,
            pinned_results=[e for e in process.pinned_events if type(e) is PinnedResult],
            unrecorded=[e for e in process.pinned_events if type(e) is Unrecorded],
            repeat_count=process.execution_count - len(process.results),
            finished=True,
            status=int(any(result.outcome.failed for result in results.values())),
            seconds=_FORK_SECONDS + starts * _START_SECONDS + len(results) * pace,
        )


@dataclass
class _Live:
    """A wider fixture between its set-up and its teardown."""

    fixture: Fixture
    saved: dict[str, int]
    owner: str | None = None
    """None if the watch was idle when it was set up."""
    changes: dict[str, tuple[int, int]] = field(default_factory=dict)
    since: dict[str, int] = field(default_factory=dict)
    node: str = ""


class _Process:
    """One pytest process, and the watch in it."""

    def __init__(self, project, method, chance, worker=0):
        self._project, self._method, self._chance, self._worker = project, method, chance, worker
        self._owners = method.put_back.owners if method.put_back else ()
        self._state = dict.fromkeys(project.places, 0)
        self._live, self._recording = {}, None
        self._undo = []
        self._followed, self._ended, self._busy, self._hasty = set(), set(), set(), False
        self.results, self.pinned_events, self.execution_count = {}, [], 0
        self.leaks, self.strays, self.torn_down, self.code, self.ran = [], [], [], [], []

    def run(self, files, tests):
        for file in files:
            if sets := self._project.imports.get(file):
                before = dict(self._state)
                self._state.update(sets)
                self._settle(self._since(before), file, None, self._method.watch_imports)
                self._restore()
        self._run_tests(tests)

    def _run_tests(self, tests):
        for test, following in zip(tests, [*tests[1:], None], strict=False):
            self._protocol(self._project.tests[test], following)

    def _before_call(self, case, new_fixtures):
        pass

    def _keeps(self, name, before, after, left_by_fixture):
        return False

    def _protocol(self, case, following):
        method, test, self._ended = self._method, case.name, set()
        if method.put_back and method.put_back.test in (None, test):
            self._restore()
        watching = method.watch_tests or test in self._owners
        watching = watching or any(live.owner for live in self._live.values())
        self._hasty = self._is_routine(test) and not self._recording
        if watching and not self._hasty and (method.traced is None or test in method.traced):
            self._trace(case)
        new_fixtures = [name for name in dict.fromkeys(case.fixtures) if name not in self._live]
        for name in new_fixtures:
            self._set_up(self._project.fixtures[name], test if watching else None)
        for name, live in self._live.items():
            if live.changes and name not in case.fixtures:
                self.strays.append(Stray(test, name))
        if method.reads or (method.uses and self._project.traces_cheaply):
            self._record(case)
        before = dict(self._state) if watching and (case.sets or method.pinned_job) else None
        self._before_call(case, new_fixtures)
        outcome = case(self._state, self._chance)
        changes = self._since(before) if before else {}
        for name, live in reversed([*self._live.items()]):
            leaving = live.fixture.scope == "module" and file_of(following or "") != file_of(test)
            if leaving or following is None:
                self._tear_down(name, test)
                changes = {p: c for p, c in changes.items() if self._place(p).inside != name}
        self._settle(changes, test, None, method.watch_tests)
        start = self.execution_count * _TEST_SECONDS
        self.execution_count += 1
        failure = "AssertionError" if outcome is Outcome.FAILED else ""
        self.results[test] = Result(test, outcome, start, _TEST_SECONDS, self._worker, failure)

    def _trace(self, case):
        fixtures = (self._project.fixtures[name] for name in case.fixtures)
        self._followed.update(self._place(name).holder for name in case.sets)
        if not self._method.reads:
            return
        own = set(case.words)
        for fixture in fixtures:
            places = map(self._place, [*fixture.sets, *fixture.copies.values()])
            words = {word for place in places for word in place.words}
            if fixture.scope == "session":
                self.ran.append(Ran(case.name, self._numbers(words), fixture.name))
            else:
                own |= words
        body, conditions = case.source()
        lines = [body, *(self._project.fixtures[name] for name in case.fixtures)]
        if self._project.checks_when_clean:
            lines.append(conditions)
        numbers, line_checksum = self._numbers(own, case.fixtures), word_number(repr(lines))
        self.ran.append(
            Ran(case.name, numbers, None, tuple(case.fixtures), line_checksum=line_checksum)
        )

    def _record(self, case):
        functions = [*case.functions(self._state), *(("app.py", name) for name in case.fixtures)]
        first = len(self.code)
        self.code += (
            Code(n, b"", True, f"{ROOT}/{file}", name)
            for n, (file, name) in enumerate(functions, first)
        )
        self.ran.append(Ran(case.name, packed(range(first, len(self.code))), line_checksum=None))

    def _numbers(self, *functions):
        first = len(self.code)
        self.code += (
            Code(n, packed(map(word_number, words))) for n, words in enumerate(functions, first)
        )
        return array("I", range(first, len(self.code))).tobytes()

    def _is_routine(self, subject):
        expected = self._method.expected
        holders = (holder for who, (_, holder) in expected or () if who == subject)
        return expected is not None and self._busy.issuperset(holders)

    def _set_up(self, fixture, owner):
        self._hasty &= self._is_routine(fixture.name)
        before = dict(self._state)
        self._state.update(fixture.sets)
        live = _Live(fixture, {place: before[place] for place in fixture.sets}, owner)
        if owner:
            live.node = file_of(owner) if fixture.scope == "module" else ""
            live.changes = self._since(before)
            live.since = {place: old for place, (old, _) in live.changes.items()}
            self._settle(live.changes, owner, fixture.name, self._method.watch_tests)
        self._state.update({inside: before[read] for inside, read in fixture.copies.items()})
        self._live[fixture.name] = live

    def _tear_down(self, name, test):
        live, state = self._live[name], self._state
        before, ending = dict(state), live.fixture.ending
        if ending != "leaves":
            state.update(live.saved if ending == "restores" else dict.fromkeys(live.saved, 0))
        teardown = self._since(before)
        del self._live[name]
        inside = [place for place in state if self._place(place).inside == name]
        state.update(dict.fromkeys(inside, 0))
        self._busy -= {self._place(place).holder for place in inside}
        ended = {*live.changes, *teardown}
        self._undo = [(p, old) for p, old in self._undo if p not in {*ended, *inside}]
        self._ended -= ended
        if not live.owner:
            return
        if self._method.put_back:
            names = f"fixture({name!r})", *teardown
            self.torn_down.append(TornDown(test, names, True, live.node))
        left = live.changes | {p: (live.since[p], new) for p, (_, new) in teardown.items()}
        left = {p: (old, new) for p, (old, new) in left.items() if old not in (new, state[p])}
        by = name if live.fixture.scope == "session" else None
        self._settle(left, live.owner, by, self._method.watch_tests, name)
        self._ended |= ended

    def _place(self, name):
        return self._project.places[name]

    def _sees(self, place):
        if self._hasty and place.holder not in self._busy:
            return False
        return place.watched and (not place.library or place.holder in self._followed)

    def _since(self, before):
        """The changes that the watch sees."""
        changes = {}
        for name, value in self._state.items():
            if value != before[name] and self._sees(self._place(name)):
                changes[name] = before[name], value
                holder = self._place(name).holder
                self._busy.update(h for _, (_, h) in self._method.expected or () if h == holder)
                for live in self._live.values():
                    live.since.setdefault(name, before[name])
        return changes

    def _settle(self, changes, owner, fixture, wanted, left_by_fixture=""):
        method, put_back = self._method, self._method.put_back
        for name, (before, after) in sorted(changes.items()):
            place, emit = self._place(name), wanted
            if owner in self._owners and not (fixture and put_back.test is None):
                if put_back.names is not None:
                    self._undo += [(name, before)] * (name in put_back.names)
                elif not place.warm_up and self._keeps(name, before, after, left_by_fixture):
                    pass
                elif place.warm_up or place.restorable:
                    self._undo += [(name, before)] * (not place.warm_up and name not in self._ended)
                    emit = emit and method.reads
            if emit:
                leak = self._leak(place, before, after, owner, fixture)
                self.leaks.append(replace(leak, left_by_fixture=left_by_fixture))

    def _restore(self):
        while self._undo:
            name, before = self._undo.pop()
            if self._place(name).restorable:
                self._state[name] = before

    def _leak(self, place, before, after, owner, fixture):
        method = self._method
        harm = Harm.MEDIUM if place.entry and not before else Harm.HIGH
        digested = method.contents or (method.reads and not place.warm_up)
        return Leak(
            owner,
            place.name,
            place.text(before),
            place.text(after) + " (another one)" * place.opaque,
            Harm.LOW if place.warm_up else harm,
            place.holder,
            fixture=fixture,
            restorable=place.restorable,
            own=not place.library,
            warm_up=place.warm_up,
            overwrites=place.entry and harm is Harm.HIGH,
            words=place.words,
            key=place.key,
            digests=((place.name, f"#{after}"),) * digested,
            is_pinnable=place.restorable,
            is_scalar=not place.opaque,
        )


class _PinnedProcess(_Process):
    def _run_tests(self, tests):
        self._records, self._recording, self._unrestored_names = {}, None, {}
        self._assignments, self._writers_by_name, self._overwrites = [], {}, {}
        self._kept_names, self._unrestored_by_test = set(), {}
        RoundRunner(self._method.pinned_job, self, self.pinned_events.append).run_rounds()

    def record(self, pin, scope, next_test):
        values = {}
        self._recording = pin, values
        rank = self.execute(pin.writer, scope, next_test)
        self._recording = None
        if live := self._live.get(pin.fixture):
            changes = live.changes.items()
            values = {name: new for name, (_, new) in changes if self._place(name).restorable}
        self._records[pin.writer, pin.fixture, scope] = values
        return rank

    def assign(self, pins, scope):
        self._restore()
        overwritten = {name for _, changes in self._list_overwrites() for name in changes}
        for name, previous_value in reversed(self._assignments):
            if name not in overwritten:
                self._state[name] = previous_value
        self._assignments, self._writers_by_name, self._overwrites = [], {}, {}
        for pin in pins:
            for name, value in self._records[pin.writer, pin.fixture, scope].items():
                if name not in pin.excluded_names:
                    self._assignments.append((name, self._state[name]))
                    self._state[name], self._writers_by_name[name] = value, pin.writer
                    self._busy.add(self._place(name).holder)

    def execute(self, test, scope, next_test):
        self._unrestored_names |= self._unrestored_by_test
        self._unrestored_by_test = {}
        self._protocol(self._project.tests[test], next_test or (scope.node if scope else ""))
        return self.results[test].outcome.rank

    def take_unrestored_names(self):
        names, self._unrestored_names = self._unrestored_names, {}
        return tuple(names)

    def _list_overwrites(self):
        active = self._live.items()
        return [
            (live, self._overwrites[id(live)][1])
            for _, live in active
            if id(live) in self._overwrites
        ]

    def _before_call(self, case, new_fixtures):
        for live in map(self._live.get, new_fixtures):
            self._unrestored_names.update(dict.fromkeys(self._kept_names & live.changes.keys()))
            changes = {n: c for n, c in live.changes.items() if n in self._writers_by_name}
            self._overwrites[id(live)] = live, changes
        for live, changes in self._list_overwrites():
            for name, (pinned_value, _) in changes.items():
                writer, fixture = self._writers_by_name[name], live.fixture.name
                is_shared = fixture in self._project.tests[writer].fixtures
                if (
                    is_shared and live.node in ("", file_of(writer))
                ) or fixture not in case.fixtures:
                    self._state[name] = pinned_value

    def _keeps(self, name, before, after, left_by_fixture):
        is_restorable = self._place(name).restorable
        if self._recording and self._recording[0].fixture == left_by_fixture:
            pin, values = self._recording
            if is_restorable:
                values[name] = after
            elif name not in pin.excluded_names:
                self._kept_names.add(name)
                return True
        if not is_restorable:
            self._unrestored_by_test[name] = None
        return False
