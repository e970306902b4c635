"""Chooses the selections and orders of test files whose imports may change a test's outcome."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from isolation_suite.model.shape import lies_in
from isolation_suite.model.state import Harm, Leak
from isolation_suite.search.bench import Bench
from isolation_suite.search.sources.import_leaks import (
    BACKWARDS,
    FORWARDS,
    AssignedValue,
    Paths,
    compute_signature,
    get_assigned_value,
    get_final_values,
    list_harmful_leaks,
)

_MAX_VALUES_OF_ONE_WRITE = 8


class Selection(NamedTuple):
    paths: Paths
    tests: Sequence[str]
    deciding_names: frozenset[str] = frozenset()
    """If given, `tests` run only if one of these locations ends otherwise than by default."""
    differing_leaks: tuple[Leak, ...] | None = None
    """If given, the run is for these alone. Otherwise it is for all that imports leave."""


def select_reverse_order(bench: Bench) -> Selection:
    """Return all files in reverse, with the tests that may read what that changes."""
    audience = bench.known.audience()
    default_leaks = list_harmful_leaks(bench.known.on_import[FORWARDS])
    reverse_leaks = list_harmful_leaks(bench.known.on_import[BACKWARDS])
    leaks = tuple(_list_order_dependent(default_leaks, reverse_leaks))
    tests = list(filter(bench.is_my_test, audience.members(audience.readers(leaks))))
    return Selection(bench.suite.files[::-1], tests, differing_leaks=leaks)


def _list_order_dependent(one: Sequence[Leak], other: Sequence[Leak]) -> Iterator[Leak]:
    """Yield what several files change, or what differs between two orders of the same files."""
    writer_counts = Counter(leak.name for leak in one)
    in_both = set(compute_signature(one)) & set(compute_signature(other))
    final_values, other_final_values = get_final_values(one), get_final_values(other)
    renamed_leaks = _list_renamed(one, other)
    for leak in (*one, *other):
        if leak in renamed_leaks:
            continue
        if _is_library_data(leak):
            if final_values.get(leak.name) != other_final_values.get(leak.name):
                yield leak
        elif writer_counts[leak.name] > 1 or get_assigned_value(leak) not in in_both:
            yield leak


def _list_renamed(one: Sequence[Leak], other: Sequence[Leak]) -> set[Leak]:
    """Return the writes that two orders both make, but that each gives a name of its own.

    An object is named after the best way to it, and that depends on what is imported so far.
    """
    name_counts = Counter(leak.name for leak in (*one, *other))
    leaks_by_write: dict[Hashable, tuple[list[Leak], list[Leak]]] = defaultdict(lambda: ([], []))
    for index, leaks in enumerate((one, other)):
        for leak in leaks:
            if name_counts[leak.name] == 1 and leak.key and leak.digests:
                digests = tuple(digest for _, digest in leak.digests)
                write = leak.owner, leak.key, leak.words, leak.before, leak.after, digests
                leaks_by_write[write][index].append(leak)
    renamed_leaks: set[Leak] = set()
    for in_one, in_other in leaks_by_write.values():
        if len(in_one) == len(in_other) == 1:
            renamed_leaks.update(in_one, in_other)
    return renamed_leaks


class OtherSelections:
    """The selections between a file and the whole suite, and the orders that a file decides."""

    def __init__(self, bench: Bench, files: Sequence[str]) -> None:
        self._bench, self._files = bench, files
        self._known = bench.known.on_import
        order = (FORWARDS, *bench.suite.files, BACKWARDS)
        self._leaks = [
            leak for what in order for leak in list_harmful_leaks(self._known.get(what, ()))
        ]
        self._audience = bench.known.audience()
        self._readers = cache(lambda leak: self._audience.readers([leak]))

    def list_selections(self) -> Iterator[Selection]:
        bench, suite = self._bench, self._bench.suite
        if not self._leaks:
            return
        for directory in suite.folders:
            inside = suite.files_in([directory])
            if 1 < len(inside) < len(suite.files) and any(map(bench.is_changed, inside)):
                yield Selection((directory,), list(self._list_directory_tests(directory)))
        yield from self._list_deciding_orders(with_last_orders=True)

    def list_whole_orders(self) -> list[Selection]:
        """Return the orders with every test that are known before each file has run alone."""
        orders = []
        for selection in self._list_deciding_orders(with_last_orders=False):
            if len(selection.tests) >= len(self._audience.tests):
                orders.append(selection)
        return orders

    def _list_deciding_orders(self, *, with_last_orders: bool) -> Iterator[Selection]:
        """Where files set the same state, the first or the last one decides it.

        A file that replaces a value, or changes the process, also decides how the modules turn out
        that it is the first to import. Any test may read those.
        """
        suite = self._bench.suite
        varying_names = _list_varying_names(self._leaks, self._known[FORWARDS])
        distinct_leaks = _list_first_of_each_value(self._leaks, varying_names)
        value_counts = Counter(leak.name for leak in distinct_leaks)
        contested = {leak for leak in self._leaks if value_counts[leak.name] > 1}
        leaks_by_file: dict[str, list[Leak]] = defaultdict(list)
        for leak in distinct_leaks:
            if leak in contested or _can_affect_modules(leak):
                leaks_by_file[leak.owner].append(leak)
        first_orders: dict[str, Paths] = {}
        last_orders: dict[str, Paths] = {}
        for file in filter(leaks_by_file.__contains__, suite.files):
            others = tuple(other for other in suite.files if other != file)
            first_orders[file], last_orders[file] = (file, *others), (*others, file)
        has_every_test = {
            file: not all(map(_is_library_data, leaks)) for file, leaks in leaks_by_file.items()
        }
        whole_orders = [paths for file, paths in first_orders.items() if has_every_test[file]]
        final_setters = _find_final_setters(contested, [suite.files, *whole_orders])
        for file in filter(first_orders.__contains__, self._files):
            leaks, orders = leaks_by_file[file], [first_orders[file]]
            is_hidden = any(k in contested and (k.name, file) not in final_setters for k in leaks)
            if with_last_orders and is_hidden:
                orders.append(last_orders[file])
            for paths in orders:
                if paths == suite.files:
                    continue
                if has_every_test[file]:
                    yield Selection(paths, suite.tests_in(paths))
                else:
                    readers = self._audience.members(self._find_readers(leaks))
                    names = frozenset(leak.name for leak in leaks)
                    yield Selection(paths, readers, names, tuple(leaks))

    def _list_directory_tests(self, directory: str) -> Iterator[str]:
        """For any other test, the directory is like its own file or like the whole suite."""
        for file in (file for file in self._files if lies_in(file, directory)):
            own = set(compute_signature(self._known.get(file, ())))
            foreign = [leak for leak in self._leaks if get_assigned_value(leak) not in own]
            inside, outside = (
                self._find_readers(
                    leak for leak in foreign if lies_in(leak.owner, directory) is way
                )
                for way in (True, False)
            )
            tests = self._audience.mask(self._bench.suite.by_file[file])
            yield from self._audience.members(tests & inside & outside)

    def _find_readers(self, leaks: Iterable[Leak]) -> int:
        return reduce(or_, map(self._readers, leaks), 0)


def _list_first_of_each_value(leaks: Iterable[Leak], varying_names: Set[str]) -> list[Leak]:
    """The values of `varying_names` are told apart by their text alone."""
    leaks_by_value: dict[AssignedValue, Leak] = {}
    for leak in leaks:
        value = get_assigned_value(leak)
        if leak.name in varying_names:
            value = value._replace(digests=())
        leaks_by_value.setdefault(value, leak)
    return list(leaks_by_value.values())


def _list_varying_names(leaks: Iterable[Leak], default_leaks: Iterable[Leak]) -> set[str]:
    """Return the locations in which each file only seems to leave a value of its own.

    Either one write of one file has several digests, as with a timestamp. Or a module that many
    files import makes the write, once in each process, and its value holds whatever is imported.
    """
    digests_by_write: dict[tuple[str, str, str, str], set[Hashable]] = defaultdict(set)
    digests_by_name: dict[str, set[Hashable]] = defaultdict(set)
    for leak in leaks:
        digests_by_write[leak.name, leak.owner, leak.before, leak.after].add(leak.digests)
        digests_by_name[leak.name].add(leak.digests)
    names = {name for (name, *_), digests in digests_by_write.items() if len(digests) > 1}
    writer_counts = Counter(leak.name for leak in default_leaks)
    for name, digests in digests_by_name.items():
        if writer_counts[name] <= 1 and len(digests) > _MAX_VALUES_OF_ONE_WRITE:
            names.add(name)
    return names


def _is_library_data(leak: Leak) -> bool:
    """Return whether only its value after the last import counts, and not those on the way."""
    return not (leak.own or _can_affect_modules(leak))


def _can_affect_modules(leak: Leak) -> bool:
    return leak.harm is Harm.HIGH or not leak.words


def _find_final_setters(leaks: Iterable[Leak], orders: Iterable[Paths]) -> set[tuple[str, str]]:
    """Return each location with each file that is the last to set it in one of `orders`."""
    files_by_name: dict[str, set[str]] = defaultdict(set)
    for leak in leaks:
        files_by_name[leak.name].add(leak.owner)
    final_setters = set()
    for paths in orders:
        for name, files in files_by_name.items():
            final_setters.add((name, next(filter(files.__contains__, reversed(paths)), "")))
    return final_setters
