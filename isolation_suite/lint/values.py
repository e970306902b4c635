"""What the lint can know of an expression without running it. `None` stands for anything else."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from pathlib import Path

Dotted = tuple[str, ...]

ANY_KEY = "*"
FIXTURE = "<fixture>"


@dataclass(frozen=True, slots=True)
class Ref:
    """Something imported or built in, by its full name. Keys count as attributes."""

    name: Dotted


@dataclass(frozen=True, slots=True)
class Text:
    """A string or a path."""

    value: str


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number, a boolean or bytes."""

    value: object


@dataclass(frozen=True, slots=True)
class Items:
    values: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Copy:
    """A copy of part of a configuration, or something taken from that copy."""

    of: Dotted
    edited: bool = False
    whole: bool = True


@dataclass(eq=False, slots=True)
class Object:
    """A class, an instance or a dict."""

    members: dict[str, Value] = field(default_factory=dict)
    bases: tuple[Object, ...] = ()
    arguments: tuple[Value, ...] = ()
    is_dict: bool = False
    is_immutable: bool = False

    def everything(self) -> dict[str, Value]:
        inherited = {k: v for base in reversed(self.bases) for k, v in base.everything().items()}
        return inherited | self.members

    def get(self, name: str) -> Value:
        if name in self.members:
            return self.members[name]
        return next((found for base in self.bases if (found := base.get(name))), None)


@dataclass(eq=False, slots=True)
class Module:
    file: Path
    name: Dotted
    is_test_source: bool
    names: dict[str, Value] = field(default_factory=dict)
    definitions: dict[str, Value] = field(default_factory=dict)
    """What each declared configuration was assigned. In `names` it is a `Ref` to itself."""
    stars: list[Dotted] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    used_fixtures: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Cover:
    """What makes a statement safe where it stands."""

    named: frozenset[Dotted] = frozenset()
    moved: bool = False
    """Relative paths no longer start at the project."""
    fake_disk: bool = False

    def __or__(self, other: Cover) -> Cover:
        return Cover(
            self.named | other.named, self.moved or other.moved, self.fake_disk or other.fake_disk
        )


@dataclass(eq=False, slots=True)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    module: Module
    outer: tuple[dict[str, Value], ...]
    owner: Object | None
    fixture: str | None = None
    autouse: bool = False
    is_property: bool = False
    used_fixtures: tuple[str, ...] = ()
    decorated: Cover = field(default_factory=Cover)
    traced: bool = False
    result: Value = None
    gives: Cover = field(default_factory=Cover)
    """What holds for its caller, or for a test that uses it as a fixture."""
    callers: list[tuple[Function | None, Cover]] = field(default_factory=list)


Value = Ref | Text | Scalar | Items | Copy | Object | Function | None


def key_of(value: Value) -> str:
    return str(value.value) if isinstance(value, Text | Scalar) else ANY_KEY


def is_under(name: Dotted, above: Dotted) -> bool:
    return name[: len(above)] == above
