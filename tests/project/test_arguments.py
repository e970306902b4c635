import argparse

import pytest

from isolation_suite.errors import UsageError
from isolation_suite.project.arguments import expanded


def test_files_are_read_as_argparse_reads_them_for_pytest(tmp_path, monkeypatch):
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/args.txt").write_bytes(b"my tests\r\n@more.txt\n\n't.py::a[x y]'\n@more.txt")
    (tmp_path / "more.txt").write_text("# no comment\n")
    args = ["first", "@ci/args.txt", "a@b"]
    ours = expanded(args, tmp_path)
    monkeypatch.chdir(tmp_path)
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
    parser.add_argument("words", nargs="*")
    assert list(ours) == parser.parse_args(args).words
    assert ours[:3] == ("first", "my tests", "# no comment")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"@missing.txt", r"cannot read the argument file .*missing\.txt: No such file.*relative"),
        (b"@", "cannot read the argument file .*directory"),
        (b"-x\n@./args.txt", r"includes itself\. Remove @\./args\.txt from .*args\.txt"),
        (b"@back.txt", r"includes itself\. Remove @args\.txt from .*back\.txt"),
        ("-x".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_gives_the_cause_and_the_remedy(tmp_path, data, message):
    (tmp_path / "args.txt").write_bytes(data)
    (tmp_path / "back.txt").write_text("@args.txt")
    with pytest.raises(UsageError, match=message):
        expanded(["@args.txt"], tmp_path)
