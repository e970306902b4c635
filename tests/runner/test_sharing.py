"""Which runs may be forked from one process."""

import pytest

from isolation_suite.runner.preload import shared_imports
from isolation_suite.runner.startup import startup_key


@pytest.mark.parametrize(
    "source, shared",
    [
        ('"""Doc."""\nimport os, pytest\nimport app\ndef test_a(): pass\n', ("app",)),
        ("import numpy as np\nfrom app.models import User\nimport other\n", ("numpy", "app")),
        ("import os\nos.environ['MODE'] = 'test'\nimport app\n", ()),
        ("from . import helper\nimport app\n", ()),
        ("import test_0\nimport app\n", ()),
        ("import app\n(unclosed", ()),
    ],
)
def test_only_what_a_file_would_import_first_is_shared(tmp_path, source, shared):
    files = [f"test_{n}.py" for n in range(3)]
    for file in files:
        (tmp_path / file).write_text(source)
    assert shared_imports(tmp_path, files) == dict.fromkeys([*files, "."], shared)


def test_selections_start_alike_unless_a_conftest_or_configuration_differs(tmp_path):
    for name in ("a/test_1.py", "a/test_2.py", "b/test_1.py", "c/conftest.py", "d/pytest.ini"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    keys = [startup_key(tmp_path, [path]) for path in ("a/test_1.py", "a", "b", "c", "d")]
    assert [keys.index(key) for key in keys] == [0, 0, 0, 3, 4]
