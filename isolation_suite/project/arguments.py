"""Reads the `@file` arguments that pytest takes since 8.2."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from isolation_suite.errors import UsageError


def expanded(args: Sequence[str], folder: Path) -> tuple[str, ...]:
    """As pytest run in `folder` reads them: a line is one argument, and may name another file."""
    return tuple(_expand(args, folder, ()))


def _expand(args: Sequence[str], folder: Path, reading: tuple[str, ...]) -> Iterator[str]:
    for argument in args:
        if not argument.startswith("@"):
            yield argument
            continue
        path = folder / argument[1:]
        if (real := os.path.realpath(path)) in reading:
            raise UsageError(
                f"the argument file {path} includes itself. Remove {argument} from {reading[-1]}."
            )
        yield from _expand(_lines(path), folder, (*reading, real))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise UsageError(
            f"cannot read the argument file {path}: {error.strerror}. After @, give the path of "
            "a file of pytest arguments, relative to the project."
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"the argument file {path} is not UTF-8 text. Save it as UTF-8.") from None
