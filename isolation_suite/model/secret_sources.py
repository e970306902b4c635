"""Reads the values that are secret by origin: the environment, and untracked `.env` files.

The driver decides which variables and files count. The probe is told only their names, and reads
the values itself, so that no secret is written to a scratch file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?(?P<name>[\w.-]++)[ \t]*+[=:][ \t]*+
    (?:'(?P<single>(?:[^'\\]|\\.)*+)'|"(?P<double>(?:[^"\\]|\\.)*+)"|(?P<bare>[^\n]*+))""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_NUMBER_OR_BOOLEAN = re.compile(r"(?i)[-+]?\d*(?:\.\d+){0,3}|true|false|yes|no|on|off|none|null")
_URL = re.compile(r"[\w+.-]+://(?:(?P<user_info>.*)@)?[^/?]*(?P<rest>.*)")
_SHORTEST_SECRET, _SHORTEST_COMPONENT = 4, 12


@dataclass(frozen=True)
class SecretSources:
    project: str = ""
    variables: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    literals: frozenset[str] = frozenset()
    """The values that tracked source spells out, which are therefore no secrets."""

    def read_values(self) -> set[str]:
        """Return each value and each of its components, less paths, numbers and booleans."""
        values = [os.environ.get(name, "") for name in self.variables]
        for file in self.files:
            with suppress(OSError):
                values += parse_dotenv(Path(file).read_text("utf-8-sig", errors="replace"))
        secrets: set[str] = set()
        for value in values:
            if not self._is_public(value):
                candidates = (value, *_split_components(value))
                secrets.update(each for each in candidates if not self._is_public(each))
        return secrets

    def _is_public(self, value: str) -> bool:
        if len(value) < _SHORTEST_SECRET or value in self.literals:
            return True
        if _NUMBER_OR_BOOLEAN.fullmatch(value):
            return True
        if sqlite_url := re.fullmatch(r"(?:sqlite[\w+]*|file):///?([^?@]*)", value):
            return bool(sqlite_url[1])
        return all(self._is_path(part) for part in value.split(os.pathsep) if part)

    def _is_path(self, text: str) -> bool:
        """A key in Base64 may contain or begin with a slash, so the first directory must exist."""
        if text.startswith(("~/", "./", "../")):
            return True
        first_name = text.removeprefix("/").partition("/")[0]
        return os.path.exists(os.path.join("/" if text[0] == "/" else self.project, first_name))


NO_SECRET_SOURCES = SecretSources()


def parse_dotenv(text: str) -> Iterator[str]:
    """Yield each value, both as written and as a loader would interpret it."""
    for assignment in _ASSIGNMENT.finditer(text):
        if assignment["bare"] is not None:
            yield assignment["bare"].strip()
            yield _COMMENT.sub("", assignment["bare"]).strip()
        else:
            quoted = assignment["single"] or assignment["double"] or ""
            yield quoted
            yield re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], quoted)


def is_url(value: str) -> bool:
    return bool(_URL.fullmatch(value))


def _split_components(value: str) -> Iterator[str]:
    """Yield the parts that an application may hold separately, such as the password of a URL."""
    for word in value.split():
        if url := _URL.fullmatch(word):
            password = (url["user_info"] or "").split(":", 1)[-1]
            yield from (password, unquote(password))
            parts = re.split(r"[/?&=#]", url["rest"])
        else:
            parts = [word]
        yield from (part for part in parts if len(part) >= _SHORTEST_COMPONENT)
