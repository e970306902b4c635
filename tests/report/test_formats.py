import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from sample_reports import HOSTILE, full_report, hostile_report, large_report, report, victim

from isolation_suite.cli.main import main
from isolation_suite.model.finding import Aside, Coverage, Project, Work
from isolation_suite.report.render import OUTPUTS, render, write_all
from isolation_suite.report.store import write_report
from isolation_suite.report.text import inert, pytest_command

PATH = Path("out/report.json")


def markdown_tokens(subject):
    blocks = MarkdownIt("commonmark").enable("table").parse(render(subject, "markdown", PATH))
    return [token for block in blocks for token in (block, *(block.children or ()))]


@pytest.mark.parametrize("text", [HOSTILE, "`", "# *a* _b_", "<!--", "www.example.org", "a\\"])
def test_markdown_keeps_users_text_as_text(text):
    def structure(tokens):
        return [token.type for token in tokens if token.type not in ("text", "code_inline")]

    subject = hostile_report(text)
    tokens = markdown_tokens(subject)
    assert structure(tokens) == structure(
        markdown_tokens(hostile_report("plain" + "::test" * ("::" in text)))
    )
    assert inert(text) in [token.content for token in tokens if token.type == "code_inline"]
    assert f"{pytest_command(subject.findings[0].reproduce)}\n" in [t.content for t in tokens]
    prose = " ".join(token.content for token in tokens if token.type == "text")
    assert "@me" not in prose and "www." not in prose


def test_markdown_holds_500_findings():
    assert render(large_report(500), "markdown", PATH).count("\n### ") == 500 + 1


def test_markdown_fits_a_job_summary_and_says_what_is_missing():
    long = "t.py::test[" + "é" * 2_000 + "]"
    findings = [victim(f"{n:08x}", long, failure="x" * 10**6) for n in range(500)]
    text = render(report(*findings, notes=(Aside(long * 300, ""),)), "markdown", PATH)
    shown = text.count("### victim")
    assert len(text.encode()) < 2**20
    assert shown > 50 and f"{500 - shown} more findings did not fit" in text
    assert "FAILED: 500 findings" in text and "### Coverage" in text


@pytest.mark.parametrize("name", OUTPUTS)
def test_every_format_names_the_source_and_says_what_was_not_retried(name):
    text = render(report(victim(found_by="the state machine", carried=True)), name, PATH)
    assert "found by" in text and "the state machine" in text
    assert "ended before retrying it" in text
    assert not any(word in text for word in ("FAILED", "<failure", "::error"))
    assert "found by" not in render(report(victim()), name, PATH)


@pytest.mark.parametrize("name", ["terminal", "html", "markdown", "junit"])
def test_the_account_says_what_is_left(name):
    work = Work("further leaked values", 40, 28), Work("second runs", 3, 3)
    text = render(report(coverage=Coverage(cut_short="out of budget", work=work)), name, PATH)
    assert "further leaked values: 12 of 40 left" in text and "second runs" not in text


def test_thousands_of_leaks_are_counted_in_full_and_listed_where_there_is_room():
    [leak] = full_report().leaks
    leaks = tuple(replace(leak, name=f"app.leak_{n}") for n in range(5_000))
    texts = {name: render(report(leaks=leaks, fail_on_leaks=True), name, PATH) for name in OUTPUTS}
    assert all("5,000 leaks" in text for text in texts.values())
    listed = {name: len(set(re.findall(r"app\.leak_\d+", text))) for name, text in texts.items()}
    assert listed == {"terminal": 5, "github": 10, "markdown": 20, "html": 5_000, "junit": 5_000}


def junit_suite(subject):
    return ElementTree.fromstring(render(subject, "junit", PATH).encode()).find("testsuite")


def test_junit_counts_agree_with_the_report():
    suite = junit_suite(full_report())
    totals = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == ["13", "8", "1", "3"]
    assert (suite[0].get("file"), suite[0].get("line")) == ("tests/daemons/test_bridge.py", "12")
    assert "minimal   python -m pytest tests/daemons" in suite[0].find("failure").text


@pytest.mark.parametrize(
    "subject",
    [
        report(),
        report(victim()),
        report(victim(accepted=True)),
        report(victim(carried=True)),
        report(coverage=Coverage(work=(Work("pairs", 2, 1),))),
        report(coverage=Coverage(cut_short="budget")),
        report(leaks=full_report().leaks),
        report(leaks=full_report().leaks, fail_on_leaks=True),
    ],
)
def test_junit_is_green_only_when_the_search_passed(subject):
    suite = junit_suite(subject)
    assert (suite.get("failures") == suite.get("errors") == "0") == (subject.exit_status == 0)


def test_junit_keeps_users_text_as_text():
    failure = junit_suite(hostile_report(HOSTILE + "\0\uffff")).find("testcase/failure")
    assert failure.get("message") == f"1 test fails after {inert(HOSTILE)}\\x00\\uffff"


def annotations(subject):
    return render(subject, "github", PATH).split("\n")[1:-1]


@pytest.mark.parametrize("root", ["clone", "worktree", "no checkout"])
def test_annotations_start_at_the_repository_root(tmp_path, monkeypatch, root):
    if root == "clone":
        (tmp_path / ".git").mkdir()
    elif root == "worktree":
        (tmp_path / ".git").write_text("gitdir: elsewhere")
    else:
        monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    project = Project(str(tmp_path / "services" / "api"), "python")
    verdict, first = annotations(report(victim(line=12), victim(accepted=True), project=project))
    assert first.startswith(
        "::error file=services/api/tests/daemons/test_bridge.py,line=12,title=victim 3f2a9c1e::"
    )
    assert verdict == "::error title=isolation-suite::FAILED: 1 new finding, 1 accepted"


def test_an_id_cannot_start_another_annotation():
    verdict, finding = annotations(replace(hostile_report(), project=report().project))
    assert finding.startswith("::error file=tests/t%2Ce%3Ast.py,line=3,")
    assert "%250A" in finding and (finding + verdict).isprintable()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_report(hostile_report(), Path(".isolation/report.json"))


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_command_prints_what_it_would_write(saved, capsys, name):
    assert main(["report", "--format", name]) == 0
    for _ in range(2):
        assert main(["report", "--format", name, "--output", "new/file"]) == 0
    printed = capsys.readouterr().out
    assert "FAILED" in printed and Path("new/file").read_text("utf-8").endswith(printed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "# My notes\n", "not a whole markdown report"),
        (lambda text: text[:200], "not a whole markdown report"),
        (lambda text: text + "My notes\n", "not a whole markdown report"),
        (lambda text: text.replace("version 1", "version 2"), "upgrade"),
        (lambda text: render(report(), "html", PATH), "another kind"),
    ],
)
def test_a_file_that_is_not_ours_is_never_overwritten(saved, capsys, change, message):
    text = change(render(full_report(), "markdown", PATH))
    Path("report.md").write_text(text)
    assert main(["report", "--format", "markdown", "--output", "report.md"]) == 2
    write_all(report(), Path())
    assert capsys.readouterr().err.count(message) == 2
    assert Path("report.md").read_text() == text
    assert Path("report.html").exists() and Path("junit.xml").exists()


def test_a_missing_report_says_what_to_do(tmp_path, capsys):
    assert main(["report", str(tmp_path / "report.json")]) == 2
    assert "Run `isolation-suite fuzz` first" in capsys.readouterr().err
