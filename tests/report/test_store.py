import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from sample_reports import CULPRIT, VICTIM, full_report, hostile_report, report, victim

from isolation_suite.errors import UsageError
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import Command
from isolation_suite.report.store import check_replaceable, read_report, write_report

VERSION_1 = Path(__file__).parent / "version-1" / "report.json"


@pytest.mark.parametrize("make", [report, full_report, hostile_report])
def test_a_report_comes_back_unchanged(tmp_path, make):
    path = tmp_path / "new" / "report.json"
    write_report(make(), path)
    first = json.loads(path.read_bytes())
    assert read_report(path) == make()
    write_report(read_report(path), path)
    assert json.loads(path.read_bytes()) == first
    assert list(path.parent.iterdir()) == [path]


def test_commands_have_the_documented_form(tmp_path):
    reproduce = Command((VICTIM,), (("A", "1"),), before=((CULPRIT,),), order=())
    write_report(report(victim(reproduce=reproduce)), tmp_path / "r.json")
    document = json.loads((tmp_path / "r.json").read_bytes())
    [finding] = document["findings"]
    assert (document["version"], finding["kind"]) == (1, "victim")
    assert finding["control"] == {"args": [VICTIM], "env": {}}
    assert finding["reproduce"] == {
        "args": [VICTIM],
        "env": {"A": "1"},
        "before": [[CULPRIT]],
        "order": [],
    }


def test_an_unreliable_command_stays_so(tmp_path):
    subject = report(victim(reproduce=Command((VICTIM,), unreliable=True), carried=True))
    write_report(subject, tmp_path / "r.json")
    assert read_report(tmp_path / "r.json") == subject


def test_the_working_data_of_a_leak_is_not_stored(tmp_path):
    [leak] = full_report().leaks
    pairs = (("a", "b"),)
    working = replace(leak, warm_up=True, overwrites=True, words=("a",), key="a")
    write_report(report(leaks=(replace(working, digests=pairs, contents=pairs),)), tmp_path / "r")
    assert read_report(tmp_path / "r").leaks == (leak,)


def test_an_unknown_kind_is_refused(tmp_path):
    write_report(report(victim(kind="haunted")), tmp_path / "r.json")
    for action in (read_report, check_replaceable):
        with pytest.raises(UsageError, match=r"unknown kind 'haunted'.* knows .*victim, "):
            action(tmp_path / "r.json")


def test_version_1_still_opens():
    old = read_report(VERSION_1)
    assert [finding.kind for finding in old.findings][:2] == [Kind.VICTIM, Kind.BRITTLE]
    assert old.findings[0].reproduce == Command((CULPRIT, VICTIM))
    assert old.findings[3].reproduce.env == (("PYTHONHASHSEED", "1"),)
    assert old.findings[4].shape.overlap.pause_at == 1
    assert (len(old.findings), old.coverage.tests, old.leaks[0].after) == (8, 1192, "'UTC'")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.replace(b'"version": 1', b'"version": 2'), "upgrade"),
        (lambda data: data.replace(b'"version": 1', b'"version": "1"'), "no valid"),
        (lambda data: data[:900], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: b'{"version": 1, "findings": []}', "another kind"),
        (lambda data: b"[]", "another kind"),
        (lambda data: b"\x89PNG\xff", "not UTF-8"),
    ],
)
def test_a_file_we_cannot_read_is_refused_and_kept(tmp_path, damage, message):
    path = tmp_path / "report.json"
    path.write_bytes(data := damage(VERSION_1.read_bytes()))
    for action in (read_report, check_replaceable, lambda path: write_report(report(), path)):
        with pytest.raises(UsageError, match=message):
            action(path)
    assert path.read_bytes() == data


@pytest.mark.parametrize("findings", [None, [1], [{"id": 3}], [{"reproduce": {"env": []}}]])
def test_wrong_contents_are_a_usage_error(tmp_path, findings):
    path = tmp_path / "report.json"
    path.write_text(json.dumps(json.loads(VERSION_1.read_bytes()) | {"findings": findings}))
    with pytest.raises(UsageError, match="damaged"):
        check_replaceable(path)


def test_a_reader_never_sees_a_half_written_report(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    with path.open("rb") as reader:
        write_report(report(), path)
        assert reader.read() == VERSION_1.read_bytes()
    assert read_report(path) == report()


def test_an_impossible_place_is_refused_before_the_search(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot create"):
        check_replaceable(tmp_path / "file" / "report.json")
    with pytest.raises(UsageError, match="folder"):
        check_replaceable(tmp_path)


def test_only_the_default_folder_hides_itself_from_git(tmp_path):
    for name in (".isolation", "out"):
        check_replaceable(tmp_path / name / "report.json")
    assert list(tmp_path.glob("*/.gitignore")) == [tmp_path / ".isolation" / ".gitignore"]
