"""Finds the project's modules and follows names through them. Nothing is imported."""

from __future__ import annotations

import ast
import os
import tomllib
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from isolation_suite.lint.events import Events
from isolation_suite.lint.values import (
    FIXTURE,
    Dotted,
    Function,
    Module,
    Object,
    Ref,
    Value,
    is_under,
)
from isolation_suite.model.files import has_test_name
from isolation_suite.plugin import disk
from isolation_suite.plugin.settings import Settings

UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError)


def dotted(spec: str) -> Dotted:
    return tuple(filter(None, spec.replace(":", ".").split(".")))


def is_test_source(file: Path, root: Path) -> bool:
    path = file.relative_to(root) if file.is_relative_to(root) else Path(file.name)
    return has_test_name(path.as_posix())


class Project:
    def __init__(
        self, settings: Settings, trace: Callable[[Project, Module, ast.Module], None]
    ) -> None:
        self.settings = settings
        self.events = Events()
        self.errors: dict[Path, Exception] = {}
        self.bound_variables = {path.variable for path in settings.paths}
        self.bound_leaves = {dotted(path.resolved) for path in settings.paths if path.resolved}
        self.configs = declared_configs(settings)
        self._trace = trace
        self._real = cache(disk.real)
        self._folders = [*_python_path(settings.root), settings.root, settings.root / "src"]
        self._modules: dict[Path, Module] = {}
        self._imported: dict[Dotted, Module | None] = {}
        self._fixtures: dict[object, dict[str, Function]] = {}
        self._second_names: dict[Dotted, Dotted] = {}
        for config in self.configs:
            self._note_reexports(config)

    def load(self, file: Path) -> Module:
        if file not in self._modules:
            top = next(p for p in file.parents if not (p / "__init__.py").exists() or not p.name)
            if top not in self._folders:
                self._folders.append(top)
                self._imported = {name: m for name, m in self._imported.items() if m}
            self._read(file, file.relative_to(top).with_suffix("").parts)
        return self._modules[file]

    def _read(self, file: Path, name: Dotted) -> Module:
        name = name[:-1] if name[-1] == "__init__" else name
        module = self._modules[file] = Module(file, name, is_test_source(file, self.settings.root))
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(file.read_bytes())
            self._trace(self, module, tree)
        except UNREADABLE as error:
            self.errors[file] = error
        return module

    def module(self, name: Dotted) -> Module | None:
        if name not in self._imported:
            found = None
            if all(map(str.isidentifier, name)):
                stems = [os.path.join(folder, *name) for folder in self._folders]
                files = (stem + end for stem in stems for end in (os.sep + "__init__.py", ".py"))
                if file := next(map(Path, filter(os.path.isfile, files)), None):
                    found = self._modules.get(file) or self._read(file, name)
            self._imported[name] = found
        return self._imported[name]

    def split(self, name: Dotted) -> tuple[Module, Dotted] | None:
        """The project's module that a name lies in, and the rest of the name."""
        if name[0] not in ("builtins", FIXTURE):
            for end in range(len(name), 0, -1):
                if module := self.module(name[:end]):
                    return module, name[end:]
        return None

    def config_of(self, name: Dotted) -> Dotted | None:
        return next((config for config in self.configs if is_under(name, config)), None)

    def resolve(self, value: Value) -> Value:
        """Follow an imported name to its definition, stopping at a declared configuration."""
        for _ in range(8):
            if not isinstance(value, Ref) or self.config_of(value.name):
                break
            for second, config in self._second_names.items():
                if is_under(value.name, second):
                    return Ref(config + value.name[len(second) :])
            found = self.split(value.name)
            if not found or not found[1]:
                break
            module, (first, *rest) = found
            value = self.global_name(module, first)
            for key in rest:
                if isinstance(value, Ref):
                    value = Ref((*value.name, key))
                else:
                    value = value.get(key) if isinstance(value, Object) else None
        return value

    def global_name(self, module: Module, name: str, depth: int = 0) -> Value:
        if name in module.names:
            return module.names[name]
        for star in module.stars if depth < 4 else ():
            source = self.module(star)
            if (*star, name) in self.configs or (
                source and self.global_name(source, name, depth + 1)
            ):
                return Ref((*star, name))
        return None

    def in_config(self, value: Value) -> Dotted | None:
        value = self.resolve(value)
        return value.name if isinstance(value, Ref) and self.config_of(value.name) else None

    def show(self, name: Dotted) -> str:
        """As a snapshot names it."""
        return ".".join(name[len(self.config_of(name) or ()) :] or name[-1:])

    def fixtures(self, module: Module) -> dict[str, Function]:
        """Those that a module's tests can request: its own, its imports' and its conftests'."""
        if module not in self._fixtures:
            found = self._fixtures.setdefault(module, {})
            folders = [p for p in module.file.parents if p.is_relative_to(self.settings.root)]
            files = (folder / "conftest.py" for folder in folders)
            if above := next((f for f in files if f != module.file and f.is_file()), None):
                found |= self.fixtures(self.load(above))
            for source in filter(None, [*map(self.module, module.stars), module]):
                for value in map(self.resolve, list(source.names.values())):
                    if isinstance(value, Function) and value.fixture:
                        found[value.fixture] = value
        return self._fixtures[module]

    def protected(self, path: str, moved: bool) -> str | None:
        if not path.isprintable() or (moved and not os.path.isabs(path)):
            return None
        real = self._real(os.path.join(self.settings.root, path))
        return real if any(disk.within(real, folder) for folder in self.settings.protect) else None

    def _note_reexports(self, config: Dotted) -> None:
        name = config
        while (found := self.split(name)) and len(found[1]) == 1:
            module, (last,) = found
            value = module.definitions.get(last) or self.global_name(module, last)
            if not isinstance(value, Ref) or value.name in self._second_names:
                break
            name = value.name
            self._second_names[name] = config


def declared_configs(settings: Settings) -> tuple[Dotted, ...]:
    """The declared ones, and each object that holds a declared path."""
    specs = [path.resolved.partition(":") for path in settings.paths if path.resolved]
    holders = [dotted(module) + dotted(rest)[:1] for module, _, rest in specs if "." in rest]
    return tuple(sorted({*map(dotted, settings.configs), *holders}))


def _python_path(root: Path) -> list[Path]:
    with suppress(OSError, KeyError):
        table = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))["tool"]["pytest"]
        entries = table.get("ini_options", table)["pythonpath"]
        return [root / e for e in (entries.split() if isinstance(entries, str) else entries)]
    return []
