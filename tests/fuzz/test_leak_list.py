"""The list of leaks with no victim has one entry for each thing that a maintainer would fix."""

from projects import Project


def test_correct_patches_and_library_bookkeeping_are_left_out(tmp_path):
    source = """
        import os
        from unittest import mock
        import psycopg
        from psycopg.adapt import AdaptersMap
        import app

        @mock.patch.dict(os.environ, {"APP_MODE": "debug"})
        def test_patches_correctly(): assert os.environ["APP_MODE"] == "debug"

        def test_copies_adapters(): AdaptersMap(psycopg.adapters)
        def test_registers_one(): app.registry["one"] = 1
        def test_registers_two(): app.registry["two"] = 2
        def test_replaces_a_default(): app.registry["default"] = 3
        def test_patches_a_library(): psycopg.connect = lambda: None
    """
    ran = Project(tmp_path, {"app.py": "registry = {'default': 0}\n", "test_a.py": source}).fuzz()
    assert {leak["name"] for leak in ran.report["leaks"]} == {
        "app.registry['one']",
        "app.registry['default']",
        "psycopg.connect",
    }


def test_a_protocols_constructor_is_no_leak_and_generated_names_get_one_entry(tmp_path):
    source = """
        import sys, types, typing, uuid
        import pytest

        class Store(typing.Protocol): pass
        class MemoryStore(Store): pass

        def test_instantiates(): MemoryStore()

        @pytest.mark.parametrize("n", range(3))
        def test_adds_module(n):
            sys.modules[f"templates_{uuid.uuid4().hex}"] = types.ModuleType("templates")
    """
    ran = Project(tmp_path, {"test_a.py": source}).fuzz("--rounds", 0)
    assert [leak["owner"] for leak in ran.report["leaks"]] == ["test_a.py::test_adds_module[0]"]
