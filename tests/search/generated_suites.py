"""Seeded suites for the fake lab, and what running every pair of their tests shows.

A suite is a few plots. They cast their tests from one pool and often share state, so a victim may
also be a culprit or a cleaner, and one plot may hide another.
"""

import random

from search.fake_lab import Case, FakeProject, Fixture, Place

from isolation_suite.model.events import ANY_WORD, Outcome
from isolation_suite.model.shape import file_of

_FOLDERS = ("tests/api", "tests/db", "tests/db/slow")


def generate(seed, *, clean=False, flaky=True, least_tests=3):
    """In a clean suite tests leak, clean up and use fixtures, and no outcome depends on that."""
    draw = random.Random(seed)
    files = sorted(f"{draw.choice(_FOLDERS)}/test_{n}.py" for n in range(draw.randint(1, 4)))
    homes = sorted(draw.choices(files, k=least_tests + draw.randint(0, 9)))
    names = [f"{file}::test_{n}" for n, file in enumerate(homes)]
    writer = Writer(draw, FakeProject({name: Case(name) for name in names}))
    plots = draw.choices(writer.harmful(), k=0 if clean else draw.choice((1, 1, 1, 2, 3)))
    plots += draw.choices(writer.harmless(), (4, 1, 4, 1), k=draw.randint(clean, 4 if clean else 2))
    if flaky and draw.random() < 0.2:
        plots.append(writer.flaky)
    for plot in plots:
        plot()
    return writer.project


def victims(project):
    """The tests that pass alone and fail straight after another, through state that is watched.

    Three kinds of pair are beyond what the search promises:
    - the culprit is flaky, and what it leaves depends on its luck;
    - the import of a third file makes up for the leak, or keeps the culprit from leaving it;
    - one test uses two wider fixtures that set the state, so their order decides its value.
    """
    cases = project.tests.values()
    uses = ([p for name in case.fixtures for p in project.fixtures[name].sets] for case in cases)
    contested = {place for places in uses for place in places if places.count(place) > 1}
    covered = {name for name, place in project.places.items() if place.watched} - contested

    def breaks(first, case):
        pair = first, case.name
        if not (project.outcome(*pair).failed and project.unlucky(first).outcome(*pair).failed):
            return False
        by_import = project.outcome(file_of(first), case.name).failed
        return by_import or project.outcome(*project.suite.files, *pair).failed

    return {
        case.name
        for case in cases
        if case.fails_if
        and all(place in covered for each in case.fails_if for place, _, _ in each)
        and project.outcome(case.name) is Outcome.PASSED
        and any(breaks(first, case) for first in project.tests if first != case.name)
    }


class Writer:
    def __init__(self, draw, project):
        self.draw, self.project = draw, project
        self._cases = list(project.tests.values())

    def harmless(self):
        return [self.noise, self.warm_up, self.wider_fixture, self.always_failing]

    def harmful(self):
        return [
            self.pair,
            self.many_values,
            self.cleaners,
            self.cancelling,
            self.twins,
            self.two_culprits,
            self.brittle,
            self.on_import,
            self.fixture_victim,
            self.inside_a_fixture,
            self.captured,
            self.skipping,
            self.unseen,
        ]

    def noise(self):
        place = self._place()
        for case in self._cast(self.draw.randint(1, 4)):
            self._set(case, place, self.draw.randint(0, 3))

    def warm_up(self):
        place = self._add(Place("re._cache['x']", "re._cache", (), "", library=True, warm_up=True))
        for case in self._cast(3):
            case.sets[place.name] = 1

    def wider_fixture(self):
        """It sets some state, or wipes it."""
        fixture = self._fixture({self._plain_place().name: self.draw.choice((0, 0, 1, 4))})
        for case in self._users():
            case.fixtures.append(fixture.name)

    def always_failing(self):
        self.draw.choice(self._cases).fails_if.append([])

    def flaky(self):
        """A bystander may fail often, and a victim now and then."""
        readers = [case for case in self._cases if case.fails_if]
        case = self.draw.choice(self.draw.choice([readers or self._cases, self._cases]))
        case.flakiness = self.draw.choice((0.05, 0.2) if case.fails_if else (0.05, 0.3, 0.5, 0.8))

    def pair(self):
        place, (culprit, *others) = self._place(), self._cast(self.draw.randint(2, 4))
        self._set(culprit, place, 1)
        for victim in others:
            self._fail(victim, self.draw.choice([(place, 1, True), (place, 0, False)]))

    def many_values(self):
        place, (victim, *setters) = self._place(), self._cast(self.draw.randint(4, 11))
        for value, setter in enumerate(setters, 1):
            self._set(setter, place, value)
        self._fail(victim, (place, self.draw.randint(1, len(setters)), True))

    def cleaners(self, minded=1):
        """The victim's neighbours on both sides clean up, and so may the victim."""
        place, (culprit, victim) = self._place(), self._cast(2)
        at = self._cases.index(victim)
        for case in self._cases[max(0, at - 1) : at + 2]:
            if case is not victim or self.draw.random() < 0.5:
                self._set(case, place, 0)
        self._set(culprit, place, 1)
        self._fail(victim, (place, minded, True))

    def dormant(self):
        """A pair between cleaners, whose victim minds only a value that nobody sets."""
        self.cleaners(minded=9)

    def cancelling(self):
        one, other, (culprit, canceller, victim) = self._place(), self._place(), self._cast(3)
        self._set(culprit, one, 1)
        self._set(canceller, other, 2)
        self._fail(victim, (one, 1, True), (other, 2, False))

    def twins(self):
        """The victim may be one of those that leave the same."""
        place, cases = self._place(), self._cast(self.draw.randint(3, 5))
        for case in cases[self.draw.randint(0, 1) :]:
            self._set(case, place, 1)
        self._fail(cases[0], (place, 1, True))

    def two_culprits(self):
        one, other, (first, second, victim) = self._place(), self._place(), self._cast(3)
        self._set(first, one, 1)
        self._set(second, other, 1)
        self._fail(victim, (one, 1, True), (other, 1, True))

    def brittle(self):
        place, (test, *setters) = self._place(), self._cast(self.draw.randint(2, 3))
        for setter in setters:
            self._set(setter, place, 1)
        self._fail(test, (place, 1, False))

    def on_import(self):
        place, (victim, *others) = self._plain_place(), self._cast(self.draw.randint(2, 3))
        for value, other in enumerate(others, 1):
            self.project.imports.setdefault(file_of(other.name), {})[place.name] = value
        self._fail(victim, (place, 1, self.draw.random() < 0.7))

    def fixture_victim(self):
        place, (victim,) = self._plain_place(), self._cast(1)
        fixture = self._fixture({place.name: 1})
        for case in self._users():
            case.fixtures += [fixture.name] * (case is not victim)
        self._fail(victim, (place, 1, True))

    def inside_a_fixture(self):
        """Tests share the value of a wider fixture, and change it."""
        name, users = self._fixture({}).name, self._users()
        holder = f"fixture({name!r})"
        place = self._add(Place(f"{holder}['row']", holder, (name,), "row", True, inside=name))
        for value, case in enumerate(users):
            case.fixtures.append(name)
            if self.draw.random() < 0.6:
                self._set(case, place, value % 3)
        self._fail(self.draw.choice(users), (place, 1, True))

    def captured(self):
        """A session fixture reads the leak as it is set up, and its users see only that copy."""
        name, (culprit, victim, other) = f"wide_{len(self.project.fixtures)}", self._cast(3)
        read = self._add(Place(f"app.{name}_URL", "app", (f"{name}_URL",), f"{name}_URL"))
        holder = f"fixture({name!r})"
        copy = self._add(Place(f"{holder}.url", holder, (name,), "url", inside=name))
        self.project.fixtures[name] = Fixture(name, "session", copies={copy.name: read.name})
        for user in (victim, other):
            user.fixtures.append(name)
        self._set(culprit, read, 1)
        self._set(other, self._place(), 1)
        victim.fails_if.append([(copy.name, 1, True)])

    def skipping(self):
        place, (culprit, test) = self._place(), self._cast(2)
        self._set(culprit, place, 1)
        test.skips_if.append([(place.name, 1, True)])
        test.words.update(place.words, [place.key])

    def unseen(self):
        place = self._add(Place("native", "", (), "", watched=False))
        culprit, victim = self._cast(2)
        self._set(culprit, place, 1)
        self._fail(victim, (place, 1, True))

    def _cast(self, count):
        return self.draw.sample(self._cases, min(count, len(self._cases)))

    def _users(self):
        """Some tests, or all of one file."""
        file = file_of(self.draw.choice(self._cases).name)
        whole = [case for case in self._cases if file_of(case.name) == file]
        return self.draw.choice([whole, self._cast(self.draw.randint(1, 5))])

    def _fixture(self, sets):
        fixture = Fixture(
            f"wide_{len(self.project.fixtures)}",
            self.draw.choice(("session", "module")),
            sets,
            self.draw.choice(("leaves", "restores", "restores", "wipes")),
        )
        return self.project.fixtures.setdefault(fixture.name, fixture)

    def _place(self):
        places = self.project.places.values()
        shared = [p for p in places if p.watched and not (p.warm_up or p.inside)]
        if shared and self.draw.random() < 0.5:
            return self.draw.choice(shared)
        key = f"K{len(places)}"
        kinds = [
            Place(f"app.{key}", "app", (key,), key),
            Place(
                f"app.{key}_SETTINGS", "app", (f"{key}_SETTINGS",), f"{key}_SETTINGS", opaque=True
            ),
            Place(f"app.TABLE['{key}']", "app.TABLE", ("TABLE",), key, entry=True),
            Place(f"os.environ['{key}']", "os.environ", (), key, entry=True),
            Place(f"lib.{key}", "lib", (key,), key, library=True),
            Place(f"stuck.{key}", "stuck", (key,), key, restorable=False),
        ]
        return self._add(self.draw.choices(kinds, (4, 1, 2, 1, 1, 1))[0])

    def _plain_place(self):
        while (place := self._place()).library:
            pass
        return place

    def _add(self, place):
        return self.project.places.setdefault(place.name, place)

    def _set(self, case, place, value):
        case.sets[place.name] = value
        case.sets_even_if_failed = self.draw.random() < 0.5
        case.words.update(place.words, [place.key])

    def _fail(self, case, *conditions):
        case.fails_if.append([(place.name, value, way) for place, value, way in conditions])
        named = [word for place, _, _ in conditions for word in (*place.words, place.key)]
        case.words.update([ANY_WORD] if self.draw.random() < 0.2 else named)
