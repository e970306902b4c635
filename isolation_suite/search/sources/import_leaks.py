"""Lists what importing test files leaves, and compares such listings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from isolation_suite.model.request import Method
from isolation_suite.model.shape import RunShape, is_test
from isolation_suite.model.state import Harm, Leak
from isolation_suite.search.bench import Bench
from isolation_suite.search.news import ImportLeaks, Modelled, Plan, Seen, Stream

FORWARDS, BACKWARDS = "(all files)", "(all files in reverse)"
"""Beside the names of files, the keys of `Knowledge.on_import`."""
WATCHING_IMPORTS = Method(watch_imports=True)
Paths = tuple[str, ...]


def plan_listings(bench: Bench, paths_by_name: Mapping[str, Paths]) -> Plan:
    missing = {k: paths for k, paths in paths_by_name.items() if k not in bench.known.on_import}
    cost = sum(bench.cost(RunShape(paths, ())) + len(paths) for paths in missing.values())
    return Plan([import_only(bench, name, paths) for name, paths in missing.items()], cost)


class AssignedValue(NamedTuple):
    """What is equal for two leaks only if they leave the same value in the same location."""

    name: str
    text: str
    digests: tuple[tuple[str, str], ...]


def get_assigned_value(leak: Leak) -> AssignedValue:
    return AssignedValue(leak.name, leak.after, leak.digests)


def compute_signature(leaks: Iterable[Leak]) -> tuple[AssignedValue, ...]:
    return tuple(sorted(map(get_assigned_value, leaks)))


def list_harmful_leaks(leaks: Iterable[Leak]) -> list[Leak]:
    return [k for k in leaks if not is_test(k.owner) and k.harm > Harm.LOW and not k.warm_up]


async def import_only(bench: Bench, what: str, paths: Paths) -> Stream:
    run = await bench.to("what files do on import").runs.once(RunShape(paths, ()), WATCHING_IMPORTS)
    yield Modelled(run)
    if hit := [test for test in bench.runnable() if run.broken and run.collection_error(test)]:
        yield Seen([await bench.runs.once(RunShape(paths, tuple(hit)))])
    yield ImportLeaks(what, run.leaks)


def get_final_values(leaks: Iterable[Leak]) -> dict[str, Hashable]:
    """Return what is equal for a location only if the imports leave it with the same value.

    A write to a container has digests only for what it changes, so all writes count, and unless the
    container is a set, their order too.
    """
    leaks_by_name: dict[str, list[Leak]] = defaultdict(list)
    for leak in leaks:
        leaks_by_name[leak.name].append(leak)
    values: dict[str, Hashable] = {}
    for name, writes in leaks_by_name.items():
        digests = tuple(leak.digests or leak.after for leak in writes)
        if writes[-1].is_scalar:
            values[name] = digests[-1]
        elif all(leak.grows for leak in writes):
            values[name] = frozenset(digests)
        else:
            values[name] = digests
    return values
