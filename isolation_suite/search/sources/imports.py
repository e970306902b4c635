"""Runs tests on other imports than the whole suite's, unless those are shown not to matter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from isolation_suite.model.shape import RunShape, file_of, is_test
from isolation_suite.search.bench import Bench
from isolation_suite.search.lab import QUICK
from isolation_suite.search.news import ImportLeaks, Modelled, Plan, Seen, Stream, Wait, yield_plan
from isolation_suite.search.progress import IMPORTS, Step
from isolation_suite.search.sources import names
from isolation_suite.search.sources.clean import after_clean
from isolation_suite.search.sources.first_orders import wait_for_first_runs
from isolation_suite.search.sources.import_leaks import (
    BACKWARDS,
    FORWARDS,
    WATCHING_IMPORTS,
    Paths,
    compute_signature,
    get_final_values,
    list_harmful_leaks,
    plan_listings,
)
from isolation_suite.search.sources.import_selections import (
    OtherSelections,
    Selection,
    select_reverse_order,
)
from isolation_suite.search.sources.undone import among, for_real, hasty, turned

_SAMPLE_SIZE, _MAX_DISTINCT_SHARE = 12, 0.75
"""All files have their imports listed if, in a sample, enough of them do the same."""


async def imports(bench: Bench) -> Stream:
    suite, known = bench.suite, bench.known
    if len(suite.files) < 2:
        return
    yield wait_for_first_runs(bench)
    if not (bench.is_unsettled(IMPORTS) or any(map(bench.in_focus, bench.runnable()))):
        return
    files = [file for file in suite.files if bench.is_mine(file)]
    wanted = [file for file in files if bench.in_focus(file)]
    alike = [file for group in _grouped(wanted, suite.heading) if len(group) > 1 for file in group]
    whole = {FORWARDS: suite.files, BACKWARDS: suite.files[::-1]}
    yield plan_listings(bench, whole | {file: (file,) for file in alike})
    # The profile's further runs go one after another, which leaves a core for more listings.
    yield Wait(lambda: known.clean or bench.ledger.finished(names.CLEAN))
    # Each run sets up the session fixtures, which can cost far more than listing a file's imports.
    sample = wanted[:: 1 + len(wanted) // _SAMPLE_SIZE]
    sample = sample if known.audience().own_session_fixtures else []
    yield plan_listings(bench, {file: (file,) for file in sample})

    def all_it_does(file: str) -> Hashable:
        leaks = known.on_import.get(file)
        return file if leaks is None else (suite.heading(file).ancestors, compute_signature(leaks))

    if len(_grouped(sample, all_it_does)) < _MAX_DISTINCT_SHARE * len(sample):
        yield plan_listings(bench, {file: (file,) for file in wanted})
    yield after_clean(bench)
    groups = _grouped(wanted, all_it_does)
    if len(set(map(suite.heading, suite.files))) == 1:
        of_all_files = (
            suite.heading(suite.files[0]).ancestors,
            compute_signature(known.on_import[FORWARDS]),
        )
        groups = [group for group in groups if all_it_does(group[0]) != of_all_files]
    runner = _ImportRunner(bench)
    # The long runs that are known by now start early, or the search would end with one alone.
    early_orders = OtherSelections(bench, files).list_whole_orders()
    early_plan = runner.plan_selections([select_reverse_order(bench), *early_orders])

    async def run_own_imports_then_selections() -> Stream:
        yield runner.plan_own_imports(groups)
        planned = {(each.paths, each.deciding_names) for each in early_orders}
        selections = OtherSelections(bench, files).list_selections()
        yield runner.plan_selections(
            each for each in selections if (each.paths, each.deciding_names) not in planned
        )

    yield Plan([yield_plan(early_plan), run_own_imports_then_selections()])


def _grouped(files: Iterable[str], key: Callable[[str], Hashable]) -> list[Paths]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(map(tuple, groups.values()))


class _ImportRunner:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._audience = bench, bench.known.audience()
        leaks = [*bench.known.on_import[FORWARDS], *bench.known.on_import[BACKWARDS]]
        self._import_readers = self._audience.find_direct_readers(
            leak for leak in leaks if not leak.warm_up
        )

    def plan_own_imports(self, groups: Iterable[Paths]) -> Plan:
        bench, work = self._bench, []
        for files in groups:
            tests = list(filter(bench.is_unsettled, bench.runnable(bench.suite.tests_in(files))))
            if tests:
                step = Step.of(("imports", len(files)), [*files, *tests])
                cost = bench.cost(RunShape(files, tuple(tests))) + len(files)
                work.append((step, self._run_on_own_imports(files, tests), cost))
        return bench.plan(work)

    def plan_selections(self, selections: Iterable[Selection]) -> Plan:
        """A change to what files do on import can reach settled tests too."""
        bench, work = self._bench, []
        for selection in selections:
            paths, tests = selection.paths, bench.runnable(selection.tests)
            if not bench.is_unsettled(IMPORTS):
                tests = list(filter(bench.is_unsettled, tests))
            if tests:
                key = "imports", len(paths), sorted(selection.deciding_names)
                step = Step.of(key, [*paths, *tests, IMPORTS])
                cost = bench.cost(RunShape(paths, tuple(tests))) + len(paths)
                stream = self._run_unless_imports_agree(selection._replace(tests=tests))
                work.append((step, stream, cost))
        return bench.plan(work)

    async def _run_on_own_imports(self, files: Paths, tests: Sequence[str]) -> Stream:
        """Files that do the same on import go together, if together they do no more than that."""
        if len(files) > 1:
            together = await self._bench.runs.once(RunShape(files, ()), WATCHING_IMPORTS)
            expected_signature = compute_signature(self._bench.known.on_import[files[0]])
            if together.broken or compute_signature(together.leaks) != expected_signature:
                parts = ((file, [t for t in tests if file_of(t) == file]) for file in files)
                yield Plan(
                    [self._run_tests(Selection((f,), own), watch=True) for f, own in parts if own]
                )
                return
        yield Plan([self._run_tests(Selection(files, tests), watch=True)])

    async def _run_unless_imports_agree(self, selection: Selection) -> Stream:
        paths, deciding_names = selection.paths, selection.deciding_names
        if deciding_names:
            listing = await self._bench.runs.once(RunShape(paths, ()), WATCHING_IMPORTS)
            yield Modelled(listing)
            values = get_final_values(list_harmful_leaks(listing.leaks))
            default_values = get_final_values(
                list_harmful_leaks(self._bench.known.on_import[FORWARDS])
            )
            is_listed = listing.finished and not listing.broken
            if is_listed and all(values.get(n) == default_values.get(n) for n in deciding_names):
                return
        yield Plan([self._run_tests(selection, watch=False)])

    def _list_possible_cleaners(self, selection: Selection) -> list[str]:
        """A test that repeats an import's write changes nothing in the profile. On other imports
        it does, in a container in which no test is known to leak."""
        audience, readers = self._audience, self._import_readers
        if selection.differing_leaks is not None:
            readers = audience.find_direct_readers(selection.differing_leaks)
        return audience.members(readers & audience.mask(selection.tests))

    async def _run_tests(self, selection: Selection, *, watch: bool) -> Stream:
        """Runs that `watch` imports fork from one process, whose first scan they share."""
        bench, known = self._bench, self._bench.known
        paths, tests = selection.paths, selection.tests
        # What cannot be undone could stand in for an import, or cancel it.
        lasting = {test: [leak for leak in known.leaks_of(test) if leak.lasts] for test in tests}
        last = [test for test in tests if lasting[test]]
        apart = [test for test in last[1:] if any(leak.words for leak in lasting[test])]
        yield Plan([self._run_tests(selection._replace(tests=[t]), watch=watch) for t in apart])
        tests = sorted((t for t in tests if t not in apart), key=lambda t: bool(lasting[t]))
        shape = RunShape(paths, tuple(tests))
        if not (watch or len(paths) == 1):
            bench = bench.to("other orders and selections of imports")
        cleaners = self._list_possible_cleaners(selection._replace(tests=tests))
        method = hasty(bench, (), tests, WATCHING_IMPORTS if watch else QUICK, cleaners)
        for run in await bench.through(shape, method):
            yield Modelled(run)
            if watch and paths[0] not in known.on_import:
                yield ImportLeaks(paths[0], [k for k in run.leaks if not is_test(k.owner)])
            if run.broken:
                yield Seen([await bench.runs.once(shape)])
            changed = set(turned(run, known.usual))
            odd = [t for t in run.results if t in changed or t not in known.usual]
            yield Plan([for_real(bench, run, odd)])
            # Only a real run in which it passes can show what a brittle test leans on.
            if unshown := [t for t in odd if t in changed and t not in known.passed_in]:
                clean_runs = among(known.clean, unshown)
                yield Plan([for_real(bench, run, own) for run, own in clean_runs])
