"""Edits `isolation-accepted.toml`, keeping what people wrote in it.

Each entry is handled as its own piece of text, with the comments right above it. A TOML document
model would attach those comments to the entry before, and lose them when that one is dropped.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import takewhile
from pathlib import Path

import tomlkit
from tomlkit.items import String, StringType, Trivia

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Finding, Report
from isolation_suite.report.accepted import (
    ACCEPTED_NAME,
    FORMAT,
    TO_TOML,
    Accepted,
    is_accepted,
    parse,
    usual_shape,
)
from isolation_suite.report.files import read_text, write_text
from isolation_suite.report.signature import Signature

_PREAMBLE = f"""\
# Findings that do not fail `isolation-suite fuzz`. A new culprit or victim still does.
# Update this file with `isolation-suite accept`, which keeps your comments.
format = "{FORMAT.name}"
version = {FORMAT.version}
"""
_ENTRY_START = re.compile(r"^(?:[ \t]*#.*\n)*[ \t]*\[\[[ \t]*finding[ \t]*\]\]", re.MULTILINE)


@dataclass(frozen=True)
class Edits:
    path: Path
    recorded: tuple[Finding, ...]
    dropped: tuple[Accepted, ...]
    gone: tuple[Accepted, ...]
    """Kept, since only a person can tell a renamed test from a deleted one."""
    total: int


@dataclass(frozen=True)
class _Piece:
    entry: Accepted
    text: str


def accept(report: Report, chosen: Sequence[Finding], project_folder: Path) -> Edits:
    """Record the chosen findings, and drop the entries that the report says are fixed."""
    path = project_folder / ACCEPTED_NAME
    original = read_text(path) if path.exists() else _PREAMBLE
    preamble, pieces = _split(original, path)
    dropped = [piece.entry for piece in pieces if _is_fixed(piece.entry, report)]
    preamble += "".join(_loose_comments(p.text) for p in pieces if p.entry in dropped)
    pieces = [piece for piece in pieces if piece.entry not in dropped]
    known = [piece.entry for piece in pieces]
    recorded = [finding for finding in chosen if not is_accepted(finding, known)]
    for finding in recorded:
        index = next((i for i, p in enumerate(pieces) if _is_entry_of(p.entry, finding)), None)
        text = _new_text(finding) if index is None else _grown_text(pieces.pop(index), finding)
        pieces.append(_Piece(parse(_PREAMBLE + text, path)[0], text))
    if recorded or dropped:
        pieces.sort(key=lambda piece: (piece.entry.culprits, piece.entry.kind, piece.entry.id))
        texts = (preamble, *(piece.text for piece in pieces))
        text = "\n\n".join(text.strip("\n") for text in texts) + "\n"
        if parse(text, path) != tuple(piece.entry for piece in pieces):
            raise _unusual_layout(path)
        write_text(path, text)
    gone_ids = {aside.name for aside in report.gone}
    gone = tuple(piece.entry for piece in pieces if piece.entry.id in gone_ids)
    return Edits(path, tuple(recorded), tuple(dropped), gone, len(pieces))


def _split(text: str, path: Path) -> tuple[str, list[_Piece]]:
    entries = parse(text, path)
    starts = [match.start() for match in _ENTRY_START.finditer(text)]
    if len(starts) != len(entries):
        raise _unusual_layout(path)
    preamble, *texts = (text[a:b] for a, b in zip([0, *starts], [*starts, None], strict=True))
    return preamble, list(map(_Piece, entries, texts))


def _loose_comments(text: str) -> str:
    """The comments that a blank line sets apart from the entry above, and so are not about it."""
    paragraphs = re.split(r"\n\s*\n", text.strip())
    loose = takewhile(lambda p: not re.search(r"^\s*[^#\s]", p, re.MULTILINE), reversed(paragraphs))
    return "".join(f"{paragraph}\n\n" for paragraph in reversed(list(loose)))


def _unusual_layout(path: Path) -> UsageError:
    return UsageError(
        f"cannot edit {path} safely, so it was left as it is. Start each entry with a "
        "[[finding]] line of its own."
    )


def _is_fixed(entry: Accepted, report: Report) -> bool:
    return any(aside.name == entry.id for aside in report.fixed) and not any(
        is_accepted(finding, [entry]) for finding in report.findings
    )


def _is_entry_of(entry: Accepted, finding: Finding) -> bool:
    return (entry.id, entry.kind, entry.culprits) == (finding.id, finding.kind, finding.culprits)


def _new_text(finding: Finding) -> str:
    signature = Signature.of(finding)
    usual = usual_shape(signature.kind, signature.culprits, signature.affected)
    lines = ["[[finding]]", f"id = {_toml(finding.id)}", f"kind = {_toml(finding.kind)}"]
    lines.append(_array("culprits", signature.culprits))
    for key, names in (("also_leaking", signature.also_leaking), ("state", signature.state)):
        if names:
            lines.append(_array(key, sorted(names)))
    if finding.shape != usual:
        lines.append(f"shape = {_toml(finding.shape)}")
    # A required key comes last, so that an entry cut short is noticed.
    lines.append(_array("affected", [*signature.affected[:1], *sorted(signature.affected[1:])]))
    return "\n".join(lines) + "\n"


def _grown_text(piece: _Piece, finding: Finding) -> str:
    document = tomlkit.parse(piece.text)
    table = document["finding"][0]
    signature = Signature.of(finding)
    for key in ("affected", "also_leaking", "state"):
        if new := sorted(set(getattr(signature, key)) - set(getattr(piece.entry, key))):
            array = table.setdefault(key, tomlkit.array())
            array.extend(String(StringType.SLB, n, _toml(n)[1:-1], Trivia()) for n in new)
            if "\n" not in array.as_string():
                array.multiline(len(array) > 1)
    return tomlkit.dumps(document)


def _array(key: str, names: Sequence[str]) -> str:
    if len(names) < 2:
        return f"{key} = {_toml(tuple(names))}"
    return f"{key} = [\n" + "".join(f"    {_toml(name)},\n" for name in names) + "]"


def _toml(value: object) -> str:
    """An inline value without its default fields, and with nothing that a reviewer cannot see."""
    if isinstance(value, str):
        return '"' + "".join(map(_escaped, value.translate(TO_TOML))) + '"'
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if is_dataclass(value):
        items = ((field, getattr(value, field.name)) for field in fields(value))
        pairs = (f"{field.name} = {_toml(item)}" for field, item in items if item != field.default)
        return f"{{ {', '.join(pairs)} }}"
    return str(value)


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
