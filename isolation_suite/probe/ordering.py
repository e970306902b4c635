"""Imposes an order on the collected tests, within the order that the project declares."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from isolation_suite.model.events import Item
from isolation_suite.probe.fixtures import list_shared_parameters, session_fixtures
from isolation_suite.probe.names import Names

_SORTING_PLUGINS = ("pytest_order", "pytest_ordering", "pytest_django")
_ORDER_MARKS = ("order", "run", "dependency")


def impose(session: pytest.Session, items: Sequence[pytest.Item]) -> None:
    """The plugins that sort tests have the last word, as they would in plain pytest."""
    session.items[:] = _sort_by_plugins(session, items)


def describe_items(session: pytest.Session, names: Names) -> list[Item]:
    """A tier ends wherever the plugins keep all earlier tests ahead of all later ones."""
    reversed_order = _sort_by_plugins(session, session.items[::-1])
    reversed_indexes = {item: index for index, item in enumerate(reversed_order)}
    described = []
    tier = last_index = 0
    for index, item in enumerate(session.items):
        described.append(_describe_item(item, names, tier))
        last_index = max(last_index, reversed_indexes.get(item, len(session.items)))
        if last_index == index:
            tier += 1
    return described


def _sort_by_plugins(session: pytest.Session, items: Sequence[pytest.Item]) -> list[pytest.Item]:
    ordered = list(items)
    values = {"session": session, "config": session.config, "items": ordered}
    for hook in reversed(session.config.hook.pytest_collection_modifyitems.get_hookimpls()):
        if hook.function.__module__.partition(".")[0] in _SORTING_PLUGINS:
            steps = hook.function(*(values[name] for name in hook.argnames))
            if hook.wrapper or hook.hookwrapper:
                list(steps)  # type: ignore[call-overload]
    return ordered


def _describe_item(item: pytest.Item, names: Names, tier: int) -> Item:
    marks = list(item.iter_markers())
    groups = [
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
        for mark in marks
        if mark.name == "xdist_group"
    ]
    code = getattr(getattr(item, "function", None), "__code__", None)
    return Item(
        test=names(item),
        line=code.co_firstlineno if code and code.co_filename == str(item.path) else None,
        group="_".join(sorted(set(groups))) or None,
        declares_order=any(mark.name in _ORDER_MARKS for mark in marks),
        session_fixtures=session_fixtures(item),
        is_function=isinstance(item, pytest.Function),
        tier=tier,
        shared_parameters=list_shared_parameters(item),
    )
