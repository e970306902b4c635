"""What runs have shown about each test. Everybody reads it, and only the loop adds to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from isolation_suite.model.events import Code, Outcome
from isolation_suite.model.observation import Observation
from isolation_suite.model.state import UNKNOWN_CONTAINER, ContainerKey, Leak
from isolation_suite.project.canon import Canon
from isolation_suite.search import news
from isolation_suite.search.audience import Audience, Clean
from isolation_suite.search.needs import Needs
from isolation_suite.search.news import Alone
from isolation_suite.search.progress import Progress, Step

DEFAULT, REVERSE = 0, 1
"""The keys of `Knowledge.orders`."""


class Knowledge:
    def __init__(self, canon: Canon, tests: Collection[str] = ()) -> None:
        self.canon = canon
        self.tests = tests
        self.clean: Clean = []
        """Each test is in the set of one run: the last with no other test's leak in place."""
        self.caches: set[str] = set()
        """The containers of libraries that some test clears or overwrites."""
        self.orders: dict[int, list[Observation]] = {}
        self.on_import: dict[str, list[Leak]] = {}
        self.start_up: list[Code] | None = None
        """The project's code that runs before the first test."""
        self.needs = Needs()
        self.progress = Progress()
        self.usual: dict[str, int] = {}
        """The rank of each test's outcome when it ran clean."""
        self.alone: dict[str, Alone] = {}
        self.lead_names: dict[str, set[str]] = {}
        """By test, the locations of its `Lead`s."""
        self.passed_in: dict[str, Observation] = {}
        """For each test that has passed, a run that shows it: a serial one if there is any."""
        self.skipped_in: dict[str, Observation] = {}
        self.servers: set[str] = set()
        """The kinds of private server that runs have used."""
        self.ran: set[str] = set()
        self._leaks: dict[str, dict[str, Leak]] = {}
        self._leakers: dict[str, dict[str, None]] = {}
        self._at_start: dict[str, str] = {}
        self._containers: dict[str, set[ContainerKey]] = {}
        self._of_others: set[tuple[str, ContainerKey]] = set()
        """What each wider fixture changes, and under no name what any test does."""
        self._audience: Audience | None = None

    @property
    def first_runs(self) -> list[Observation]:
        """The default order comes first. A shard may have neither."""
        return [run for _, runs in sorted(self.orders.items()) for run in runs]

    def take(self, fact: news.Fact) -> None:
        match fact:
            case news.Seen(runs):
                for run in runs:
                    if not run.shape.under_fault:
                        self._take_outcomes(run)
                        self._take_leaks(run.leaks)
            case news.Modelled(run, clean):
                self.needs.take(run)
                if clean is not None:
                    self._add_clean(run, clean)
                else:
                    self._take_leaks(k for k in run.leaks if k.owner not in self.tests)
            case news.Ordered(which, runs):
                self.orders[which] = list(runs)
            case news.ImportLeaks(what, leaks):
                self.on_import[what] = list(leaks)
                self._take_leaks(leaks)
            case news.StartedUp(run):
                self.needs.take(run)
                self.start_up = list(run.code)
            case news.Recalled(progress, needs, import_leaks):
                self.progress = progress
                self.needs.merge(needs)
                for file, leaks in import_leaks.items():
                    self.take(news.ImportLeaks(file, leaks))
            case news.Drawn(shape):
                self.progress.shapes.append(shape)
            case news.Lead(tests, names):
                for test in tests:
                    self.lead_names.setdefault(test, set()).update(names)
            case Alone():
                self.alone[fact.test] = fact
            case Step():
                self.progress.steps[fact.key] = fact

    def audience(self) -> Audience:
        """Of the tests that have run clean."""
        if self._audience is None:
            self._audience = Audience([t for t in self.tests if t in self.usual], self.clean)
        return self._audience

    def expected(self, tests: Iterable[str]) -> frozenset[tuple[str, ContainerKey]]:
        """See `Method.expected`."""
        expected = set(self._of_others)
        for test in tests:
            expected.update((test, key) for key in self._containers.get(test, [UNKNOWN_CONTAINER]))
        return frozenset(expected)

    def fails_alone(self, test: str) -> bool:
        """A test that has not been run alone is expected to pass."""
        return test in self.alone and self.alone[test].failed

    def is_fatal(self, test: str) -> bool:
        return test in self.alone and self.alone[test].fatal

    def turned(self, run: Observation, test: str) -> bool:
        """The test ran, and its outcome is not the one that it has alone."""
        return run.failed(test) is (not self.fails_alone(test))

    def leaks_of(self, owner: str) -> list[Leak]:
        return [leak for leak in self._leaks.get(owner, {}).values() if not self.cleans(leak)]

    def leaks(self) -> list[Leak]:
        return [leak for owner in self._leaks for leak in self.leaks_of(owner)]

    def leakers(self, name: str) -> list[str]:
        """The tests and files that leak this state."""
        leaks = (self._leaks.get(owner, {}).get(name) for owner in self._leakers.get(name, ()))
        return [leak.owner for leak in leaks if leak and not self.cleans(leak)]

    def cleans(self, leak: Leak) -> bool:
        """It puts the state back to what it was at the start."""
        return leak.before != leak.after == self._at_start.get(leak.name)

    def _add_clean(self, run: Observation, tests: frozenset[str]) -> None:
        if run.results:
            earlier = [(old, own - tests) for old, own in self.clean if not own or own - tests]
            self.clean = [*earlier, (run, tests)]
            self.progress.forget(tests)
            self._take_clean(run, tests)

    def _take_clean(self, run: Observation, tests: frozenset[str]) -> None:
        self._audience = None
        self.caches.update(k.holder for k in run.leaks if k.warm_up and k.overwrites)
        for test in tests:
            self._leaks.pop(test, None)
            self.usual.pop(test, None)
        self._take_leaks(k for k in run.leaks if k.owner in tests or k.owner not in self.tests)
        for test in tests:
            self.usual[test] = rank = run.results[test].outcome.rank
            # A test that does not pass may get further in another run.
            self._containers[test] = {UNKNOWN_CONTAINER} if rank else set()
        for leak in run.leaks:
            if not leak.warm_up:
                self._of_others.add((leak.fixture or "", leak.container))
                if leak.owner in self._containers and not leak.fixture:
                    self._containers[leak.owner].add(leak.container)

    def _take_outcomes(self, run: Observation) -> None:
        self.ran.update(run.results)
        self.servers.update(run.servers)
        serial = not (run.shape.workers or run.shape.before)
        for test, result in run.results.items():
            if result.outcome is Outcome.SKIPPED:
                if serial:
                    self.skipped_in.setdefault(test, run)
            elif not result.outcome.failed:
                known = self.passed_in.setdefault(test, run).shape
                if serial and (known.workers or known.before):
                    self.passed_in[test] = run

    def _take_leaks(self, leaks: Iterable[Leak]) -> None:
        for leak in leaks:
            if not leak.fixture:  # Tests start from what their fixtures have set up.
                self._at_start.setdefault(leak.name, leak.before)
            if leak.owner not in self.usual:
                own = self._leaks.setdefault(leak.owner, {})
                if leak.name not in own or (own[leak.name].fixture and not leak.fixture):
                    own[leak.name] = leak
                    self._leakers.setdefault(leak.name, {})[leak.owner] = None
