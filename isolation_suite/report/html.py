"""One HTML file that needs no network. Its script only adds filtering and copying."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from isolation_suite.model.finding import Finding, Report
from isolation_suite.report import account, describe, pictures
from isolation_suite.report.markup import Markup, bullets, line, tag
from isolation_suite.report.text import Shell, inert_block

_OPEN_FINDINGS = 5
_LISTED = 200
_VERDICT_CLASSES = {0: "passed", 1: "failed", 3: "incomplete"}


def render(report: Report, report_path: Path) -> str:
    style, script = (
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    body = tag("main", _top(report), _findings(report, report_path), *_account(report))
    return f"""\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
{tag("title", f"Test isolation: {account.verdict(report)}")}
<style>{style}</style>
</head>
<body>
{body}
<script>{script}</script>
</body>
</html>
"""


def _top(report: Report) -> Markup:
    word, _, rest = account.verdict(report).partition(": ")
    return tag(
        "header",
        tag("p", "isolation-suite ", tag("code", report.project.folder), class_="muted"),
        tag("h1", tag("span", word, class_="verdict"), " ", rest),
        tag(
            "p",
            f"{account.effort(report)}. {account.setting(report)}. ",
            tag("a", "What was covered", href="#coverage"),
            class_="muted",
        ),
        class_=_VERDICT_CLASSES[report.exit_status],
    )


def _findings(report: Report, report_path: Path) -> Markup:
    if not report.findings:
        return Markup()
    few = len(report.findings) <= _OPEN_FINDINGS
    cards = (
        _card(finding, report_path, is_open=(few or index == 0) and not finding.accepted)
        for index, finding in enumerate(describe.new_first(report.findings))
    )
    return tag("section", None if few else _filters(report.findings), *cards, id="findings")


def _filters(findings: Sequence[Finding]) -> Markup:
    buttons = (
        tag("button", kind, " ", tag("b", f"{number:,}"), data_kind=kind, aria_pressed="false")
        for kind, number in Counter(finding.kind for finding in findings).most_common()
    )
    hint = "Filter by test, state or id"
    search = tag("input", type="search", placeholder=hint, aria_label=hint)
    return tag("nav", search, tag("output", class_="muted"), tag("div", *buttons), hidden="")


def _card(finding: Finding, report_path: Path, is_open: bool) -> Markup:
    summary = tag(
        "summary",
        tag("span", finding.kind, class_="kind"),
        tag("span", line(describe.headline(finding)), class_="headline"),
        tag("span", words, class_="pill") if (words := describe.standing(finding)) else None,
        tag("code", finding.id, class_="muted id"),
    )
    return tag(
        "details",
        summary,
        tag(
            "div", pictures.cause(finding), tag("dl", *_facts(finding, report_path)), class_="body"
        ),
        id=f"finding-{finding.id}",
        class_="card finding" + " accepted" * finding.accepted,
        data_kind=finding.kind,
        open="" if is_open else None,
    )


def _facts(finding: Finding, report_path: Path) -> Iterator[Markup]:
    for row in (*describe.unexplained(finding), *describe.lines_of_code(finding)):
        yield _fact(row.label, pictures.folded([line(item) for item in row.lines], len(row.lines)))
    if finding.patch:
        yield _fact("patch", _block(finding.patch, {"+": "added", "-": "error"}))
    for row in describe.circumstances(finding, _LISTED):
        yield _fact(row.label, pictures.folded([line(item) for item in row.lines]))
    for row in describe.commands(finding, report_path, complete=True):
        yield _fact(row.label, _command(Shell(row.lines[0][0])))
    if finding.shrinking:
        yield _fact("shrinking", pictures.shrinking(finding.shrinking))
    if finding.timeline:
        yield _fact("timeline", pictures.timeline(finding.timeline))
    if finding.failure:
        yield _fact("failure", _block(finding.failure, {"E ": "error", "> ": "error"}))


def _fact(label: str, content: Markup) -> Markup:
    return Markup(tag("dt", label) + tag("dd", content))


def _command(command: Shell) -> Markup:
    return tag("div", tag("pre", command), tag("button", "Copy", class_="copy"), class_="command")


def _block(block: str, classes: dict[str, str]) -> Markup:
    """`classes` are those of lines, by how they start."""

    def class_of(text: str) -> str | None:
        return next((name for start, name in classes.items() if text.startswith(start)), None)

    texts = inert_block(block).split("\n")
    lines = (tag("span", text, Markup("\n"), class_=class_of(text)) for text in texts)
    return tag("pre", *lines, class_="traceback", tabindex="0")


def _account(report: Report) -> Iterator[Markup]:
    columns = (
        tag("div", tag("h3", title), bullets((phrase,) for phrase in phrases), class_=style)
        for title, style, phrases in (
            ("Checked", "checked", report.coverage.checked),
            ("Not checked", "not-checked", account.not_checked(report)),
        )
        if phrases
    )
    effort = tag("p", account.effort(report), class_="muted")
    coverage = tag("div", effort, tag("div", *columns, class_="columns"), class_="card body")
    yield tag("section", tag("h2", "Coverage"), coverage, id="coverage")
    for section in account.sections(report):
        summary = tag(
            "summary",
            tag("b", f"{section.title} ({len(section.items):,})"),
            tag("span", section.meaning, class_="muted"),
        )
        items = tag("div", bullets(section.items), class_="body")
        short = len(section.items) <= _OPEN_FINDINGS
        yield tag("details", summary, items, class_="card", open="" if short else None)
