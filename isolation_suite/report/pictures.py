"""The pictures of the HTML report: boxes of real text, so long ids wrap and can be found."""

from __future__ import annotations

from collections.abc import Sequence
from math import log1p

from isolation_suite.invariants import WORDING
from isolation_suite.model.finding import Finding, ShrinkStep, Span, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import file_of
from isolation_suite.model.wording import format_count
from isolation_suite.report import describe
from isolation_suite.report.markup import Markup, tag

_UNFOLDED = 4


def cause(finding: Finding) -> Markup:
    """Culprits, state and victims, from left to right."""
    wording = WORDING[finding.kind]
    source = "leans on" if finding.kind == Kind.BRITTLE else "culprit"
    if len(finding.culprits) > 1:
        source += " (in this order)"
    culprits = [
        _test(name, finding.line if index == 0 else None)
        for index, name in enumerate(finding.culprits)
    ]
    likeliest, unexplained = describe.likeliest(finding), describe.is_unexplained(finding)
    others = [state for state in finding.state if state not in likeliest and not unexplained]
    states = folded([_state(state) for state in (*likeliest, *others)], len(likeliest))
    if proof := describe.proof(finding):
        states = Markup(states + tag("p", proof, class_="proved"))
    boxes = [
        _box("culprit", source, folded(culprits, len(culprits))),
        _box("state", "suspects" if unexplained else wording.state, states),
    ]
    if finding.affected:
        boxes.append(_box("victims", wording.affected, folded(list(map(_test, finding.affected)))))
    return tag("figure", *boxes, class_="cause")


def folded(items: Sequence[Markup], shown: int = _UNFOLDED) -> Markup:
    if not items:
        return tag("p", "not identified", class_="muted")
    entries = [tag("div", item, class_="item") for item in items]
    rest = entries[shown:]
    more = tag("details", tag("summary", f"{len(rest):,} more"), *rest) if rest else None
    return tag("div", *entries[:shown], more)


def _box(style: str, title: str, content: Markup) -> Markup:
    return tag("div", tag("h3", title), content, class_=f"box {style}")


def _test(name: str, line: int | None = None) -> Markup:
    file = file_of(name)
    test = name[len(file) + 2 :]
    place = tag("span", file, f":{line}" if line else None, class_="muted" if test else "name")
    return tag("code", place, tag("span", test, class_="name") if test else None, title=name)


def _state(state: State) -> Markup:
    return tag(
        "div",
        tag("code", state.name, class_="name"),
        tag("del", tag("code", state.before)) if state.before else None,
        tag("ins", tag("code", state.after)) if state.after else None,
    )


def shrinking(steps: Sequence[ShrinkStep]) -> Markup:
    """Bars on a logarithmic scale, so that 2 tests can be seen beside 3,000."""
    widest = log1p(max(step.tests for step in steps)) or 1
    cells = (
        cell
        for step in steps
        for cell in (
            tag("span", step.label),
            tag("div", tag("i", style=f"width:{log1p(step.tests) / widest:.1%}")),
            tag("span", format_count(step.tests, "test"), class_="number"),
        )
    )
    return tag("figure", *cells, class_="shrinking")


def timeline(spans: Sequence[Span]) -> Markup:
    end = max(span.stop for span in spans) or 1
    cells = []
    for worker in sorted({span.worker for span in spans}):
        bars = (_bar(span, end) for span in spans if span.worker == worker)
        cells += [tag("span", f"worker {worker}"), tag("div", *bars, class_="lane")]
    axis = tag("div", tag("span", "0 s"), tag("span", f"{end:.3g} s"), class_="axis muted")
    return tag("figure", *cells, axis, class_="timeline")


def _bar(span: Span, end: float) -> Markup:
    outcome = "failed" if span.failed else "passed"
    return tag(
        "code",
        f"{span.test.partition('::')[2] or span.test} {outcome}",
        class_=outcome,
        style=f"left:{span.start / end:.2%};width:{(span.stop - span.start) / end:.2%}",
        title=f"{span.test} {outcome}, {span.start:.3f} s to {span.stop:.3f} s",
    )
