"""The ways in which applications write down where their data is."""

from __future__ import annotations

import re

_SQLITE_URL = r"sqlite[\w+]*://(?:/|$)"


def is_server(text: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]+://", text)) and not text.startswith(("sqlite", "file:"))


def file_of(text: str) -> str | None:
    """The path in a name, a `file:` URI or an `sqlite:///` URL. None for a database in memory."""
    if text.startswith("sqlite") and (url := re.match(_SQLITE_URL, text)):
        text = text[url.end() :]
        if not text.startswith("file:"):
            text = text.partition("?")[0]
    elif text == "sqlite://:memory:":  # As dj-database-url has it.
        return None
    if text.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        uri = urlsplit(text)
        text = "" if {"mode=memory", "vfs=memdb"} & {*uri.query.split("&")} else unquote(uri.path)
    return None if text in ("", ":memory:") else text
