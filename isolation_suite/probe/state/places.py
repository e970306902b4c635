"""Whose code a module is, and how a path is written so that it reads the same in every run."""

from __future__ import annotations

import os
import re
import sys
from enum import Enum, auto
from types import FrameType
from typing import Any

from isolation_suite.model.exchange import EXCHANGE
from isolation_suite.plugin.disk import SEP, paths, real, within
from isolation_suite.probe.state.plain import BUILTINS, loaded

__builtins__ = BUILTINS

_TOOLS = frozenset(
    "__main__ _pytest pytest pluggy py xdist execnet iniconfig pygments coverage hypothesis "  # noqa: SIM905
    "pyfakefs isolation_suite _distutils_hack _virtualenv".split()
)
_NUMBERED = re.compile(
    r"""pytest-of-[^/]+/pytest-\d+(?:/popen-gw\d+)?(?:/([^/'"\s]*?)\d+(?![^/'"\s]))?"""
    r"""|(?<=<tmp>/tmp)[a-z0-9_]{8}(?![a-z0-9_])|(?<=/isolation-suite-)[0-9a-f]{16}"""
    r"""|(?<=/isolation-sandbox-)[a-z0-9_]{8}"""
)
_OURS = paths.dirname(paths.dirname(paths.dirname(__file__)))
_NUMBERED_PREFIXES = ("pytest-of-", "<tmp>/tmp", "/isolation-s")
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}|(?<= id=')\d{9,}")


def find_source_file(frame: FrameType) -> str:
    """Return the file of the frame's module, or "" if its code was compiled from something else.

    pytest's cached bytecode keeps the path that the project had when it was written.
    """
    source, name = frame.f_globals.get("__file__"), frame.f_code.co_filename.rpartition(SEP)[2]
    return source if type(source) is str and source.rpartition(SEP)[2] == name else ""


class Origin(Enum):
    PROJECT = auto()
    LIBRARY = auto()
    STANDARD = auto()
    TOOL = auto()
    """pytest, its plugins and we ourselves, whose state is no test's doing."""


class Places:
    def __init__(self, project: str) -> None:
        self.project = real(project)
        self.home = real(os.path.expanduser("~"))
        self.temp = real(os.getenv("TMPDIR") or "/tmp")
        own = os.getenv(EXCHANGE)
        self.exchanges = [real(paths.dirname(own))] if own else []
        """The folder in which runs report to the runner."""
        self.basetemp = ""
        """Set where `--basetemp` or an xdist controller chose it."""
        self.test_files: set[str] = set()
        self.random_names: set[str] = set()
        """What `tempfile` made up."""
        self.plugins: set[str] = set()
        self._folders = {self.temp: "<tmp>", self.home: "~", self.project: "."}
        longest_first = sorted(self._folders.keys() - {SEP}, key=len, reverse=True)
        either = "|".join(map(re.escape, longest_first))
        self._folder = re.compile(rf"(?<![\w./>~-])({either})(/|(?![\w.-]))")
        self._origins: dict[str, Origin] = {}
        self._files: dict[str, bool] = {}
        self._packages: dict[str, bool] = {}

    def origin(self, module: str, namespace: dict[str, Any] | None = None) -> Origin:
        if namespace is None and module in self._origins:
            return self._origins[module]
        namespace = namespace or loaded(module)
        package = module.partition(".")[0]
        if self.is_project_code(namespace) and package != "isolation_suite":
            origin = Origin.PROJECT
        elif (
            package in _TOOLS
            or package.startswith(("pytest_", "__editable__", "_hypothesis"))
            or (module in self.plugins and not self._is_installed_copy(package))
        ):
            origin = Origin.TOOL
        elif package in sys.stdlib_module_names:
            origin = Origin.STANDARD
        elif self._is_installed_copy(package):
            origin = Origin.PROJECT
        else:
            origin = Origin.LIBRARY
        if namespace:
            self._origins[module] = origin
        return origin

    def is_plugin(self, module: str) -> bool:
        return self.origin(module) is Origin.TOOL and module.partition(".")[0] not in _TOOLS

    def is_project_code(self, namespace: dict[str, Any]) -> bool:
        file = namespace.get("__file__")
        if type(file) is not str:
            return False
        if file not in self._files:
            inside = within(file, self.project) or (
                "-packages" not in file
                and not within(file, sys.base_prefix + SEP + "lib")
                and within(real(file), self.project)
            )
            self._files[file] = inside and "-packages" + SEP not in file[len(self.project) :]
        return self._files[file]

    def is_loose(self, file: str) -> bool:
        """No version number stands for it, as with a package that is installed as editable."""
        return "-packages" + SEP not in file and not within(file, _OURS)

    def is_test_code(self, namespace: dict[str, Any]) -> bool:
        file = namespace.get("__file__")
        return type(file) is str and (file in self.test_files or file.endswith(SEP + "conftest.py"))

    def _is_installed_copy(self, package: str) -> bool:
        """Under tox the project's own package is imported from site-packages."""
        if package not in self._packages:
            self._packages[package] = bool(package) and any(
                paths.isfile(paths.join(self.project, folder, package, "__init__.py"))
                for folder in ("", "src")
            )
        return self._packages[package]

    def canonical(self, text: str) -> str:
        """`text` without the folders and addresses that differ from run to run."""
        if SEP in text:
            if self.basetemp:
                text = text.replace(self.basetemp, self.temp + "/pytest-of-user/pytest-0")
            # Searching for a substring is many times faster than these patterns.
            if any(folder in text for folder in self._folders):
                text = self._folder.sub(self._short, text)
            for name in self.random_names:
                text = text.replace(name, "*")
            if any(prefix in text for prefix in _NUMBERED_PREFIXES):
                text = _NUMBERED.sub(lambda found: found[1] or "*", text)
        return _ADDRESS.sub("...", text) if " at 0x" in text or " id='" in text else text

    def _short(self, found: re.Match[str]) -> str:
        short = self._folders[found[1]]
        return "" if short == "." and found[2] else short + found[2]
