"""What `fix` says about a finding."""

from __future__ import annotations

from collections.abc import Sequence

from isolation_suite.fix.candidates import is_reload
from isolation_suite.fix.regressions import Regression, RegressionKind
from isolation_suite.fix.source import Sources
from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.secrets import mask
from isolation_suite.model.shape import file_and_line, is_test
from isolation_suite.model.state import Store
from isolation_suite.model.wording import format_count
from isolation_suite.project.canon import Canon

_BY_KIND: dict[str, str] = {
    Kind.BRITTLE: "Give {affected} its own set-up for {state}, which is set{at}.",
    Kind.WORKER_COLLISION: "Give each worker its own {state}, which is used{at}.",
    Kind.BLOCKED_EXIT: "Stop and join {state}, which is started{at}, before {culprit} ends.",
    Kind.WORKER_SCOPE: "Put {state} back before {culprit} ends. It is moved{at}.",
    Kind.PROTECTED_WRITE: "Point the write to {state}{at} at tmp_path.",
    Kind.CHROMA_WRITE: "Point the write to {state}{at} at a store of the test's own.",
}
_BY_STORE: dict[str, str] = {
    Store.THREAD: "Stop {state}, which is started{at}, before {culprit} ends.",
    Store.GARBAGE: "Close what is opened{at} before {culprit} ends.",
    Store.SERVER: "Roll back or delete what is written to {state}{at} before {culprit} ends.",
}
_BY_REGRESSION = {
    RegressionKind.UNFINISHED_BASELINE: "is unchecked, as the default order does not finish",
    RegressionKind.OUTCOME: "broke {test}",
    RegressionKind.BLOCKED: "could not be checked, as the sandbox then stopped {test}: {subject}",
    RegressionKind.LOST_INPUT: "kept {test} from reading {subject}",
    RegressionKind.LOST_LINE: "kept {test} from executing {subject}",
    RegressionKind.UNCLOSED_RESOURCE: "made {test} drop a resource unclosed ({subject})",
}
_UNDO = "Undo the change to {state}, which is made{at}, before {culprit} ends."


def patched(finding: Finding, sources: Sources, size: int, left: Sequence[str]) -> str:
    text = f"has a verified patch of {format_count(size, 'line')}."
    if left:
        text += f" It does not mend all who do the same: see the {len(left):,} under `also by`."
    line = finding.written_at[0] if finding.written_at else ""
    # To define a class or to draw a number is no fault of the code that does it.
    is_asked_for = is_reload(finding) or any(s.store == Store.RANDOM for s in finding.state)
    is_outside = line and not sources.is_of_tests(file_and_line(line)[0])
    if is_outside and not (is_asked_for or finding.kind == Kind.BRITTLE):
        text += (
            f" The change itself is made outside the tests, at {line}. If it is not meant to"
            " last, mend that line too."
        )
    return text


def unpatched(finding: Finding, reason: str = "") -> str:
    return " ".join(filter(None, ["has no verified patch.", reason, _remedy(finding)]))


def describe_real_service(address: str) -> str:
    return (
        f"The tests reach {mask(address)}, where a patch's writes can be neither seen nor undone. "
        "Declare it under [tool.isolation.services] to get a private server."
    )


def describe_rejection(finding: Finding, regressions: Sequence[Regression], canon: Canon) -> str:
    """Explain a finding whose patches caused `regressions`. A write to other data comes first."""
    if not regressions:
        return unpatched(finding)
    mutations = [each for each in regressions if each.kind is RegressionKind.MUTATION]
    regression = (mutations or regressions)[0]
    test = regression.test or "the suite"
    subject = mask(canon.shown(regression.subject))
    if not mutations:
        reason = _BY_REGRESSION[regression.kind].format(test=test, subject=subject)
        return unpatched(finding, f"A patch that cured it {reason}.")
    operation = f" ({mask(regression.operation)})" if regression.operation else ""
    if finding.kind == Kind.BRITTLE:
        reason = f"The setup that it lacks would make {test} write to {subject}{operation}."
    else:
        state = finding.state[0].name if finding.state else "The leak"
        reason = f"{state} shields {subject}: with it undone, {test} writes there{operation}."
    remedy = "First give that test its own data in a fixture"
    if regression.subject.startswith("/"):
        remedy += f", or add {subject} to `protect` in [tool.isolation]"
    return f"has no verified patch. {reason} {remedy}."


def _remedy(finding: Finding) -> str:
    culprit = finding.culprits[-1] if finding.culprits else "the culprit"
    if finding.affected and not is_test(finding.affected[0]):
        return f"Give the parameters in {culprit} a fixed order and fixed ids, as with sorted()."
    if not finding.state:
        return f"Its cause was not found: undo whatever {culprit} changes."
    state = finding.state[0]
    template = _BY_KIND.get(finding.kind) or _BY_STORE.get(state.store, _UNDO)
    doubt = "The cause is not proved. " * (finding.kind not in _BY_KIND and not finding.proved)
    return doubt + template.format(
        state=state.name,
        at=f" at {state.written_at[0]}" if state.written_at else f" by {culprit}",
        culprit=culprit if is_test(culprit) else f"the import of {culprit}",
        affected=", ".join(finding.affected[:1]),
    )
