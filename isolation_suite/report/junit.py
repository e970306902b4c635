"""JUnit XML: a test case for each finding, and one for the search itself."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from isolation_suite.model.finding import Finding, Report
from isolation_suite.report import account, describe
from isolation_suite.report.text import inert, inert_block, plain

_LISTED = 100


def render(report: Report, report_path: Path) -> str:
    suite = Element("testsuite", name="isolation-suite", time=f"{report.coverage.seconds:.3f}")
    for finding in report.findings:
        _add_finding(suite, finding, report_path)
    for group, asides, outcome in (
        ("flaky", report.flaky, "skipped"),
        ("always-failing", report.always_failing, "skipped"),
        ("unchecked", report.unchecked, "error"),
    ):
        for aside in asides:
            SubElement(_case(suite, group, aside.name), outcome, message=inert(aside.reason))
    if report.fail_on_leaks:
        for leak in report.leaks:
            case = _case(suite, "leak", f"{leak.owner} {leak.name}")
            SubElement(case, "failure", message=plain(account.leak_line(leak)), type="leak")
    _add_search(suite, report)
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=f"isolation.{group}", name=inert(name))


def _add_finding(suite: Element, finding: Finding, report_path: Path) -> None:
    case = _case(suite, finding.kind, " ".join((finding.id, *finding.culprits[:1])))
    file, line = describe.place(finding) or (None, None)
    if file:
        case.set("file", inert(file))
    if line:
        case.set("line", str(line))
    message = plain(describe.headline(finding))
    if finding.accepted:
        SubElement(case, "skipped", message=f"accepted: {message}")
    else:
        parts = (describe.as_text(finding, report_path, _LISTED), inert_block(finding.failure))
        outcome = "error" if finding.carried else "failure"
        element = SubElement(case, outcome, message=message, type=str(finding.kind))
        element.text = "\n\n".join(filter(None, parts))


def _add_search(suite: Element, report: Report) -> None:
    case = _case(suite, "search", "the search finished")
    if left := account.left(report):
        SubElement(case, "error", message=inert(report.coverage.cut_short or "; ".join(left)))
    lines = (
        account.effort(report),
        *(f"checked: {phrase}" for phrase in report.coverage.checked),
        *(f"not checked: {phrase}" for phrase in account.not_checked(report)),
        account.verdict(report),
    )
    SubElement(case, "system-out").text = "\n".join(map(inert, lines))
