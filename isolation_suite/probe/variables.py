"""Journals the environment variables that the project reads. Loaded with `-p`.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import Any

from isolation_suite.model.events import VariableRead
from isolation_suite.probe.journal import Journal

_ENVIRON = type(os.environ)
_READ_FOR_THEIR_CALLER = ("os", "collections", "decouple", "environ", "environs", "starlette")
_PROJECT = os.getcwd() + os.sep
_JOURNAL = Journal("variables")


def pytest_addoption() -> None:
    original = _ENVIRON.__getitem__

    def read(environ: Any, name: Any) -> Any:
        frame: FrameType | None = sys._getframe(1)
        default = None
        while frame and _reads_for_its_caller(frame):
            default = frame.f_locals.get("default", default)
            frame = frame.f_back
        if frame and _is_the_projects(frame.f_code.co_filename) and isinstance(name, str):
            _journal(name, _text(default))
        return original(environ, name)

    _ENVIRON.__getitem__ = read  # type: ignore[method-assign]


def pytest_sessionfinish() -> None:
    """pydantic-settings copies the whole environment, so only its models tell the names."""
    library = sys.modules.get("pydantic_settings")
    models = [library.BaseSettings] if library else []
    for model in models:
        models += model.__subclasses__()
        config = model.model_config
        if _is_the_projects(getattr(sys.modules.get(model.__module__), "__file__", None) or ""):
            for name, default in _fields(
                model, config["env_prefix"], config["env_nested_delimiter"]
            ):
                _journal(name if config["case_sensitive"] else name.upper(), _text(default))


def _fields(
    model: Any, prefix: str, delimiter: str | None, outer: tuple[Any, ...] = ()
) -> Iterator[tuple[str, object]]:
    for name, field in model.model_fields.items():
        if isinstance(alias := field.validation_alias, str):
            variable = prefix + alias if outer else alias
        else:
            variable = prefix + name
        yield variable, field.default
        if delimiter and hasattr(inner := field.annotation, "model_fields") and inner not in outer:
            yield from _fields(inner, variable + delimiter, delimiter, (*outer, model))


def _reads_for_its_caller(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _READ_FOR_THEIR_CALLER


def _is_the_projects(file: str) -> bool:
    return file.startswith(_PROJECT) and "site-packages" not in file


def _text(default: object) -> str:
    return str(default) if isinstance(default, str | os.PathLike) or type(default) is int else ""


@cache
def _journal(name: str, default: str) -> None:
    _JOURNAL.write(VariableRead(name, default))
