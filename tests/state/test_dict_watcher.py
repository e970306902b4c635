"""These fail when a release of CPython stops reporting a way to write a dictionary."""

import collections
import subprocess
import sys
import types

import pytest

from isolation_suite.probe.state.dict_watcher import get_dict_watcher

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="version counters are used")


def count_reported_writes(mapping, write, repeats=200):
    """Many repeats, since the interpreter specializes code that runs often."""
    watcher, reports = get_dict_watcher(), []

    def record_report():
        reports.append(1)

    watcher.subscribe(mapping, record_report)
    try:
        for number in range(repeats):
            write(number)
            watcher.notify_subscribers()
    finally:
        watcher.unsubscribe(mapping, record_report)
    return len(reports)


@pytest.mark.parametrize("mapping_type", [dict, collections.OrderedDict, collections.Counter])
@pytest.mark.parametrize(
    "statement",
    [
        "m['a'] = 2",
        "m['b'] = 1",
        "del m['a']",
        "m.pop('a')",
        "m.popitem()",
        "m.clear()",
        "m |= {'b': 2}",
    ],
)
def test_each_write_to_a_dictionary_is_reported(mapping_type, statement):
    mapping = mapping_type(a=1)
    assert count_reported_writes(mapping, lambda _: exec(statement, {"m": mapping}), 1) == 1


def test_a_read_is_not_reported():
    mapping = {"a": 1}
    assert count_reported_writes(mapping, lambda _: (mapping["a"], mapping.copy())) == 0


def test_attributes_and_globals_are_reported_under_specialized_code():
    class Settings:
        def __init__(self):
            self.value = None

    def assign(target, number):
        target.value = number

    for number in range(200):
        assign(Settings(), number)
    settings, module = Settings(), types.ModuleType("module")
    exec("def assign(number):\n    global value\n    value = number", vars(module))
    assert count_reported_writes(vars(settings), lambda number: assign(settings, number)) == 200
    assert count_reported_writes(vars(module), module.assign) == 200


def test_a_failed_import_keeps_its_error_and_the_interpreter_exits_cleanly(tmp_path):
    """The import machinery writes `sys.modules` while it handles the error."""
    (tmp_path / "broken.py").write_text("raise KeyError('expected')")
    code = """if True:
        import sys
        from isolation_suite.probe.state.dict_watcher import get_dict_watcher
        for mapping in (sys.modules, vars(sys), globals()):
            get_dict_watcher().subscribe(mapping, int)
        try:
            import broken
        except KeyError as error:
            print(error)
        get_dict_watcher().notify_subscribers()
    """
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "'expected'\n", "")
