"""The patches that might mend a finding, the neatest first."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from isolation_suite.fix import fixtures, idioms, supplying
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.source import Import, Sources, Unpatchable
from isolation_suite.fix.undoing import undoing
from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import is_test
from isolation_suite.model.state import ANEW, Harm, Leak, Store, outer_names

MOST_LINES = 30
_Draft = Callable[[], Patch]


def candidates(sources: Sources, finding: Finding, leaks: Sequence[Leak]) -> Iterator[Patch]:
    seen = {b""}
    with suppress(Unpatchable):
        for draft in _drafts(sources, finding, leaks):
            try:
                patch = draft()
                diff, size = patch.diff(), patch.size()
            except Unpatchable:
                continue
            if diff not in seen and size <= MOST_LINES:
                seen.add(diff)
                yield patch


def is_reload(finding: Finding) -> bool:
    return any(state.after.endswith(ANEW) for state in finding.state)


def _drafts(sources: Sources, finding: Finding, leaks: Sequence[Leak]) -> Iterator[_Draft]:
    if any(state.store == Store.RANDOM and state.proved for state in finding.state):
        yield partial(idioms.seeded, sources, finding.affected)
    if finding.kind == Kind.BRITTLE:
        yield partial(supplying.by_import, sources, finding)
        yield partial(supplying.by_fixture, sources, finding)
        yield from (partial(supplying.by_copy, sources, finding, e) for e in supplying.Extent)
        return
    choices = _choices(finding, leaks)
    if not choices:
        return
    likeliest = choices[0][0]
    owners = list(dict.fromkeys([*finding.culprits, *finding.also_leaking]))
    if not is_test(likeliest.owner):
        yield from (partial(_on_import, sources, finding, owners, chosen) for chosen in choices)
        return
    tests = list(filter(is_test, owners))
    for source, around in sources.at(finding.written_at):
        yield partial(idioms.ending, source, around)
        yield partial(idioms.monkeypatched, source, around, likeliest)
    yield partial(idioms.inherited_teardown, sources, tests[0])
    narrowed = partial(idioms.narrowed, sources, tests[0], likeliest)
    if likeliest.store is Store.FILE and not likeliest.name.startswith(("~", "<", "/")):
        yield partial(idioms.in_own_folder, sources, tests)
    elif likeliest.store is Store.FILE or idioms.is_plain_data(sources, tests[0], likeliest):
        yield narrowed

    def restoring(reach: fixtures.Reach, chosen: list[Leak]) -> Patch:
        return fixtures.restoring(sources, tests, reach, undoing(chosen))

    wide = [fixtures.Reach.EVERY_FILE] * bool(finding.fixture)
    for reach in (*wide, *fixtures.reaches(tests), fixtures.Reach.EVERY_FILE):
        yield from (partial(restoring, reach, chosen) for chosen in choices)
    yield narrowed


def _choices(finding: Finding, leaks: Sequence[Leak]) -> list[list[Leak]]:
    """What to put back, the least first. The proof was of one test, and others may need more."""
    named = [state.watched for state in finding.state if state.proved or not finding.proved]
    proved = sorted((k for k in leaks if k.name in named), key=lambda k: named.index(k.name))
    harmful = [k for k in leaks if k.harm > Harm.LOW and not (k.warm_up or k.fixture)]
    holders = {leak.holder for leak in proved}
    beside = [*proved, *(leak for leak in harmful if leak.holder in holders)]
    choices = (
        beside * is_reload(finding),  # Half of a module's names would not do.
        [leak for leak in proved if leak.harm > Harm.LOW],
        proved,
        beside,
        [*proved, *(leak for leak in harmful if leak.own)],
        [leak for leak in harmful if leak.own],
    )
    return [_outermost(chosen) for chosen in choices if chosen]


def _outermost(leaks: Sequence[Leak]) -> list[Leak]:
    by_name = {leak.name: leak for leak in leaks}
    return [k for name, k in by_name.items() if by_name.keys().isdisjoint(outer_names(name))]


def _on_import(sources: Sources, finding: Finding, files: list[str], leaks: list[Leak]) -> Patch:
    """The file puts the state back once its own imports are done."""
    patch, undo = Patch(), undoing(leaks, at_top_level=True)
    patchers = [(f"patcher{index or ''}", each) for index, each in enumerate(undo.contexts)]
    setup = [*undo.setup, *(f"{name} = {each}\n{name}.start()" for name, each in patchers)]
    teardown = [*(f"{name}.stop()" for name, _ in patchers), *undo.teardown]
    frames = [at for state in finding.state for at in state.written_at]
    for source in (sources[file] for file in files if not is_test(file)):
        setting = [around[0] for each, around in sources.at(frames) if each is source]
        imports: list[ast.stmt] = [node for node in source.tree.body if isinstance(node, Import)]
        if not (imports and (setting or not setup)):
            raise Unpatchable
        if setup:
            first = min(setting, key=lambda node: node.lineno)
            patch.before(source, first, patch.code(source, "\n".join(setup)))
        last = max([*setting, *imports], key=lambda node: node.lineno)
        patch.after(source, last, patch.code(source, "\n" + "\n".join(teardown)))
    return patch
