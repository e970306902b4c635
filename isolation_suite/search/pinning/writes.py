"""What each test and each shared fixture writes, according to the profile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from isolation_suite.model.events import Item
from isolation_suite.model.observation import Observation
from isolation_suite.model.pins import Scope
from isolation_suite.model.shape import lies_in
from isolation_suite.model.state import Harm, Leak, fixture_name, outer_names, overlap
from isolation_suite.search.audience import Audience, Clean, TestMask


class Value(NamedTuple):
    location: str
    digest: str


@dataclass(frozen=True, eq=False)
class Effect:
    """The leaks of one test, or of one fixture, that have one lifetime."""

    writer: str
    leaks: tuple[Leak, ...]
    followers: TestMask
    """The tests that some real order runs while these values are in place."""
    all_names: frozenset[str]
    """The locations that executing `writer` for this effect records, whatever their lifetime."""
    fixture: str = ""
    scope: Scope | None = None
    other_users: tuple[str, ...] = ()
    """The tests besides `writer` that have `fixture` write the same."""


def list_values(leak: Leak) -> list[Value]:
    """A set or a cache has a location for each member. A counter has one value."""
    if leak.harm is Harm.LOW and leak.before.isdecimal() and leak.after.isdecimal():
        return [Value(leak.name, "counted on")]
    return [Value(*pair) for pair in leak.digests] or [Value(leak.name, leak.after)]


def list_leaks_by_test(tests: Sequence[str], profile: Clean) -> dict[str, list[Leak]]:
    """Runs that are no test's clean one supply what the teardown of a shared fixture hid."""
    leaks_by_test: dict[str, list[Leak]] = {test: [] for test in tests}
    hidden_names: dict[str, list[str]] = defaultdict(list)
    for run, clean_tests in profile:
        for leak in _list_test_leaks(run):
            if leak.owner in clean_tests and leak.owner in leaks_by_test:
                leaks_by_test[leak.owner].append(leak)
        for event in run.torn_down:
            if event.test in clean_tests and event.test in leaks_by_test:
                hidden_names[event.test] += event.names
    for run, clean_tests in profile:
        for leak in () if clean_tests else _list_test_leaks(run):
            if any(overlap(leak.name, name) for name in hidden_names.get(leak.owner, ())):
                known_names = [each.name for each in leaks_by_test[leak.owner]]
                if leak.name not in known_names:
                    leaks_by_test[leak.owner].append(leak)
    return leaks_by_test


def _list_test_leaks(run: Observation) -> list[Leak]:
    return [leak for leak in run.leaks if not (leak.warm_up or leak.fixture)]


class EffectFinder:
    def __init__(self, profile: Clean, audience: Audience, items: Mapping[str, Item]) -> None:
        self._profile, self._audience, self._items = profile, audience, items
        self._ended_names: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By the name of a fixture's value and its node: what its teardown overwrites or drops."""
        self._nodes: dict[str, set[str]] = defaultdict(set)
        for run, _ in profile:
            for event in run.torn_down:
                self._ended_names[event.names[0], event.node].update(event.names)
                self._nodes[event.names[0]].add(event.node)
        self._tests_by_tier: dict[int, TestMask] = {}
        """The tests of each tier and of all later ones."""
        later_tests = 0
        for test in reversed(audience.tests):
            later_tests |= audience.mask([test])
            self._tests_by_tier[items[test].tier] = later_tests
        self._tests_by_scope: dict[Scope, TestMask] = {}

    def list_effects(self, tests: Sequence[str]) -> list[Effect]:
        """Return the effects of `tests`, and then those of the fixtures that they set up."""
        leaks_by_test = list_leaks_by_test(tests, self._profile)
        effects: list[Effect] = []
        left_by_fixture: dict[tuple[str, str], list[Leak]] = defaultdict(list)
        for test, leaks in leaks_by_test.items():
            effects += self._split_by_scope(test, [k for k in leaks if not k.left_by_fixture])
            for leak in leaks:
                if leak.left_by_fixture:
                    left_by_fixture[leak.left_by_fixture, self._find_node(leak)].append(leak)
        for (fixture, node), leaks in left_by_fixture.items():
            effects += self._build_fixture_effect(fixture, node, leaks, leaks_by_test, None)
        for (fixture, node), leaks in self._group_set_up_leaks(leaks_by_test).items():
            scope = Scope(node) if node else None
            effects += self._build_fixture_effect(fixture, node, leaks, leaks_by_test, scope)
        return effects

    def _split_by_scope(self, test: str, leaks: Sequence[Leak]) -> Iterator[Effect]:
        if not leaks:
            return
        parameters = self._items[test].shared_parameters
        ended_names_by_node: dict[str, set[str]] = defaultdict(set)
        for fixture in map(fixture_name, self._audience.fixtures_of(test)):
            for node in self._nodes.get(fixture, ()):
                if lies_in(test, node) if node else parameters:
                    ended_names_by_node[node] |= self._ended_names[fixture, node]
        narrowest_first = sorted(ended_names_by_node, key=len, reverse=True)
        leaks_by_scope: dict[Scope | None, list[Leak]] = defaultdict(list)
        for leak in leaks:
            names = [leak.name, *outer_names(leak.name)] if narrowest_first else []
            ending = (n for n in narrowest_first if not ended_names_by_node[n].isdisjoint(names))
            ending_node = next(ending, None)
            scope = None if ending_node is None else Scope(ending_node, parameters)
            leaks_by_scope[scope].append(leak)
        all_names = frozenset(leak.name for leak in leaks)
        for scope, scoped_leaks in leaks_by_scope.items():
            followers = self._list_followers(test, scope)
            yield Effect(test, tuple(scoped_leaks), followers, all_names, scope=scope)

    def _group_set_up_leaks(self, tests: Iterable[str]) -> dict[tuple[str, str], list[Leak]]:
        """Return, by fixture and node, its first write to each location as it is set up."""
        owners = set(tests)
        groups: dict[tuple[str, str], dict[str, Leak]] = defaultdict(dict)
        for run, _ in self._profile:
            for leak in run.leaks:
                is_set_up = leak.fixture and not (leak.warm_up or leak.left_by_fixture)
                if leak.fixture and is_set_up and leak.owner in owners:
                    groups[leak.fixture, self._find_node(leak)].setdefault(leak.name, leak)
        return {key: list(leaks.values()) for key, leaks in groups.items()}

    def _find_node(self, leak: Leak) -> str:
        """Return the class, file or package whose tests share the fixture that wrote `leak`."""
        nodes = self._nodes.get(fixture_name(leak.fixture or leak.left_by_fixture), set())
        holders = [leak.owner[:length] for length in _list_node_lengths(leak.owner)]
        return next((node for node in reversed(holders) if node in nodes), "")

    def _build_fixture_effect(
        self,
        fixture: str,
        node: str,
        leaks: Sequence[Leak],
        leaks_by_test: Mapping[str, Sequence[Leak]],
        scope: Scope | None,
    ) -> Iterator[Effect]:
        """Its users have its values anyway, so it matters only to other tests."""
        audience = self._audience
        users = audience.users[fixture] & self._list_tests_in(Scope(node))
        followers = self._list_followers(leaks[0].owner, scope) & ~users
        if not (users and followers):
            return
        names = frozenset(leak.name for leak in leaks)

        def count_overwrites(user: str) -> int:
            own_leaks = leaks_by_test.get(user, ())
            return sum(leak.name in names and not leak.left_by_fixture for leak in own_leaks)

        writer, *other_users = sorted(audience.members(users), key=count_overwrites)
        yield Effect(writer, tuple(leaks), followers, names, fixture, scope, tuple(other_users))

    def _list_followers(self, writer: str, scope: Scope | None) -> TestMask:
        later_tests = self._tests_by_tier[self._items[writer].tier]
        return later_tests & self._list_tests_in(scope) if scope else later_tests

    def _list_tests_in(self, scope: Scope) -> TestMask:
        if scope not in self._tests_by_scope:
            audience = self._audience
            mask = audience.inside(scope.node) if scope.node else audience.everyone
            if scope.parameters:
                tests = audience.members(mask)
                mask = audience.mask(t for t in tests if self._has_parameters(t, scope))
            self._tests_by_scope[scope] = mask
        return self._tests_by_scope[scope]

    def _has_parameters(self, test: str, scope: Scope) -> bool:
        own = dict(self._items[test].shared_parameters)
        return all(own.get(name, index) == index for name, index in scope.parameters)


def _list_node_lengths(test: str) -> list[int]:
    """Return the length of each prefix of `test` that is a directory, a file or a class."""
    path = test.partition("[")[0]
    return [index for index, character in enumerate(path) if character in "/:"]
