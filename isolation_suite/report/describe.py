"""What every format says about one finding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.invariants import WORDING
from isolation_suite.model.finding import Finding, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import Command, file_and_line, file_of, is_test
from isolation_suite.model.state import Store
from isolation_suite.model.wording import format_count
from isolation_suite.report.text import Code, Line, Shell, plain, pytest_command, shell
from isolation_suite.search.investigate.cause import Cause

_STATES, _SUSPECTS, _OPAQUE = 3, 2, 5
_STACK_FRAMES = 12


@dataclass(frozen=True)
class Row:
    label: str
    lines: tuple[Line, ...]


def check_kinds(kinds: Iterable[str], path: Path) -> None:
    for kind in kinds:
        if kind not in WORDING:
            raise UsageError(
                f"{path} has a finding of the unknown kind {kind!r}. This release knows "
                f"{', '.join(WORDING)}. The file was left as it is: correct it, or upgrade "
                "isolation-suite."
            )


def standing(finding: Finding) -> str:
    """Why it does not fail the search. Empty if it does."""
    return "accepted" if finding.accepted else "not retried" * finding.carried


def title_suffix(finding: Finding) -> str:
    return f" ({words})" if (words := standing(finding)) else ""


def headline(finding: Finding) -> Line:
    template = WORDING[finding.kind].headline
    if finding.kind == Kind.COLLECTION and not any(map(is_test, finding.affected)):
        template = "workers collect different tests from {culprit}"
    one = len(finding.affected) == 1
    words = template.format(
        tests=format_count(len(finding.affected), "test"), s="s" * one, es="es" * one, culprit=""
    )
    match finding.culprits:
        case ():
            return (words, "an unidentified test or import")
        case (culprit,):
            return (words, Code(culprit))
        case culprits:
            return (words, Code(culprits[0]), f" and {len(culprits) - 1} more, together")


def rows(finding: Finding, report_path: Path | None, limit: int) -> list[Row]:
    """Everything below the headline, with at most `limit` names in a list."""
    wording = WORDING[finding.kind]
    several = finding.culprits if len(finding.culprits) > 1 else ()
    leading = (
        Row("culprits", listed(several, len(several))),
        *_state_rows(finding),
        *lines_of_code(finding),
        Row(wording.affected, listed(finding.affected, limit)),
    )
    found = (*leading, *circumstances(finding, limit), *commands(finding, report_path))
    return [row for row in found if row.lines]


def as_text(finding: Finding, report_path: Path, limit: int) -> str:
    return "\n".join(
        f"{'' if index else row.label:10}{plain(line)}"
        for row in rows(finding, report_path, limit)
        for index, line in enumerate(row.lines)
    )


def new_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.accepted, finding.carried))


def listed(names: Sequence[str], limit: int) -> tuple[Line, ...]:
    lines: tuple[Line, ...] = tuple((Code(name),) for name in names[:limit])
    return lines + more(len(names) - limit)


def more(number: int) -> tuple[Line, ...]:
    return ((f"and {number:,} more",),) if number > 0 else ()


def is_unexplained(finding: Finding) -> bool:
    """Its state had to be proved, and was not."""
    return WORDING[finding.kind].proof is not None and not finding.proved


def proof(finding: Finding) -> str | None:
    meaning = WORDING[finding.kind].proof
    if meaning is None or not finding.proved:
        return None
    state = finding.state[0]
    what = "these changes" if len(finding.proved) > 1 else "this change"
    if state.store == Store.GARBAGE:
        meaning = "with this collected at once, the test passes"
    elif not any(map(is_test, finding.affected)):
        meaning = "with this fixed, the workers agree"
    return f"proved: {meaning.format(what)}"


def likeliest(finding: Finding) -> list[State]:
    """The proved state if there is any, and otherwise the first suspects."""
    if is_unexplained(finding):
        return list(finding.state[:_SUSPECTS])
    return [state for state in finding.state if state.proved or not finding.proved][:_STATES]


def unexplained(finding: Finding) -> Iterator[Row]:
    if finding.is_proof_pending:
        yield Row("cause", (("not known yet: the search for the leaked state has not ended",),))
    elif is_unexplained(finding):
        yield Row("cause", (("not found: no state that was put back changed the outcome",),))
        if finding.opaque:
            used = listed(finding.opaque, _OPAQUE)
            yield Row("unseen", (("the culprit used what we cannot see into:",), *used))


def _state_rows(finding: Finding) -> Iterator[Row]:
    shown, lines = likeliest(finding), list[Line]()
    for state in shown:
        lines.append((Code(state.name),))
        if state.before and state.after:
            lines.append((Code(state.before), " -> ", Code(state.after)))
        elif state.before or state.after:
            lines.append((Code(state.before or state.after),))
    yield from unexplained(finding)
    if is_unexplained(finding):
        yield Row("suspect", tuple(lines))
        return
    if others := len(finding.proved or finding.state) - len(shown):
        lines.append((f"and {format_count(others, 'other change')}",))
    if verdict := proof(finding):
        lines.append((verdict,))
    yield Row(WORDING[finding.kind].state, tuple(lines))


def lines_of_code(finding: Finding) -> Iterator[Row]:
    source, written = dict(finding.source), finding.written_at
    if is_unexplained(finding):  # The line of a suspect that is not shown would mislead.
        written = next((state.written_at for state in likeliest(finding)), ())
    for label, frames in (("set at", written), ("read at", finding.read_at)):
        lines = ((Code(at), *((" ", Code(source[at])) if at in source else ())) for at in frames)
        if frames:
            yield Row(label, tuple(lines))
    if finding.symptom:
        yield Row("symptom", ((finding.symptom,),))
    if finding.stack:
        yield Row("stack", listed(finding.stack, _STACK_FRAMES))


def place(finding: Finding) -> tuple[str, int | None] | None:
    """The file and line that an annotation is to point at."""
    if finding.written_at and not is_unexplained(finding):
        return file_and_line(finding.written_at[0])
    return (file_of(finding.culprits[0]), finding.line) if finding.culprits else None


def circumstances(finding: Finding, limit: int) -> Iterator[Row]:
    if finding.fixture:
        yield Row("fixture", ((Code(finding.fixture),),))
    if finding.also_leaking:
        yield Row("also by", listed(finding.also_leaking, limit))
    if finding.hidden_by:
        first, *others = finding.hidden_by
        ending = f" and {len(others)} more, which reset it" if others else ", which resets it"
        yield Row("hidden", (("in the full run by ", Code(first), ending),))
    if fault := finding.shape.fault:
        yield Row("fault", ((fault.name,),))
    if rates := finding.rates:
        text = (
            f"fails {rates.reproduce_failed} of {rates.runs} runs, "
            f"against {rates.control_failed} of {rates.runs} for the control"
        )
        yield Row("rate", ((text,),))
    if finding.found_by:
        yield Row("found by", ((finding.found_by,),))
    if finding.carried:
        yield Row("earlier", (("an earlier search found it; this one ended before retrying it",),))
    if data := _endangered(finding):
        yield Row(
            "careful",
            (("plain pytest would change this data, so use replay:",), *listed(data, limit)),
        )


def _endangered(finding: Finding) -> list[str]:
    given = filter(None, (finding.reproduce, finding.control, finding.everyday))
    return list(dict.fromkeys(name for command in given for name in command.endangers))


def commands(finding: Finding, report_path: Path | None, complete: bool = False) -> Iterator[Row]:
    """Unless `complete`, the control and `replay` are given only where the user needs them."""
    minimal, control, everyday = map(typed, (finding.reproduce, finding.control, finding.everyday))
    # A brittle test's minimal command is the test alone, which says nothing without its setter.
    brittle = finding.kind == Kind.BRITTLE
    given = filter(None, (finding.reproduce, finding.control, finding.everyday))
    servers = sorted({kind for command in given for kind in command.servers})
    if servers and (minimal or everyday):
        own = " and ".join(servers)
        text = f"plain pytest will use your own {own} server; replay uses a private one"
        yield Row("careful", ((text,),))
    if everyday and everyday != minimal:
        yield Row("you hit", ((everyday,),))
    if minimal:
        yield Row("minimal", ((minimal,),))
    if control and (complete or brittle):
        yield Row("passes", ((control,),))
    needed = not minimal or finding.kind == Kind.WORKER_COLLISION or _endangered(finding) or servers
    if report_path and (complete or needed):
        yield Row("replay", ((_ours("replay", finding, report_path),),))
    if report_path and finding.affected and Cause.of(finding):
        yield Row("fix", ((_ours("fix", finding, report_path),),))


def typed(command: Command | None) -> Shell | None:
    """The command as text, if plain pytest can express it, shows the fault and harms no data."""
    usable = command and command.order is None and not (command.endangers or command.unreliable)
    return pytest_command(command) if command and usable else None


def _ours(command: str, finding: Finding, report_path: Path) -> Shell:
    path = str(report_path)
    return shell(("isolation-suite", command, f"./{path}" if path[0] == "-" else path, finding.id))
