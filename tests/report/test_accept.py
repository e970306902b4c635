import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from sample_reports import CULPRIT, HOSTILE, VICTIM, one_of_each_kind, report, victim

from isolation_suite.cli.main import main
from isolation_suite.model.finding import Aside, Project, State
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape
from isolation_suite.report.accepted import ACCEPTED_NAME, is_accepted, read_accepted
from isolation_suite.report.store import DEFAULT_REPORT, write_report

VERSION_1 = Path(__file__).parent / "version-1"
FILE = Path(ACCEPTED_NAME)
A, B, C, V, W = (f"t.py::{name}" for name in "abcvw")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def accept(*findings, args=(), **fields):
    project = Project(str(Path.cwd()), "python")
    write_report(report(*findings, project=project, **fields), DEFAULT_REPORT)
    return main(["accept", *args])


def ids():
    return [entry.id for entry in read_accepted(Path())]


def test_the_file_is_small_and_sorted():
    assert accept(victim("2", B, (W, V)), victim("1", A, (V,), also_leaking=(C,))) == 0
    assert FILE.read_text().partition("version = 1\n\n")[2] == (
        '[[finding]]\nid = "1"\nkind = "victim"\nculprits = ["t.py::a"]\n'
        'also_leaking = ["t.py::c"]\naffected = ["t.py::v"]\n\n'
        '[[finding]]\nid = "2"\nkind = "victim"\nculprits = ["t.py::b"]\n'
        'affected = [\n    "t.py::w",\n    "t.py::v",\n]\n'
    )


def test_every_kind_is_accepted_and_can_be_tried_again():
    findings = (*one_of_each_kind(), victim("odd", HOSTILE, (HOSTILE + "\x7f\\",)))
    accept(*findings)
    entries = read_accepted(Path())
    assert {e.id: e.shape for e in entries} == {f.id: f.shape for f in findings}
    assert all(is_accepted(finding, entries) for finding in findings)
    assert FILE.read_text("utf-8").replace("\n", "").isprintable()


def test_version_1_still_opens():
    entries = read_accepted(VERSION_1)
    not_accepted = [f.kind for f in one_of_each_kind() if not is_accepted(f, entries)]
    assert not_accepted == ["blocked-exit"]  # The sample is older than this kind.
    assert {e.id: e.shape for e in entries}["3f2a9c1e"] == RunShape.of(CULPRIT, VICTIM)


def brittle(setter, *affected):
    return victim("1", setter, affected, kind=Kind.BRITTLE)


def collision(first, second):
    return victim("1", first, (second,), kind=Kind.WORKER_COLLISION)


def write(culprit, *paths):
    state = tuple(State(path, "", "changed") for path in paths)
    return victim("1", culprit, (), kind=Kind.PROTECTED_WRITE, state=state)


KNOWN = victim("1", A, (V, W), also_leaking=(B,))


@pytest.mark.parametrize(
    ("known", "found", "expected"),
    [
        pytest.param(KNOWN, victim("1", A, (W,)), True, id="fewer victims"),
        pytest.param(KNOWN, victim("2", B, (V,)), True, id="equivalent culprit"),
        pytest.param(KNOWN, victim("1", A, (V, C)), False, id="new victim"),
        pytest.param(KNOWN, victim("2", C, (V,), also_leaking=(A,)), False, id="new culprit"),
        pytest.param(KNOWN, replace(KNOWN, culprits=(A, C)), False, id="new accomplice"),
        pytest.param(KNOWN, replace(KNOWN, kind=Kind.SECOND_RUN), False, id="other kind"),
        pytest.param(brittle(A, V), brittle(B, V), True, id="other setter"),
        pytest.param(brittle(A, V), brittle(A, V, W), False, id="new brittle test"),
        pytest.param(collision(A, B), collision(B, A), True, id="collision turned round"),
        pytest.param(collision(A, B), collision(C, B), False, id="new collision"),
        pytest.param(write(A, "x", "y"), write(A, "y"), True, id="same file"),
        pytest.param(write(A, "x"), write(A, "x", "y"), False, id="new file"),
        pytest.param(write(A, "x"), write(B, "x"), False, id="new writer"),
    ],
)
def test_what_counts_as_new(known, found, expected):
    accept(known)
    assert is_accepted(found, read_accepted(Path())) == expected


def test_a_further_writer_is_new_but_a_further_parameter_is_not():
    known = replace(write(A, "var/app.db-wal"), also_leaking=(f"{B}[1]",))
    accept(known)
    entries = read_accepted(".")
    assert is_accepted(replace(write(A, "var/app.db"), also_leaking=(f"{B}[2]",)), entries)
    assert not is_accepted(replace(known, also_leaking=(C,)), entries)


def test_victims_may_be_grouped_differently():
    accept(victim("1", A, (V,), also_leaking=(B,)), victim("2", B, (W,)))
    assert is_accepted(victim("2", B, (V, W)), read_accepted(Path()))


def test_comments_stay_with_their_entries():
    accept(victim("1", A, (V,)), victim("3", C, (V,)))
    head, first, second = FILE.read_text().split("[[finding]]")
    second = second.replace('::v"]', '::v"]  # inline')
    FILE.write_text(
        f"{head}# about a\n[[finding]]{first}# loose\n\n# about c\n[[finding]]{second}# end"
    )
    accept(victim("2", B, (V,)), victim("3", C, (W, HOSTILE)), fixed=(Aside("1", ""),))
    text = FILE.read_text("utf-8")
    assert ids() == ["2", "3"]
    assert read_accepted(Path())[1].affected == (V, W, HOSTILE)
    assert '# about c\n[[finding]]\nid = "3"' in text and "# about a" not in text
    assert all(comment in text for comment in ("# inline", "# loose", "# end"))


def test_an_entry_gains_equivalent_culprits():
    accept(victim("1", A, (V,)))
    accept(victim("1", A, (V, W), also_leaking=(B,)))
    [entry] = read_accepted(Path())
    assert (entry.affected, entry.also_leaking) == ((V, W), (B,))


def test_entries_stay_unless_they_are_fixed(capsys):
    accept(victim("1", A), victim("2", B))
    before = FILE.read_bytes()
    accept(gone=(Aside("1", ""),))
    assert FILE.read_bytes() == before
    assert "kept victim 1 t.py::a: a test was renamed" in capsys.readouterr().out


def test_a_fixed_entry_stays_while_an_equivalent_culprit_needs_it():
    accept(KNOWN)
    accept(victim("2", B, (V,)), victim("3", C), args=["3"], fixed=(Aside("1", ""),))
    assert ids() == ["1", "3"]


@pytest.mark.parametrize("args", [["2"], [str(DEFAULT_REPORT), "2"]])
def test_only_the_named_findings_are_accepted(args):
    accept(victim("1", A), victim("2", B), args=args)
    assert ids() == ["2"]


def test_an_unknown_id_changes_nothing(capsys):
    assert accept(victim("1"), args=["1", "f00d"]) == 2
    assert "no finding f00d" in capsys.readouterr().err and not FILE.exists()


def test_a_report_from_another_machine_needs_the_project(tmp_path, capsys):
    write_report(report(victim(), project=Project(str(tmp_path / "ci"), "")), Path("ci.json"))
    assert main(["accept", "ci.json"]) == 2
    assert "--project" in capsys.readouterr().err
    assert main(["accept", "ci.json", "--project", "."]) == 0
    assert ids() == ["3f2a9c1e"]


def test_a_copied_project_does_not_write_to_the_original(tmp_path, monkeypatch):
    write_report(report(victim(), project=Project(str(tmp_path), "")), "copy" / DEFAULT_REPORT)
    monkeypatch.chdir("copy")
    main(["accept"])
    assert FILE.exists() and not (tmp_path / FILE).exists()


def test_a_file_saved_on_windows_reads_the_same():
    text = (VERSION_1 / FILE).read_text()
    FILE.write_text(text, "utf-8-sig", newline="\r\n")
    assert read_accepted(Path()) == read_accepted(VERSION_1)
    assert accept(victim("1", A)) == 0 and len(ids()) == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("version = 1", "version = 2"), "upgrade"),
        (lambda text: text[: text.rindex("affected")], "missing required field `affected`"),
        (lambda text: text[:-4], "truncated"),
        (lambda text: "[project]\n", "another kind"),
        (lambda text: text.replace("[[finding]]", "[[findings]]"), "unknown field `findings`"),
        (lambda text: text.replace('"victim"', '"victum"'), "unknown kind 'victum'"),
        (lambda text: text.replace(f'["{VICTIM}"]', "[]"), "nothing in `affected`"),
        (lambda text: text.replace("[[finding]]", '[["finding"]]'), "cannot edit"),
    ],
)
def test_a_file_we_cannot_read_is_refused_and_kept(capsys, change, message):
    shutil.copy(VERSION_1 / FILE, FILE)
    FILE.write_text(text := change(FILE.read_text()))
    assert accept(victim("1", A)) == 2
    assert message in capsys.readouterr().err
    assert FILE.read_text() == text
