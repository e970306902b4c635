"""Finds the least of what the culprits leave that turns a test, by putting it back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from isolation_suite.model.finding import State
from isolation_suite.model.kind import Kind
from isolation_suite.model.observation import Observation
from isolation_suite.model.shape import RunShape, is_test
from isolation_suite.model.state import ABSENT, Harm, Leak, Store, outer_names
from isolation_suite.search.bench import Bench
from isolation_suite.search.investigate import states
from isolation_suite.search.investigate.cause import Cause
from isolation_suite.search.investigate.reduce import reduce
from isolation_suite.search.investigate.shrink import is_named
from isolation_suite.search.investigate.trial import Trial
from isolation_suite.search.ledger import MOST_STATES
from isolation_suite.search.tasks import first

_Turned = Callable[[Iterable[Leak]], Awaitable[bool | None]]
"""Whether the test is turned with these put back. None if it did not run."""


@dataclass(frozen=True)
class Explanation:
    state: tuple[State, ...] = ()
    proved: tuple[Leak, ...] = ()
    """Putting these back turned the test's outcome."""
    rules_out_chance: bool = False
    """The runs of the proof shared whatever was drawn at random before the first test, and none of
    that was restored."""

    @property
    def names(self) -> tuple[str, ...]:
        """The state that is proved, or else the likeliest."""
        proved = tuple(leak.name for leak in self.proved)
        return proved or tuple(state.watched for state in self.state[:1])


async def explain(bench: Bench, cause: Cause, test: str) -> Explanation:
    bench = bench.to(f"the state that turns {test}")
    if all(map(is_test, cause.steps)) and not cause.before:
        # The whole collection has been scanned already, which spares the slow first scan.
        shape = RunShape(order=(*cause.steps, test))
        trial = Trial(bench.runs, cause, test, shape, shares_set_up=True)
        if explanation := await _proof(bench, trial):
            is_random = any(leak.random for leak in explanation.proved)
            return replace(explanation, rules_out_chance=not is_random)
    if explanation := await _proof(bench, Trial.of(bench.runs, cause, test)):
        return explanation
    return await _garbage(bench, cause, test) or await suspected(bench, cause, test)


async def suspected(bench: Bench, cause: Cause, test: str) -> Explanation:
    """The likeliest state, with no proof."""
    trial = Trial.of(bench.runs, cause, test)
    leaks, failure = await _ranked(bench, trial)
    if cause.before:
        changes = (await trial.watched()).changes
        return Explanation(states.files_left(bench.known.canon, changes, leaks, failure))
    likely = (k for k in leaks if k.harm > Harm.LOW or k.random or is_named(k, failure))
    return Explanation(states.suspects(likely))


async def _proof(bench: Bench, trial: Trial) -> Explanation | None:
    async def turned(undone: Iterable[Leak]) -> bool | None:
        return _is_turned(bench, await trial.without(undone), trial.test)

    leaks = [leak for leak in (await _ranked(bench, trial))[0] if leak.restorable]
    if not (leaks and await turned([])):
        return None
    if trial.cause.brittle:
        needed = await _supplied(leaks, turned)
    else:
        needed = await _put_back(leaks, turned, _list_suspected_names(bench, trial.test))
    if not needed:
        return None
    # The watch may have seen a new container half filled. To the user, the entry was not there.
    made = {
        k.name: k for k in leaks if k.before in (ABSENT, "None") and k.store is not Store.MODULE
    }
    holders = {k: [made[n] for n in outer_names(k.name) if n in made] for k in needed}
    late = [k for k in needed if holders[k] and k.before != ABSENT and not k.on_disk]
    if late and await turned([*needed, *(h for k in late for h in holders[k])]) is False:
        needed = [states.from_nothing(k) if k in late else k for k in needed]
    return Explanation(await states.proved(needed, trial), tuple(needed))


def _list_suspected_names(bench: Bench, test: str) -> set[str]:
    """Return the locations that have changed the outcome of `test` under pins or other culprits."""
    names = set(bench.known.lead_names.get(test, ()))
    for finding in bench.ledger.affecting(test):
        names.update(bench.ledger.about[finding.id])
    return names


def _list_with_public_aliases(leaks: Sequence[Leak], names: set[str]) -> list[Leak]:
    """A library's private state may also be tracked under a public name, which ranks higher."""
    packages = {name.partition(".")[0] for name in names if "._" in name}
    selected = []
    for leak in leaks:
        may_be_alias = "._" not in leak.name
        if leak.name in names or (may_be_alias and leak.name.partition(".")[0] in packages):
            selected.append(leak)
    return selected


async def _garbage(bench: Bench, cause: Cause, test: str) -> Explanation | None:
    if cause.kind is not Kind.VICTIM:
        return None
    trial = Trial.of(bench.runs, cause, test)
    run = await trial.swept()
    if not run.leaks or _is_turned(bench, run, test) is not False:
        return None
    return Explanation(await states.proved(run.leaks[:1], trial), (run.leaks[0],))


def _is_turned(bench: Bench, run: Observation, test: str) -> bool | None:
    return None if run.failed(test) is None else bench.known.turned(run, test)


async def _ranked(bench: Bench, trial: Trial) -> tuple[list[Leak], str]:
    """What the culprits leave, the likeliest first, and the failure."""
    leaks, test = await trial.leaks(), trial.test
    failure = (await trial.without([])).failure(test) or bench.known.alone[test].failure
    return sorted(leaks, key=lambda leak: _rank(leak, failure)), failure


def _rank(leak: Leak, failure: str) -> tuple[object, ...]:
    is_data = leak.in_server and leak.harm > Harm.LOW and not leak.fixture
    likelihood = not is_data, not is_named(leak, failure), bool(leak.fixture), -leak.harm
    depth = leak.name.count("/") * leak.on_disk  # A file is a smaller change than its folder.
    return *likelihood, not leak.own, -depth, leak.name


def _harmful(leaks: list[Leak]) -> list[Leak]:
    return [leak for leak in leaks if leak.harm > Harm.LOW] or leaks


async def _put_back(leaks: list[Leak], turned: _Turned, suspected_names: set[str]) -> list[Leak]:
    """The fewest whose undoing lets a victim pass."""

    async def is_enough(undone: Sequence[Leak]) -> bool:
        return await turned(undone) is False

    def guesses(among: list[Leak]) -> Iterator[list[Leak]]:
        # Forgetting a module can cure a victim of what was done inside it, so low harm comes last.
        lasting = [leak for leak in among if not leak.warm_up] or among
        for some in (_harmful(among), lasting, among):
            yield from (some[:size] for size in (1, MOST_STATES, None))

    # A victim may need what a wider fixture has set up, such as Django's test database.
    own = [leak for leak in leaks if not leak.fixture] or leaks
    suspected = _list_with_public_aliases(own, suspected_names)
    guess = (
        await first(is_enough, chain(filter(None, [suspected]), guesses(own), guesses(leaks))) or []
    )
    return (await reduce(guess[::-1], is_enough))[::-1]  # It prefers later steps.


async def _supplied(leaks: list[Leak], turned: _Turned) -> list[Leak]:
    """The fewest that let a brittle test pass when the other suspects are undone."""

    async def is_needed(guess: Sequence[Leak]) -> bool:
        return await turned(guess) is False

    # Forgetting a module would take what was done to it along, so first imports come last.
    others = [leak for leak in leaks if leak.harm > Harm.LOW or leak.holder != "sys.modules"]
    suspects = await first(is_needed, filter(None, (_harmful(others), others, leaks))) or []

    async def is_enough(supplied: Sequence[Leak]) -> bool:
        return await turned(set(suspects) - set(supplied)) is True

    if not suspects or await is_enough(suspects[:1]):
        return suspects[:1]
    return await reduce(suspects, is_enough)
