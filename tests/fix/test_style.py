"""A patch keeps each file's own style, applies with git, and touches only tests."""

import subprocess

import pytest
from sample_reports import victim

from isolation_suite.fix import fixtures, supplying
from isolation_suite.fix.source import Sources, Unpatchable
from isolation_suite.fix.undoing import undoing
from isolation_suite.model.finding import State
from isolation_suite.model.state import ABSENT, Harm, Leak, Store

BEFORE = """\
import os

from app import start


def test_it():
    assert start('café', os)
"""
AFTER = """\
import os
from unittest import mock

import pytest

from app import OPTIONS, start


@pytest.fixture
def restore_options():
    with mock.patch.dict(OPTIONS):
        yield


@pytest.mark.usefixtures('restore_options')
def test_it():
    assert start('café', os)
"""
LEAK = Leak(
    "", "app.OPTIONS['a']", ABSENT, "1", Harm.HIGH, "app.OPTIONS", store=Store.ITEM, module="app"
)
FORMS = {
    "plain": str.encode,
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "double quotes": lambda text: text.replace("'", '"').encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    "docstring": lambda text: f'"""Tests."""\n\n{text}'.encode(),
}


def applied(folder, file, data, leak=LEAK):
    (folder / "app.py").touch()
    (folder / file).write_bytes(data)
    sources = Sources(folder.resolve(), ())
    patch = fixtures.restoring(
        sources, [f"{file}::test_it"], fixtures.Reach.MARKED, undoing([leak])
    )
    subprocess.run(["git", "apply"], input=patch.diff(), cwd=folder, check=True)
    return (folder / file).read_bytes()


@pytest.mark.parametrize("form", FORMS)
def test_a_file_keeps_its_form(tmp_path, form):
    assert applied(tmp_path, "test_é a.py", FORMS[form](BEFORE)) == FORMS[form](AFTER)


def test_a_byte_order_mark_stays_first(tmp_path):
    patched = applied(tmp_path, "test_a.py", "def test_it():\n    pass\n".encode("utf-8-sig"))
    assert patched.startswith("from unittest import mock\n".encode("utf-8-sig"))


@pytest.mark.parametrize("file", ["app.py", "../test_outside.py", "test_link.py", "tests/data.txt"])
def test_only_the_projects_own_tests_are_edited(tmp_path, file):
    (tmp_path / "app.py").touch()
    (tmp_path / "test_link.py").symlink_to("app.py")
    with pytest.raises(Unpatchable):
        Sources(tmp_path.resolve(), ())[file]


@pytest.mark.parametrize(
    "store, name",
    [
        (Store.FILE, "test.sqlite3"),
        (Store.SERVER, "postgresql table public.orders"),
        (Store.CHROMA, "chromadb.PersistentClient('data').get_collection('notes')"),
    ],
)
def test_no_patch_deletes_from_a_lasting_store(store, name):
    with pytest.raises(Unpatchable):
        undoing([Leak("", name, ABSENT, "table a 1 row", Harm.MEDIUM, "", store=store)])


@pytest.mark.parametrize(
    "frames, module",
    [(["test_a.py:1"], "multiprocessing"), (["app.py:3", "plugin.py:1", "test_a.py:2"], "plugin")],
)
def test_a_brittle_test_imports_what_its_setter_imports(tmp_path, frames, module):
    (tmp_path / "test_a.py").write_text("import multiprocessing\nfrom plugin import name\n")
    (tmp_path / "test_b.py").write_text("import os\n")
    state = State("state", ABSENT, "1", written_at=tuple(frames))
    finding = victim(culprit="test_a.py", affected=("test_b.py::test_it",), state=(state,))
    patch = supplying.by_import(Sources(tmp_path.resolve(), ()), finding)
    assert f"+import {module}  # noqa: F401\n".encode() in patch.diff()
