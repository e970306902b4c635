"""These fail when a release of CPython moves what the watch reads."""

import sys

import pytest

from isolation_suite.probe.state import memory

with_versions = pytest.mark.skipif(sys.version_info >= (3, 14), reason="dictionaries have none")


@with_versions
def test_version_moves_with_every_change_and_only_then():
    table = {"a": 1}
    view = memory.version(table)
    seen = [view.tobytes()]
    assert table["a"] == 1 and view.tobytes() == seen[0]
    for change in (
        lambda: table.update(a=2),
        lambda: table.update(b=1),
        table.popitem,
        table.clear,
    ):
        change()
        seen.append(view.tobytes())
    assert len(set(seen)) == 5


@with_versions
def test_version_of_an_instance_moves_under_specialised_code():
    class Thing:
        pass

    thing = Thing()
    view = memory.version(vars(thing))
    seen = set()
    for number in range(200):
        thing.value = number
        seen.add(view.tobytes())
    assert (len(seen) == 200) is memory.INSTANCES_HAVE_VERSIONS


def test_referents_are_addresses():
    item = object()
    assert memory.referents([[item]]) == id(item).to_bytes(memory.WORD, sys.byteorder)


def test_function_fields_cover_defaults_and_attributes():
    def function(limit=1):
        return limit

    view = memory.function_fields(function)
    first = view.tobytes()
    assert memory.function_attributes(function) == {} and view.tobytes() == first
    function.__defaults__ = (2,)
    second = view.tobytes()
    function.tag = 1
    assert len({first, second, view.tobytes()}) == 3
    assert memory.function_attributes(function) == {"tag": 1}
