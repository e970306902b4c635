import io
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from sample_reports import (
    CULPRIT,
    HOSTILE,
    VICTIM,
    full_report,
    hostile_report,
    one_of_each_kind,
    report,
    victim,
)

from isolation_suite.model.finding import Aside, Coverage, Shard, Work
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import Command
from isolation_suite.report import terminal
from isolation_suite.report.terminal import Terminal
from isolation_suite.report.text import pytest_command

PATH = Path("out/report.json")
ASIDE = (Aside("t.py::test", "why"),)


class Tty(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")


def printed(finding, stream=None):
    stream = stream or io.StringIO()
    Terminal(stream).finding(finding, PATH)
    return stream.getvalue()


def test_a_finding_on_a_wide_terminal(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert printed(one_of_each_kind()[0], Tty()).splitlines() == [
        f"victim 3f2a9c1e   1 test fails after {CULPRIT}",
        "",
        "  leaked    app.config.settings.bridge.snapshot_path",
        "            '<run>/worker-0/deployment-state/snapshot.json' -> '/tmp/pytest-3/snap.json'",
        "            proved: with this change undone, the test passes",
        f"  breaks    {VICTIM}",
        "  hidden    in the full run by tests/graph/test_reload.py::test_reload, which resets it",
        "  you hit   python -m pytest tests/daemons tests/mcp",
        f"  minimal   python -m pytest {CULPRIT} {VICTIM}",
        f"  fix       isolation-suite fix {PATH} 3f2a9c1e",
        "",
    ]


def test_only_commands_and_the_verdict_pass_80_columns_when_piped():
    *lines, _ = terminal.render(full_report(), PATH).splitlines()
    assert {line.split()[0] for line in lines if len(line) > 80} == {"minimal", "passes"}


def test_replay_is_shown_where_plain_pytest_cannot_do_it():
    findings = [replace(finding, accepted=False) for finding in one_of_each_kind()]
    assert {finding.kind for finding in findings} == set(Kind)
    replayed = {f.kind for f in findings if f"isolation-suite replay {PATH} {f.id}" in printed(f)}
    assert replayed == set(Kind) - {Kind.VICTIM, Kind.BRITTLE, Kind.SECOND_RUN, Kind.BLOCKED_EXIT}


def test_an_unreliable_command_gives_way_to_replay():
    text = printed(victim(reproduce=Command((CULPRIT, VICTIM), unreliable=True)))
    assert "isolation-suite replay" in text and "python -m pytest" not in text


def test_unproved_state_is_called_so():
    text = printed(one_of_each_kind()[2])
    assert "cause     not found" in text and "suspect   os.environ['DEBUG']" in text
    assert "leaked" not in text


@pytest.mark.parametrize("word", [HOSTILE, "t.py::t[a b]", "it's", "*", "", "\x01a", "é\t"])
def test_a_command_pastes_into_a_shell(word):
    command = pytest_command(Command((word, "x"), (("NAME", word),), before=(("first",),)))
    script = f'python() {{ shift 2; printf "%s\\0" "$NAME" "$@"; return 1; }}\n{command}'
    output = subprocess.run(["bash", "-c", script], capture_output=True).stdout
    assert command.isprintable()
    assert output.decode(errors="surrogateescape").split("\0")[:-1] == [
        *(word, "first"),
        *(word, word, "x"),
    ]


def test_control_characters_are_spelled_out():
    text = terminal.render(hostile_report(), PATH)
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[31m\x07\r\n::error::x\u202e\udc80é]" in text
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())


def test_an_ascii_stream_loses_no_finding():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    Terminal(stream).finding(victim(culprit="t.py::test_é"), PATH)
    assert rb"test_\xe9" in stream.buffer.getvalue()


@pytest.mark.parametrize(
    ("subject", "verdict"),
    [
        (report(), "PASSED: no findings in 1,192 tests"),
        (report(victim()), "FAILED: 1 finding"),
        (report(victim(accepted=True)), "PASSED: no new findings in 1,192 tests, 1 accepted"),
        (report(flaky=ASIDE), "PASSED: no findings in 1,192 tests, 1 flaky"),
        (report(unchecked=ASIDE), "INCOMPLETE: no findings, 1 unchecked"),
        (
            report(coverage=Coverage(cut_short="out of budget")),
            "INCOMPLETE: no findings, search cut short (out of budget)",
        ),
        (
            report(coverage=Coverage(2, not_checked=("workers",))),
            "PASSED: no findings in 2 tests, 1 check not made",
        ),
        (
            report(coverage=Coverage(work=(Work("pairs", 2, 1),))),
            "INCOMPLETE: no findings, search cut short",
        ),
        (
            report(victim(carried=True)),
            "INCOMPLETE: no new findings, 1 earlier finding not retried",
        ),
        (
            report(victim(), victim("2", carried=True)),
            "FAILED: 1 new finding, 1 earlier finding not retried",
        ),
        (
            report(victim(carried=True, accepted=True)),
            "PASSED: no new findings in 1,192 tests, 1 accepted",
        ),
        (report(shard=Shard(2, 3)), "PASSED: no findings in 1,192 tests, shard 2/3 only"),
        (report(leaks=full_report().leaks, fail_on_leaks=True), "FAILED: no findings, 1 leak"),
    ],
)
def test_the_last_line_is_the_verdict(subject, verdict):
    assert terminal.render(subject, PATH).splitlines()[-1] == verdict


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.2, "5 s"), (42, "45 s"), (200, "4 min"), (7000, "2 h"), (8000, "2.5 h")],
)
def test_the_verdict_says_how_much_longer_the_search_needs(seconds, words):
    subject = report(coverage=Coverage(cut_short="out of budget", seconds_left=seconds))
    assert terminal.render(subject, PATH).endswith(f"(out of budget), needs about {words} more\n")


def test_a_finding_is_repeated_only_if_it_grew():
    out = Terminal(stream := io.StringIO())
    out.finding(victim(), PATH)
    out.finding(victim(), PATH)
    assert stream.getvalue() == printed(victim())
    out.summary(report(victim(affected=(VICTIM, "t.py::other"))), PATH)
    assert "update of 3f2a9c1e:\nvictim 3f2a9c1e   2 tests fail" in stream.getvalue()
    assert [stream.getvalue().count(f"\n  {row} ") for row in ("breaks", "minimal")] == [2, 1]


def test_the_bar_stays_below_findings_and_ends_before_the_verdict():
    out = Terminal(stream := Tty())
    out.progress(34, 1200, "shrinking")
    out.line("hello")
    assert "\r\x1b[2Khello\n" in stream.getvalue()
    bar = stream.getvalue().rpartition("\n")[2]
    assert "34 of 1,200" in bar and "shrinking" in bar and "━" in bar
    out.summary(report(), PATH)
    out.progress(1, 2, "late")
    out.close()
    assert stream.getvalue().endswith("PASSED: no findings in 1,192 tests\x1b[0m\n")


def test_piped_progress_is_occasional(monkeypatch):
    now = [0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now[0])
    out = Terminal(stream := io.StringIO())
    for now[0] in range(40):
        out.progress(now[0], 120 * (now[0] > 15), "pairs")
    assert stream.getvalue() == "... pairs\n... 28 of 120 test executions, pairs\n"


def test_progress_does_not_draw_on_each_call():
    out = Terminal(stream := Tty())
    for done in range(10_000):
        out.progress(done, 10_000, "pairs")
    out.close()
    assert stream.getvalue().count("pairs") < 100


@pytest.mark.parametrize("planned", [0, 3])
def test_the_bar_keeps_to_one_line_of_a_narrow_ascii_terminal(monkeypatch, planned):
    monkeypatch.setenv("COLUMNS", "40")
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    stream.isatty = lambda: True
    out = Terminal(stream)
    out.progress(0, planned, "é word" * 50)
    drawn = stream.buffer.getvalue()
    out.close()
    assert (b"0 of 3" if planned else b"word") in drawn and b"\n" not in drawn
