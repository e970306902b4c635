"""A test directory that pytest prepends to `sys.path` can hide a module from other tests."""

import pytest
from projects import Project

FILES = {
    "pricing.py": "VERSION = 2\n",
    "tests/test_pricing.py": "import pricing\ndef test_version(): assert pricing.VERSION == 2\n",
    "tools/pricing.py": "VERSION = 1\n",
    "tools/test_columns.py": "def test_nothing(): pass\n",
}


@pytest.mark.parametrize("conftest", [{}, {"tools/conftest.py": ""}], ids=["file", "conftest"])
def test_a_shadowed_module_is_found_without_the_state_machine(tmp_path, conftest):
    finding = Project(tmp_path, FILES | conftest).fuzz().only("collection")
    assert finding["culprits"] == ["tools/test_columns.py"]
    assert finding["affected"] == ["tests/test_pricing.py::test_version"]
    assert "shadows the module pricing" in finding["state"][0]["after"]
