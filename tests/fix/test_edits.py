"""An edit preserves the value that it moves, the bytes around it, and the file's metadata."""

import ast
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_reports import victim

from isolation_suite.errors import UsageError
from isolation_suite.fix import idioms, supplying
from isolation_suite.fix.apply import apply_patch
from isolation_suite.fix.patch import Patch
from isolation_suite.fix.source import Sources, Unpatchable
from isolation_suite.model.finding import State
from isolation_suite.model.sql import find_writes
from isolation_suite.model.state import Harm, Leak

ENCODINGS = {
    "utf-8": "éя日",
    "utf-8-sig": "éя日",
    "latin-1": "éß",
    "cp1251": "яж",
    "shift_jis": "日表",
}
VALUES = [
    "'{text}'",
    "'{text}', 'b'",
    "'{text}',",
    "('{text}', 'b')",
    "('{text}'), ('b')",
    "*'{text}', 1",
    "(\n        '{text}'  # {text}\n        'b'\n    )",
    "'{text}' \\\n        'b'",
    "'''{text}\n  second\n\n        third'''",
    "f'''{{1 + 1}}{text}\n    second'''",
    "(name := '{text}')",
    "'{text}' if box else 0",
    "[x for x in '{text}']",
]
TARGETS = ["box.value", "(box).value", "box.items['{text}']", "box.items['{text}', 2]"]
PREFIXES = ["", "note = '{text}'; ", "if '{text}': "]
LEAK = Leak("", "box.value", "0", "1", Harm.HIGH, "box")


@st.composite
def draw_test_files(draw):
    encoding = draw(st.sampled_from(sorted(ENCODINGS)))
    parts = (draw(st.sampled_from(choices)) for choices in (PREFIXES, TARGETS, VALUES))
    statement = "{}{} = {}".format(*parts).format(text=ENCODINGS[encoding])
    header = f"# coding: {encoding.removesuffix('-sig')}\n# {ENCODINGS[encoding]}\n"
    text = f"{header}def test_sets():\n    {statement}\n\n\ndef test_reads():\n    pass\n"
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))).encode(encoding)


def run_function(source, name, *arguments):
    """Return the contents of `box` after the function has run."""
    box = SimpleNamespace(value=0, items={})
    namespace = {"box": box}
    exec(compile(source, "test_a.py", "exec"), namespace)
    function = namespace[name]
    getattr(function, "__wrapped__", function)(*arguments)
    return box.value, dict(box.items)


def build_patched_file(data, build_patch):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "test_a.py").write_bytes(data)
        sources = Sources(Path(directory).resolve(), ())
        (patched,) = build_patch(sources).files().values()
    return patched


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(draw_test_files())
def test_monkeypatch_assigns_the_same_value(data):
    def build_patch(sources):
        source = sources["test_a.py"]
        return idioms.monkeypatched(source, source.around(4), LEAK)

    patched = build_patched_file(data, build_patch)
    with pytest.MonkeyPatch.context() as monkeypatch:
        assert run_function(patched, "test_sets", monkeypatch) == run_function(data, "test_sets")
    assert b"monkeypatch.set" in patched
    assert patched.partition(b"def test_sets")[0] == data.partition(b"def test_sets")[0]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(draw_test_files())
def test_a_copied_setup_assigns_the_same_value(data):
    state = State("box.value", "0", "1", written_at=("test_a.py:4",))
    finding = victim(
        culprit="test_a.py::test_sets", affected=("test_a.py::test_reads",), state=(state,)
    )
    patched = build_patched_file(
        data, lambda sources: supplying.by_copy(sources, finding, supplying.Extent.WHOLE)
    )
    assert run_function(patched, "after_sets") == run_function(data, "test_sets")
    assert set(data.splitlines()) <= set(patched.splitlines())


@pytest.mark.parametrize(
    "statement",
    ["box.items[:] = 1, 2", "box.__secret = 1", "a = box.value = 1", "sys.path.insert(1, 'x')"],
)
def test_an_assignment_that_monkeypatch_cannot_express_is_left_alone(tmp_path, statement):
    (tmp_path / "test_a.py").write_text(f"def test_sets():\n    {statement}\n")
    source = Sources(tmp_path.resolve(), ())["test_a.py"]
    with pytest.raises(Unpatchable):
        idioms.monkeypatched(source, source.around(2), LEAK).files()


def test_unchanged_lines_are_mapped_to_their_new_numbers(tmp_path):
    text = "import os\n\n\ndef test_sets():\n    box.value = (\n        1\n    )\n    assert os\n"
    (tmp_path / "test_a.py").write_text(text)
    source = Sources(tmp_path.resolve(), ())["test_a.py"]
    patch = idioms.monkeypatched(source, source.around(5), LEAK)
    patch.add_import(source, "import sys")
    assert patch.map_lines(source) == {1: 1, 2: 3, 3: 4, 8: 7}
    assert ast.parse(patch.files()[source]).body[-1].body[-1].lineno == 7


@pytest.mark.parametrize(
    ("file", "is_editable"),
    [
        ("checks/check_orders.py", True),
        ("tests/helpers.py", True),
        ("shop/conftest.py", True),
        ("shop/prices.py", False),
        ("shop/test/client.py", False),
    ],
)
def test_only_test_code_is_editable(tmp_path, file, is_editable):
    sources = Sources(tmp_path, ["checks/check_orders.py", "tests/unit/test_a.py"])
    assert sources.is_of_tests(file) is is_editable


def build_import_patch(directory, *files):
    sources, patch = Sources(directory.resolve(), ()), Patch()
    for name in files:
        patch.add_import(sources[name], "import sys")
    return patch


def test_an_edited_file_keeps_its_owner_mode_and_links(tmp_path):
    path = tmp_path / "test_a.py"
    path.write_text("import os\n")
    path.chmod(0o751)
    os.link(path, tmp_path / "link")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    apply_patch(build_import_patch(tmp_path, "test_a.py"))
    assert path.stat()[:6] == before[:6]
    assert (tmp_path / "link").read_text() == "import os\nimport sys\n"


def test_no_file_is_edited_if_one_cannot_be_written(tmp_path):
    (tmp_path / "test_a.py").write_text("import os\n")
    patch = build_import_patch(tmp_path, "test_a.py", "test_missing/conftest.py")
    with pytest.raises(UsageError, match=r"cannot write .*conftest\.py.*Nothing was applied"):
        apply_patch(patch)
    assert (tmp_path / "test_a.py").read_text() == "import os\n"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('DELETE FROM "public"."Notes" WHERE id = 1', {"DELETE public.notes"}),
        (
            "truncate table a, `b` cascade; drop table if exists c",
            {"TRUNCATE a", "TRUNCATE b", "DROP c"},
        ),
        ("/* x */ insert or replace into t values ('; delete from u')", {"INSERT t"}),
        ("with gone as (delete from t returning *) update u set n = 1", {"DELETE t", "UPDATE u"}),
        ("copy t (a, b) from stdin", {"COPY t"}),
        ("copy t to stdout", set()),
        ("select replace(a, 'b', 'c') from t for update", set()),
        ("begin; savepoint a; rollback", set()),
    ],
)
def test_sql_writes_are_recognized(sql, expected):
    assert find_writes(sql) == expected
