"""Builds HTML in which everything is text unless it is marked otherwise."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from isolation_suite.report.text import Code, Line, inert


class Markup(str):
    """HTML that is already safe."""


def tag(name: str, /, *children: str | None, **attributes: str | None) -> Markup:
    """`class_` and `data_kind` become `class` and `data-kind`. None is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(inert(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name == "input" else f"</{name}>"
    return Markup(f"<{name}{pairs}>{_joined(children)}{closing}")


def line(parts: Line) -> Markup:
    return _joined(tag("code", part) if isinstance(part, Code) else part for part in parts)


def bullets(lines: Iterable[Line]) -> Markup:
    return tag("ul", *(tag("li", line(parts)) for parts in lines))


def _joined(children: Iterable[str | None]) -> Markup:
    return Markup(
        "".join(c if isinstance(c, Markup) else escape(inert(c)) for c in children if c is not None)
    )
