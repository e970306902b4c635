"""Findings and reports for the tests of the formats, the stored files, `accept` and `merge`."""

from dataclasses import replace

from isolation_suite.model.finding import (
    Aside,
    Coverage,
    Finding,
    Project,
    Rates,
    Report,
    ShrinkStep,
    Span,
    State,
    Unresolved,
    Work,
)
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import Command, Fault, Overlap, RunShape
from isolation_suite.model.state import Harm, Leak

CULPRIT = "tests/daemons/test_bridge.py::test_uses_given_folder"
VICTIM = "tests/mcp/test_smoke.py::test_snapshot_tools"
HOSTILE = (
    "tests/t,e:st.py::test[<script>document.title='x'</script><img src=x> ]]> --> &amp; "
    '`` ` **b** [l](u) @me | "q" $(echo no) !! \\n %0A \x1b[31m\x07\r\n::error::x\u202e\udc80é]'
)
FAILURE = """\
    def test_snapshot_tools(client):
        tools = client.list_tools()
>       assert tools["snapshot"].path.parent.name == "deployment-state"
E       AssertionError: assert 'pytest-3' == 'deployment-state'

tests/mcp/test_smoke.py:18: AssertionError"""


def victim(id="3f2a9c1e", culprit=CULPRIT, affected=(VICTIM,), **fields):
    finding = Finding(
        id=id,
        kind=Kind.VICTIM,
        culprits=(culprit,),
        affected=affected,
        state=(
            State(
                "app.config.settings.bridge.snapshot_path",
                "'<run>/worker-0/deployment-state/snapshot.json'",
                "'/tmp/pytest-3/snap.json'",
                proved=True,
            ),
        ),
        reproduce=Command((culprit, *affected[:1])),
        control=Command(affected[:1]),
        shape=RunShape.of(culprit, *affected[:1]),
    )
    return replace(finding, **fields)


def report(*findings, **fields):
    coverage = Coverage(1192, 31, 214, 40, 12.5, checked=("the default order and its reverse",))
    return replace(
        Report(Project("/srv/app", "python"), 7, "overlay", findings, coverage=coverage), **fields
    )


def one_of_each_kind():
    setter, brittle = "tests/test_db.py::test_connects", "tests/test_db.py::test_lists_tables"
    first, second = "tests/test_export.py::test_csv", "tests/test_export.py::test_json"
    no_commands = {"reproduce": None, "control": None, "affected": ()}
    return (
        victim(
            everyday=Command(("tests/daemons", "tests/mcp")),
            hidden_by=("tests/graph/test_reload.py::test_reload",),
            line=12,
            failure=FAILURE,
            shrinking=(
                ShrinkStep("reverse order", 1192),
                ShrinkStep("two folders", 143),
                ShrinkStep("tests that leak", 9),
                ShrinkStep("minimal", 2),
            ),
        ),
        victim(
            "b71c04d2",
            setter,
            (brittle, "tests/test_db.py::test_counts_rows"),
            kind=Kind.BRITTLE,
            state=(State("app.db._engine", "None", "<Engine>", True),),
            reproduce=Command((brittle,)),
            control=Command((setter, brittle)),
            shape=RunShape.of(brittle),
            also_leaking=("tests/test_db.py::test_migrates",),
        ),
        victim(
            "c09e5a17",
            "tests/test_debug.py",
            kind=Kind.COLLECTION,
            state=(State("os.environ['DEBUG']", "(absent)", "'1'"),),
            reproduce=Command(("tests/test_debug.py", VICTIM), order=(VICTIM,)),
            rates=Rates(9, 0, 20),
        ),
        victim(
            "5d8810fb",
            first,
            (first,),
            kind=Kind.SECOND_RUN,
            state=(State("out/export.csv", "(absent)", "created", True),),
            reproduce=Command((first,), (("PYTHONHASHSEED", "1"),), before=((first,),)),
            shape=RunShape(before=(RunShape.of(first),), order=(first,)),
        ),
        victim(
            "e4410c6a",
            first,
            (second,),
            kind=Kind.WORKER_COLLISION,
            state=(State("/tmp/export.lock", "", "written by both"),),
            reproduce=Command(("-n", "2", first, second)),
            shape=RunShape(workers=((first,), (second,)), overlap=Overlap("/tmp/export.lock", 1)),
            timeline=(Span(0, first, 0, 0.42, False), Span(1, second, 0.11, 0.35, True)),
        ),
        victim("77aa3e90", kind=Kind.WORKER_SCOPE, fixture="bridge", **no_commands),
        victim(
            "19f6b2c8",
            kind=Kind.PROTECTED_WRITE,
            state=(State("var/snapshot.json", "", "content changed"),),
            accepted=True,
            **no_commands,
        ),
        victim(
            "a2d97f35",
            "tests/test_search.py::test_indexes_notes",
            kind=Kind.CHROMA_WRITE,
            state=(State("chroma://localhost:8000/notes", "", "upsert"),),
            shape=RunShape(fault=Fault("APP_CHROMA unset", unbound=("APP_CHROMA",))),
            **no_commands,
        ),
        victim(
            "dccbf22c",
            "tests/test_start.py::test_starts",
            (),
            kind=Kind.BLOCKED_EXIT,
            state=(State("thread 'listener'", "", "still running"),),
            reproduce=Command(("tests/test_start.py::test_starts",)),
            control=None,
            stack=("threading.py:369 in wait", "listener.py:6 in listen"),
        ),
    )


def full_report():
    return report(
        *one_of_each_kind(),
        flaky=(Aside("tests/test_net.py::test_retry", "failed 3 of 10 runs alone"),),
        always_failing=(Aside("tests/test_old.py::test_v1", "ImportError"),),
        unchecked=(Aside("tests/test_slow.py::test_big", "timed out"),),
        leaks=(Leak(CULPRIT, "os.environ['TZ']", "(absent)", "'UTC'", Harm.HIGH, "os.environ"),),
        notes=(Aside("out/log.txt", "left by a test"),),
        fixed=(Aside("0badc0de", "no longer happens"),),
        gone=(Aside("0ddba110", "tests/test_a.py::test_b was renamed or deleted"),),
        coverage=Coverage(
            1192, 31, 214, 40, 12.5, ("the default order and its reverse",), ("3 or more workers",)
        ),
    )


def hostile_report(text=HOSTILE):
    """The text in every place that a user's project can reach."""
    aside = (Aside(text, text),)
    finding = victim(
        culprit=text,
        affected=(text,),
        state=(State(text, text, text, written_at=(f"{text}:3",), read_at=(f"{text}:3",)),),
        source=((f"{text}:3", text),),
        opaque=(text,),
        stack=(text,),
        patch=f"--- {text}\n+```\n+</pre>{text}\n",
        everyday=Command((text,), (("NAME", text),)),
        also_leaking=(text,),
        hidden_by=(text,),
        fixture=text,
        failure=f"{text}\n```\n</pre></details>{text}",
        shape=RunShape(fault=Fault(text)),
        shrinking=(ShrinkStep(text, 2),),
        timeline=(Span(0, text, 0, 1, True),),
        line=3,
        found_by=text,
    )
    return report(
        finding,
        project=Project(text, text),
        flaky=aside,
        always_failing=aside,
        unchecked=aside,
        notes=aside,
        fixed=aside,
        gone=aside,
        leaks=(Leak(text, text, text, text, Harm.HIGH, text),),
        unresolved=(Unresolved(text, RunShape.of(text)),),
        coverage=Coverage(
            checked=(text,),
            not_checked=(text,),
            cut_short=text,
            work=(Work(text, 2, 1),),
            seconds_left=1.5,
            source_seconds=((text, 2.5),),
        ),
    )


def large_report(size):
    kinds = one_of_each_kind()
    return report(*(replace(kinds[n % len(kinds)], id=f"{n:08x}") for n in range(size)))
