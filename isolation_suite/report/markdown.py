"""Markdown for a GitHub job summary or an issue."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from isolation_suite.model.finding import Finding, Report
from isolation_suite.model.wording import format_count
from isolation_suite.report import account, describe
from isolation_suite.report.text import Code, Line, Shell, inert, inert_block

# GitHub drops a job summary of more than 1 MiB. These leave room for the step's other output.
_FINDINGS_BYTES = 800_000
_ACCOUNT_BYTES = 150_000
_VERDICT_CHARACTERS = 1_000
_LISTED = 20
_TRACEBACKS = 20
_TRACEBACK_CHARACTERS = 4_000
_PLAIN_WORD = re.compile(r"->|\(?[^\W_]*(?:[,./]\d+|['-][^\W_]+)*[.,:;)]*")


def render(report: Report, report_path: Path) -> str:
    findings = [
        _finding(finding, report_path, with_traceback=index < _TRACEBACKS)
        for index, finding in enumerate(describe.new_first(report.findings))
    ]
    blocks = [
        "## Test isolation",
        f"**{_line((account.verdict(report)[:_VERDICT_CHARACTERS].strip(),))}**",
        *_fitting(findings, _FINDINGS_BYTES, "more finding"),
        *_fitting(list(_account(report)), _ACCOUNT_BYTES, "more list"),
    ]
    return "\n\n".join(blocks) + "\n"


def _fitting(blocks: Sequence[str], room: int, noun: str) -> Iterator[str]:
    left_out = 0
    for block in blocks:
        size = len(block.encode()) + 2
        if size <= room:
            room -= size
            yield block
        else:
            left_out += 1
    if left_out:
        omitted = format_count(left_out, noun)
        yield f"**{omitted} did not fit here.** The HTML report has everything."


def _finding(finding: Finding, report_path: Path, with_traceback: bool) -> str:
    title = f"### {finding.kind} {_code(finding.id)}" + describe.title_suffix(finding)
    blocks = [title, _line(describe.headline(finding))]
    if finding.accepted:
        return "\n\n".join(blocks)
    facts, commands = [], []
    for row in describe.rows(finding, report_path, _LISTED):
        if isinstance(command := row.lines[0][0], Shell):
            commands += [f"**{row.label}**", _fenced(command, "sh")]
        else:
            facts.append(f"- **{row.label}** " + "\\\n  ".join(map(_line, row.lines)))
    blocks += ["\n".join(facts), *commands]
    if finding.patch:
        blocks += ["**verified patch**", _fenced(inert_block(finding.patch.rstrip("\n")), "diff")]
    if finding.failure and with_traceback:
        tail = inert_block(finding.failure[-_TRACEBACK_CHARACTERS:])
        blocks += ["<details><summary>Traceback</summary>", _fenced(tail, "text"), "</details>"]
    return "\n\n".join(filter(None, blocks))


def _account(report: Report) -> Iterator[str]:
    yield "### Coverage\n\n" + _prose(f"{account.effort(report)}. {account.setting(report)}.")
    for title, phrases in (
        ("Checked", report.coverage.checked),
        ("Not checked", account.not_checked(report)),
    ):
        if phrases:
            yield f"{title}:\n\n{_bullets((phrase,) for phrase in phrases)}"
    for section in account.sections(report):
        title = f"### {section.title} ({len(section.items):,})"
        yield f"{title}\n\n{section.meaning.capitalize()}.\n\n{_bullets(section.first(_LISTED))}"


def _bullets(lines: Iterable[Line]) -> str:
    return "\n".join(f"- {_line(line)}" for line in lines)


def _line(line: Line) -> str:
    return "".join(_code(part) if isinstance(part, Code) else _prose(part) for part in line)


def _prose(text: str) -> str:
    """Put any odd word in a code span: a backslash would not stop a mention or a link."""
    words = text.split(" ")
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in words)


def _code(text: str) -> str:
    text = inert(text) or " "
    ticks = _ticks(text, 1)
    padding = " " if text.strip() and text.strip("` ") != text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _fenced(text: str, language: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
