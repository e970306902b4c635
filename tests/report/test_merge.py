from dataclasses import replace
from pathlib import Path

import pytest
from sample_reports import full_report, report, victim

from isolation_suite.cli.main import main
from isolation_suite.model.finding import Aside, Coverage, Shard, State, Unresolved, Work
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape
from isolation_suite.report.merge import merge
from isolation_suite.report.store import read_report, write_report

A, B, V, W = (f"t.py::{name}" for name in "abvw")


def numbered(*reports):
    return [replace(r, shard=Shard(n, len(reports))) for n, r in enumerate(reports, 1)]


def merged(*reports):
    shards = [(Path("shard.json"), shard) for shard in numbered(*reports)]
    assert merge(shards) == merge(shards[::-1])
    return merge(shards)


def blame(*findings):
    return [(f.culprits, f.affected) for f in merged(*map(report, findings)).findings]


def test_the_same_culprits_pool_their_victims():
    assert blame(victim("1", A, (V,)), victim("1", A, (W, V))) == [((A,), (V, W))]


def test_the_proved_explanation_leads():
    guess = victim("1", A, (V,), state=(State("guess", "", ""),))
    proved = victim("1", A, (W,))
    [finding] = merged(report(guess), report(proved)).findings
    assert (finding.affected, finding.reproduce) == ((W, V), proved.reproduce)
    assert finding.state == proved.state + guess.state


def test_an_equivalent_culprit_is_a_duplicate():
    first, second = victim("1", A, (V,), also_leaking=(B,)), victim("2", B, (V, W))
    [finding] = merged(report(first), report(second)).findings
    assert (finding.culprits, finding.affected, finding.also_leaking) == ((B,), (V, W), (A,))


def test_no_culprit_is_blamed_for_the_victims_of_another():
    first, second = victim("1", A, (V,), also_leaking=(B,)), victim("2", B, (W,))
    assert blame(first, second) == [((A,), (V,)), ((B,), (W,))]


def test_unrelated_culprits_of_one_victim_both_stay():
    assert len(blame(victim("1", A, (V,)), victim("2", B, (V,)))) == 2


@pytest.mark.parametrize(
    ("kind", "other"), [(Kind.BRITTLE, (B, V)), (Kind.WORKER_COLLISION, (V, A))]
)
def test_another_setter_or_the_other_side_of_a_collision_is_a_duplicate(kind, other):
    findings = victim("1", A, (V,), kind=kind), victim("2", other[0], other[1:], kind=kind)
    assert blame(*findings) == [((A,), (V,))]


def test_a_new_finding_never_hides_behind_an_accepted_one():
    old = victim("1", A, (V, W), also_leaking=(B,), accepted=True)
    for new in (victim("2", B, (V,)), victim("1", A, (B,))):
        assert merged(report(old), report(new)).exit_status == 1


def test_lists_hold_each_test_once():
    result = merged(
        report(flaky=(Aside(A, "1 of 9"),), leaks=full_report().leaks),
        report(flaky=(Aside(A, "4 of 9"),), leaks=full_report().leaks),
        report(always_failing=(Aside(A, ""), Aside(B, ""))),
    )
    assert (result.flaky, result.always_failing) == ((Aside(A, "1 of 9"),), (Aside(B, ""),))
    assert result.leaks == full_report().leaks


def test_a_finding_is_fixed_only_if_no_shard_has_it():
    result = merged(report(fixed=(Aside("1", ""), Aside("2", ""))), report(victim("1")))
    assert result.fixed == (Aside("2", ""),)


def test_effort_adds_up_and_one_short_shard_makes_the_whole_incomplete():
    result = merged(
        report(coverage=Coverage(10, 2, 5, 1, 2.0, ("a",))),
        report(coverage=Coverage(10, 2, 7, 3, 1.5, ("a", "b"), ("c",), "budget")),
    )
    assert result.coverage == Coverage(10, 2, 12, 4, 3.5, ("a", "b"), ("c",), "shard 2: budget")
    assert (result.exit_status, result.shard) == (3, Shard())


def test_work_and_time_add_up_by_name():
    first = Coverage(
        checked=("pairs (4)", "faults"),
        work=(Work("pairs", 4, 4), Work("faults", 1, 1)),
        seconds_left=1,
        source_seconds=(("a", 1), ("b", 2)),
        source_executions=(("a", 10), ("b", 20)),
    )
    second = Coverage(
        work=(Work("pairs", 6, 1),),
        seconds_left=20,
        source_seconds=(("b", 3),),
        source_executions=(("b", 30),),
    )
    open_a, open_b = (Unresolved(test, RunShape.of(test)) for test in (A, B))
    result = merged(
        report(coverage=first, unresolved=(open_a,)),
        report(coverage=second, unresolved=(open_b, open_a)),
    )
    assert result.coverage == Coverage(
        checked=("faults",),
        work=(Work("pairs", 10, 5), Work("faults", 1, 1)),
        seconds_left=21,
        source_seconds=(("a", 1), ("b", 5)),
        source_executions=(("a", 10), ("b", 50)),
    )
    assert (result.unresolved, result.exit_status) == ((open_a, open_b), 3)


def test_a_carried_finding_gives_way_to_a_shard_that_retried_it():
    carried = report(victim("1", A, (V, W), also_leaking=(B,), carried=True))
    assert merged(carried, carried).exit_status == 3
    assert merged(carried, report(victim("1", A, (V,)))).findings == (victim("1", A, (V,)),)
    assert merged(carried, report(victim("2", B, (V,)))).exit_status == 1
    assert merged(carried, report(fixed=(Aside("1", ""),))).exit_status == 0


@pytest.fixture
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    three = numbered(report(), report(victim()), report(victim()))
    for name, shard in zip("123x", [*three, replace(three[2], seed=8)], strict=True):
        write_report(shard, Path(name, "report.json"))


def run(names, folder="out"):
    return main(["merge", *(f"{name}/report.json" for name in names), "--report-dir", folder])


def test_the_command_writes_every_format_and_exits_with_the_verdict(shards, capsys):
    assert run("312") == 1
    assert capsys.readouterr().out.endswith("\nFAILED: 1 finding\n")
    assert read_report(Path("out/report.json")).findings == (victim(),)
    written = {path.name for path in Path("out").iterdir()}
    assert written == {"report.json", "report.html", "report.md", "junit.xml"}


@pytest.mark.parametrize(
    ("names", "folder", "message"),
    [
        ("13", "out", "no report for shard 2/3"),
        ("1223", "out", "shard 2/3 is given twice"),
        ("12x", "out", "different searches"),
        ("124", "out", "no report at 4/report.json"),
        ("123", "1", "one of the shards"),
    ],
)
def test_a_wrong_set_of_shards_is_refused(shards, capsys, names, folder, message):
    assert run(names, folder) == 2
    assert message in capsys.readouterr().err
    assert not Path(folder, "report.html").exists()
