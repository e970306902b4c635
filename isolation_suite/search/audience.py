"""Which tests can read a piece of state, by the words in the code that each one ran."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, reduce
from operator import or_
from pathlib import PurePath

from isolation_suite.model.events import (
    ANY_ATTRIBUTE,
    ANY_MODULE,
    ANY_PROGRAM,
    ANY_WORD,
    ERASES,
    unpacked,
    word_number,
)
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import file_of, lies_in
from isolation_suite.model.state import Leak
from isolation_suite.search import effort

TestMask = int
"""A set of tests: bit n stands for `Audience.tests[n]`."""
Clean = Sequence[tuple[Observation, frozenset[str]]]
"""Runs with leaks undone, each with the tests that had no other test's leak in place."""
_WORD = re.compile(r"\w+")
_KEYS = re.compile(r"\[.*?\]|\.cache_info\(\)")
_PRIVATE = re.compile(r"\.(_[^\W_]\w*)")
_KEY = re.compile(r"(\w+)'\]$")


class Audience:
    def __init__(self, tests: Sequence[str], clean: Clean):
        self.tests = tests
        self._index = {test: index for index, test in enumerate(tests)}
        self.everyone = (1 << len(tests)) - 1
        self._using: dict[int, int] = defaultdict(int)
        self._own_using: dict[int, int] = defaultdict(int)
        self._files: dict[str, int] = defaultdict(int)
        for test in tests:
            self._files[file_of(test)] |= self.mask([test])
        self._erasing: list[tuple[set[int], int]] = []
        self.users: dict[str, int] = defaultdict(int)
        """Of each fixture."""
        self.session_fixtures: dict[str, set[int]] = defaultdict(set)
        """The words in what each session fixture ran."""
        self._slow: dict[str, None] = {}
        """The tests for which a session fixture took long."""
        self.own_session_fixtures: set[str] = set()
        """Those that run some of the project's code."""
        self._readers: dict[Hashable, TestMask] = {}
        self._namers: dict[Hashable, TestMask] = {}
        heard = reduce(or_, (self._hear(run, wanted) for run, wanted in clean), 0)
        self.unnaming = self.using([ANY_WORD]) | (self.everyone & ~heard)
        """Those that may read any state without naming it."""

    def _hear(self, run: Observation, wanted: frozenset[str]) -> int:
        runners: dict[int, int] = defaultdict(int)
        words = {code.number: unpacked(code.words) for code in run.code}
        own_numbers = {code.number for code in run.code if code.own}
        heard, erases = 0, word_number(ERASES)
        for ran in run.ran:
            numbers = unpacked(ran.numbers)
            if ran.session_fixture:
                self._slow |= dict.fromkeys([ran.test] * (ran.seconds > effort.SLOW_FIXTURE))
                if not own_numbers.isdisjoint(numbers):
                    self.own_session_fixtures.add(ran.session_fixture)
                self.session_fixtures[ran.session_fixture].update(
                    *(words.get(number, ()) for number in numbers)
                )
            elif bit := self.mask([ran.test] if ran.test in wanted else []):
                heard |= bit
                for number in numbers:
                    runners[number] = _joined(runners[number], bit)
                for fixture in ran.fixtures:
                    self.users[fixture] |= bit
        for code in run.code:
            own, mask = words[code.number], runners[code.number]
            for word in own:
                self._using[word] = _joined(self._using[word], mask)
            for word in own if code.own else ():
                self._own_using[word] = _joined(self._own_using[word], mask)
            if erases in own:
                self._erasing.append((set(own), mask))
        for touch in run.touches:
            name = word_number(touch.resource.rpartition("/")[2])
            self._using[name] |= self.mask([touch.owner])
        return heard

    def mask(self, tests: Iterable[str]) -> int:
        return reduce(or_, (1 << self._index[t] for t in tests if t in self._index), 0)

    def members(self, mask: int) -> list[str]:
        return [self.tests[bit.start()] for bit in re.finditer("1", bin(mask)[::-1])]

    def inside(self, node: str) -> TestMask:
        """The tests of a directory, a file or a class."""
        tests = self.members(self._files.get(file_of(node), self.everyone))
        return self.mask(test for test in tests if lies_in(test, node))

    def fixtures_of(self, test: str) -> list[str]:
        bit = self.mask([test])
        return [fixture for fixture, users in self.users.items() if users & bit]

    def using(self, words: Iterable[str]) -> int:
        return reduce(or_, (self._using.get(word_number(word), 0) for word in words), 0)

    def erasing(self, leak: Leak) -> list[int]:
        """For each function that may take entries out of its holder, the tests that ran it."""
        words = set(map(word_number, leak.words))
        return [mask for own, mask in self._erasing if not words.isdisjoint(own)]

    def naming(self, leaks: Iterable[Leak]) -> int:
        """Those that name the very entry or attribute, as well as what holds it."""
        found = 0
        for leak in leaks:
            if (key := _get_cache_key(leak)) not in self._namers:
                holders = set(leak.words) - {leak.key}
                namers = self._near(leak) & self.using(_keys(leak))
                self._namers[key] = namers & self.using(holders) if holders else namers
            found |= self._namers[key]
        return found

    def is_meant(self, leak: Leak) -> bool:
        """It is the project's own state, or a library's that the test's own code names.

        A private attribute that none of the project's code names is the library's, wherever it is.
        """
        private = (word_number(word) for word in _PRIVATE.findall(_KEYS.sub("", leak.name))[-1:])
        if any(number not in self._own_using for number in private) and leak.words:
            return False
        naming = (self._own_using.get(word_number(key), 0) for key in _keys(leak))
        return leak.own or any(mask & self.mask([leak.owner]) for mask in naming)

    def readers(self, leaks: Iterable[Leak]) -> TestMask:
        """Those that may read the state, themselves or through a session fixture."""
        found = 0
        for leak in leaks:
            found |= self.find_direct_readers([leak])
            for fixture in self.capturing(leak):
                if not self.users[fixture] & self.mask([leak.owner]):
                    found |= self.users[fixture]
        return found

    def find_direct_readers(self, leaks: Iterable[Leak]) -> TestMask:
        """Those that name the state or what holds it, and those that may read it without."""
        found = 0
        for leak in leaks:
            if (key := _get_cache_key(leak)) not in self._readers:
                self._readers[key] = self._find_readers(leak)
            found |= self._readers[key]
        return found

    def _find_readers(self, leak: Leak) -> TestMask:
        if not leak.words:
            return self.everyone
        if leak.in_server:
            return self.using(leak.words)
        if _is_in_a_parameter(leak):
            return self._near(leak)
        return self.unnaming | (_reading(leak, self.using) & self._near(leak))

    def _near(self, leak: Leak) -> int:
        """What one test file holds is for its own tests, and for those that ask for it by name."""
        file, near = file_of(leak.owner), self.everyone
        if _is_in_a_parameter(leak):
            near = reduce(or_, (self.users.get(word, 0) for word in leak.words))
        elif leak.local:
            near = self._files.get(file, 0) | self.using([PurePath(file).stem])
        return near

    def set_up_ahead(self, tests: Sequence[str]) -> tuple[str, ...]:
        """See `Method.set_up`: the slow session fixtures that these tests need."""
        running = self.mask(tests)
        for test in self._slow:
            users = {
                f: self.users[f] for f in self.session_fixtures if self.users[f] & self.mask([test])
            }
            if users and all(mask & running for mask in users.values()):
                return (test, *users)
        return ()

    def capturing(self, leak: Leak) -> list[str]:
        """The session fixtures that may read the leak as they are set up."""
        if leak.in_server:
            return []
        fixtures = []
        for fixture, words in self.session_fixtures.items():
            if leak.words:
                may_read = _has_any(words, [ANY_WORD]) or _reading(leak, partial(_has_any, words))
            else:
                may_read = fixture in self.own_session_fixtures or _has_any(words, [leak.key])
            if may_read:
                fixtures.append(fixture)
        return fixtures


def _get_cache_key(leak: Leak) -> Hashable:
    return leak.name, leak.words, leak.key, leak.local and file_of(leak.owner)


def _joined(one: int, other: int) -> int:
    """Most words are one test's alone, and share its mask, which can take kilobytes."""
    return one | other if one else other


def _is_in_a_parameter(leak: Leak) -> bool:
    """And nothing else leads to it."""
    return leak.name.startswith("parameter(") and len({*leak.words} - {leak.key}) == 1


def _keys(leak: Leak) -> Sequence[str]:
    return [leak.key] if leak.key else _KEY.findall(leak.name) or leak.words


def _reading(leak: Leak, naming_any: Callable[[Iterable[str]], int]) -> int:
    if leak.on_disk:
        return naming_any([*leak.words, ANY_PROGRAM, *leak.name.split("/")])
    # Whoever computes the name of an attribute still has to get at what has it.
    owners = _WORD.findall(_KEYS.sub("", leak.name))[-2:-1]
    computed = naming_any([ANY_ATTRIBUTE]) & naming_any([*owners, ANY_MODULE])
    return naming_any([*leak.words, *[ANY_MODULE] * (leak.holder == "sys.modules")]) | computed


def _has_any(words: set[int], wanted: Iterable[str]) -> int:
    return not words.isdisjoint(map(word_number, wanted))
