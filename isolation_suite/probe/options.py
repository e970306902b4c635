"""Reads the project's pytest options, and overrides those that would defeat a run shape."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import pytest

from isolation_suite.model.events import Setup
from isolation_suite.probe.names import Names
from isolation_suite.probe.state.calls import IS_CHEAP

# Option: the value that keeps a run serial, whole and in order, and the argument that sets it.
_SERIAL: dict[str, tuple[object, str | None]] = {
    "numprocesses": (0, "-n0"),
    "maxfail": (0, "--maxfail=0"),
    "randomly_reorganize": (False, "--randomly-dont-reorganize"),
    "random_order_enabled": (False, "--random-order-bucket=none"),
    "random_order_bucket": ("none", None),
    "loadgroup": (False, None),  # Before 3.9, xdist then adds the group to each id.
    "lf": (False, "--cache-clear"),
    "failedfirst": (False, "--cache-clear"),
    "newfirst": (False, None),
    "stepwise": (False, None),
    "usepdb": (False, None),
}


def describe(config: pytest.Config, names: Names) -> Setup:
    """Call before `override`."""
    option, plugins = config.option, config.pluginmanager
    serial = [arg for name, (_, arg) in _SERIAL.items() if arg and getattr(option, name, None)]
    chosen = (getattr(option, f"random_order_{name}", "default:") for name in ("seed", "bucket"))
    if not all(str(value).startswith("default:") for value in chosen):  # Either switches it on.
        serial.append("--random-order-bucket=none")
    if getattr(option, "cov_source", None):
        serial.append("--no-cov")  # A few tests never reach `fail_under`.
    given = tuple(option.file_or_dir or ())
    addopts = config.getini("addopts")
    if any(word in given for word in addopts):
        serial += ["-o", "addopts=" + shlex.join(w for w in addopts if w not in given)]
    folder = config.invocation_params.dir
    return Setup(
        roots=tuple(names.path(folder / arg) for arg in config.args),
        given_paths=given,
        serial_args=tuple(dict.fromkeys(serial)),
        has_xdist=plugins.has_plugin("xdist") or plugins.has_plugin("xdist.plugin"),
        conftests=tuple(
            names.path(folder / name)
            for name, _ in plugins.list_name_plugin()
            if os.path.basename(name) == "conftest.py"
        ),
        dist=getattr(option, "dist", "no"),
        installed=f"{crc32(ascii([sys.version, *sorted(_installed())]).encode()):x}",
        traces_cheaply=IS_CHEAP,
    )


def _installed() -> Iterator[str]:
    """Each package with its version. Those of editable ones change with every commit."""
    for folder in filter(lambda path: path.endswith("-packages"), sys.path):
        for info in Path(folder).glob("*-info"):
            origin = info / "direct_url.json"
            editable = origin.exists() and b'"editable"' in origin.read_bytes()
            yield info.name.partition("-")[0] if editable else info.name


def override_early(option: argparse.Namespace) -> None:
    """pytest-cov starts before the other options are parsed."""
    option.no_cov = True


def override(option: argparse.Namespace, workers: int) -> None:
    for name, (value, _) in _SERIAL.items():
        if hasattr(option, name):
            setattr(option, name, value)
    option.continue_on_collection_errors = True
    option.tbstyle = "value"  # Formatting a traceback costs more than most tests.
    if workers:
        option.numprocesses, option.maxprocesses, option.maxworkerrestart = workers, None, "0"
        option.dist = "load"


def cache_locations(items: list[pytest.Item]) -> None:
    """Each fork would otherwise compute them again, in a fifteenth of a quick test's time."""
    for item in items:
        if isinstance(item, pytest.Function):
            with suppress(Exception):  # The test's own report will raise it again.
                item.location  # noqa: B018


def skip_progress(config: pytest.Config) -> None:
    """Nobody reads it, and printing it takes a tenth of a quick test's time."""
    terminal, hooks = config.pluginmanager.get_plugin("terminalreporter"), config.hook
    for hook in (hooks.pytest_runtest_logstart, hooks.pytest_runtest_logreport):
        for implementation in hook.get_hookimpls():
            if implementation.plugin is terminal:
                implementation.function = lambda *_: None  # type: ignore[misc]
