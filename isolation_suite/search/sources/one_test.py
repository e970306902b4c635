"""Looks for a run in which one test's outcome is not the one that it has alone."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Report
from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape, files_of, folder_of
from isolation_suite.project.suite import Suite
from isolation_suite.search import effort
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate.alone import run_alone, sample_alone
from isolation_suite.search.investigate.shrink import likeliest
from isolation_suite.search.lab import QUICK
from isolation_suite.search.loop import VERDICTS
from isolation_suite.search.news import Listed, Plan, Section, Seen, Stream, Wait

_WATCHED = Method(watch_tests=True, traced=None, touches=True, finish=True)
_NOT_REPRODUCED = "it passed alone, and in "


def check_known(test: str, suite: Suite) -> None:
    if test not in suite.items:
        near = [t for t in suite.tests if t.startswith(test)] or difflib.get_close_matches(
            test, suite.tests, n=1
        )
        hint = f"did you mean {near[0]}?" if near else "give its node id, relative to the project"
        raise UsageError(f"the suite has no test {test}: {hint}")


async def one_test(test: str, logged: Sequence[Sequence[str]], bench: Bench) -> Stream:
    ledger, known = bench.ledger, bench.known
    tried: list[RunShape] = []
    lists = [ledger.lists[section] for section in (Section.FLAKY, Section.UNCHECKED)]

    def is_answered() -> bool:
        steady = not known.alone[test].failure_rate  # A flaky test may be a victim as well.
        return bool(ledger.filed) or known.alone[test].closed or (steady and any(lists))

    async def attempt(shape: RunShape, method: Method, nth: int = 0) -> Stream:
        yield Wait(lambda: ledger.finished(VERDICTS))
        if not is_answered():
            own = bench.unforked() if known.alone[test].fresh else bench
            runs = (
                [await own.runs.once(shape, method, nth)]
                if nth
                else await own.through(shape, method)
            )
            tried.extend(run.shape for run in runs if test in run.results)
            yield Seen(runs)

    yield Plan([run_alone(bench, test)])
    for shapes, method in _attempts(bench, test, logged):
        yield Plan([attempt(s, method) for s in shapes], sum(map(bench.cost, shapes)))
        yield Wait(lambda: ledger.finished(VERDICTS))
        if is_answered():
            return
    yield Plan([sample_alone(bench, test)])
    # Pollution that bites only some of the time needs the same run again.
    shape = [*_from_log(bench, test, logged), RunShape(order=_last(bench, test))][0]
    repeats = 0 if any(lists) else effort.sample_size(bench.cost(shape))
    yield Plan([attempt(shape, QUICK, 1 + n) for n in range(repeats)], repeats * bench.cost(shape))
    yield Wait(lambda: ledger.finished(VERDICTS))
    if not (is_answered() or any(lists) or known.fails_alone(test)):
        yield Listed(
            Section.UNCHECKED, test, f"{_NOT_REPRODUCED}{len(tried)} runs with other tests"
        )


def answer(test: str, report: Report) -> str:
    """The verdict in one line."""
    lists = report.flaky, report.unchecked, report.always_failing
    flaky, unchecked, failing = ({a.name: a.reason for a in each}.get(test) for each in lists)
    if report.findings:
        return f"explained: {report.findings[0].kind} {report.findings[0].id}"
    if why := report.coverage.cut_short:
        so_far = unchecked or flaky or (failing and f"it fails alone: {failing}")
        return f"not explained, as {why}: {so_far or 'no run so far has changed its outcome'}"
    if flaky:
        return f"flaky: {flaky}"
    if unchecked:
        lead = "could not reproduce" if unchecked.startswith(_NOT_REPRODUCED) else "not checked"
        return f"{lead}: {unchecked}"
    if failing is None:
        return "fails alone: it leans on tests that are declared to come first"
    return f"fails alone, and in every run with other tests: {failing}"


def _attempts(
    bench: Bench, test: str, logged: Sequence[Sequence[str]]
) -> Iterator[tuple[list[RunShape], Method]]:
    suite = bench.suite
    for shape in _from_log(bench, test, logged):
        yield [shape], _WATCHED
    last = _last(bench, test)
    default = (*suite.tests[: suite.position[test]], test)
    yield [RunShape(order=default), RunShape(order=(*last[-2::-1], test))], _WATCHED
    leakers = likeliest(bench, last[:-1], test, "")
    yield [RunShape(order=last), *(RunShape(order=(t, test)) for t in leakers)], QUICK
    imports = [RunShape.of(*reversed(suite.files), test), RunShape((folder_of(test),), (test,))]
    yield [*imports, *(RunShape.of(file, test) for file in suite.files)], QUICK
    earlier = [RunShape.of(test), RunShape(order=last)]
    yield [RunShape(files_of([test]), (test,), before=(run,)) for run in earlier], QUICK


def _from_log(bench: Bench, test: str, logged: Sequence[Sequence[str]]) -> list[RunShape]:
    """The log does not say what was collected: everything, or only the files that ran."""
    own = next((list(tests) for tests in logged if test in tests), None)
    if own is None:
        return []
    order = tuple(own[: own.index(test) + 1])
    files = files_of(test for tests in logged for test in tests)
    shapes = [RunShape(order=order), RunShape(files, order)]
    if len(logged) > 1 and bench.suite.setup.has_xdist:
        shapes.append(RunShape(workers=tuple(map(tuple, logged))))
    return shapes


def _last(bench: Bench, test: str) -> tuple[str, ...]:
    return (*(other for other in bench.runnable() if other != test), test)
