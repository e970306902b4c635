"""Reads `isolation-accepted.toml`: the findings that a project has chosen to live with."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from isolation_suite.errors import UsageError
from isolation_suite.model.finding import Finding
from isolation_suite.model.kind import Kind
from isolation_suite.model.shape import RunShape
from isolation_suite.report.describe import check_kinds
from isolation_suite.report.files import Format, read_text
from isolation_suite.report.signature import Signature

ACCEPTED_NAME = "isolation-accepted.toml"
FORMAT = Format("isolation-suite accepted", version=1)

# A file name that is not UTF-8 puts lone surrogates in an id. TOML cannot hold those, so
# private-use characters stand in for them.
TO_TOML = {code: code + 0x100000 for code in range(0xD800, 0xE000)}
_FROM_TOML = {stand_in: code for code, stand_in in TO_TOML.items()}


@dataclass(frozen=True, kw_only=True)
class Accepted(Signature):
    id: str
    shape: RunShape
    """The run that showed it, to try again."""


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    kind: str
    culprits: tuple[str, ...]
    affected: tuple[str, ...]
    also_leaking: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    shape: RunShape | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    version: int
    finding: tuple[_Entry, ...] = ()


def read_accepted(project_folder: Path | str) -> tuple[Accepted, ...]:
    path = Path(project_folder, ACCEPTED_NAME)
    return parse(read_text(path), path) if path.exists() else ()


def is_accepted(finding: Finding, accepted: Iterable[Accepted]) -> bool:
    return Signature.of(finding).is_covered_by(accepted)


def usual_shape(kind: str, culprits: tuple[str, ...], affected: tuple[str, ...]) -> RunShape:
    """The run shape of an entry that gives none."""
    victim = RunShape.of(*affected[:1])
    if kind == Kind.BRITTLE:
        return victim
    if kind == Kind.SECOND_RUN:
        return RunShape(victim.paths, victim.order, before=(RunShape.of(*culprits),))
    return RunShape.of(*culprits, *affected[:1])


def parse(text: str, path: Path) -> tuple[Accepted, ...]:
    try:
        document = FORMAT.check(tomllib.loads(text), path)
        entries = msgspec.convert(_with_surrogates(document), _File).finding
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{path} is truncated or mistyped: {error}. It was left as it is: correct it there."
        ) from None
    check_kinds((entry.kind for entry in entries), path)
    return tuple(_accepted(entry, path) for entry in entries)


def _accepted(entry: _Entry, path: Path) -> Accepted:
    if not entry.affected and entry.kind in (Kind.VICTIM, Kind.BRITTLE, Kind.SECOND_RUN):
        raise UsageError(
            f"{path}: finding {entry.id!r} has nothing in `affected`. Name a test there, "
            "or delete the entry."
        )
    entry.shape = entry.shape or usual_shape(entry.kind, entry.culprits, entry.affected)
    return Accepted(**msgspec.structs.asdict(entry))


def _with_surrogates(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_surrogates, value))
    return value.translate(_FROM_TOML) if isinstance(value, str) else value
