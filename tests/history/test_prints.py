import pytest

from isolation_suite.project.prints import prints_of

SOURCE = '''\
LIMIT = 3
TEXT = """
# a heading
"""


def plain(a=1):
    return a


@decorated
def marked():
    return 2


class Shop:
    rate = 1

    def price(self):
        return 3
'''


@pytest.mark.parametrize(
    ("old", "new", "reframed", "functions"),
    [
        ("LIMIT = 3", "# why\n\nLIMIT = 3", False, set()),
        ("\n", "\r\n", False, set()),
        ("return a", "return -a", False, {"plain"}),
        ("a=1", "a=2", True, {"plain"}),
        ("return 2", "return 4", False, {"marked"}),
        ("return 3", "return 4", False, {"Shop.price"}),
        ("class Shop", "def added(): pass\nclass Shop", True, {"added"}),
        ("LIMIT = 3", "LIMIT = 4", True, set()),
        ("# a heading", "# another", True, set()),
        ("@decorated", "@other", True, set()),
        ("rate = 1", "rate = 2", True, set()),
        ("class Shop", "def pytest_configure(): pass\nclass Shop", True, set()),
        ("LIMIT = 3", "LIMIT = (", True, {"plain", "marked", "Shop.price"}),
    ],
)
def test_an_edit_changes_the_checksum_of_just_its_part(tmp_path, old, new, reframed, functions):
    path = tmp_path / "app.py"
    path.write_text(SOURCE)
    (before,) = prints_of([str(path)], {}).values()
    path.write_bytes(SOURCE.replace(old, new).encode())
    (after,) = prints_of([str(path)], {str(path): before}).values()
    edited = {name for name, _ in before.functions.items() ^ after.functions.items()}
    assert (before.frame != after.frame, edited) == (reframed, functions)
