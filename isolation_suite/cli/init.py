"""`isolation-suite init`"""

from __future__ import annotations

import argparse
import asyncio
from contextlib import closing
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from isolation_suite.cli import searching
from isolation_suite.errors import Stopped, UsageError
from isolation_suite.plugin.lookup import load_settings
from isolation_suite.plugin.table import SERVICE_KINDS, read_table
from isolation_suite.project.proposal import WATCHING_VARIABLES, Proposal, propose
from isolation_suite.report.files import read_text, write_text
from isolation_suite.report.terminal import Terminal
from isolation_suite.search.lab import WHOLE
from isolation_suite.search.session import open_bench


def configure(parser: argparse.ArgumentParser) -> None:
    searching.add_project_argument(parser)
    parser.add_argument("--write", action="store_true", help="add the proposal to pyproject.toml")
    searching.add_search_options(parser)


def run(args: argparse.Namespace) -> int:
    options = searching.options_from(args)
    project = Path(options.project.folder)
    settings = load_settings(project)
    if settings.declared and settings.root != project:
        raise UsageError(f"the table in {settings.root} covers this folder: run init there")
    try:
        with (
            searching.interruptible_runner(options) as runner,
            open_bench(runner, options) as bench,
        ):
            runs = asyncio.run(bench.through(WATCHING_VARIABLES, WHOLE))
            proposal = propose(runs, project, bench.known.canon)
    except Stopped as stop:
        raise UsageError(f"the run did not end, as {stop}; nothing was changed") from None
    table = _merged("", proposal)
    with closing(Terminal()) as terminal:
        lines = table.splitlines() or ["# The tests wrote to no real file or store."]
        for path in proposal.unwritten:
            lines.append(f"# {path.variable} holds a path that no test wrote to. If it is storage:")
            lines.append(f"# [tool.isolation.paths.{path.variable}]")
            lines.append(f"# under = {tomlkit.string(path.under).as_string()}")
        if proposal.lacks_schema:
            lines.append(
                "# Tests fail for want of a schema. Give its service a command that makes it:"
            )
            lines.append("""# setup = 'psql "$DATABASE_URL" -f schema.sql'""")
        if not proposal.complete:
            lines.append("# Some tests did not run, so this may be incomplete.")
        if table and args.write:
            _write(project / "pyproject.toml", proposal)
            lines.append("# Added to pyproject.toml.")
        elif table:
            lines.append("# Nothing was changed: --write adds this to pyproject.toml.")
        for line in lines:
            terminal.line(line)
    return 0 if proposal.complete else 3


def _write(file: Path, proposal: Proposal) -> None:
    original = read_text(file) if file.exists() else ""
    try:
        text = _merged(original, proposal)
    except (TOMLKitError, ValueError) as error:
        raise UsageError(f"cannot add to {file}: {error}. Paste the table in yourself") from None
    read_table(file, text.encode(), None)
    if text != original:
        crlf = file.exists() and b"\r\n" in file.read_bytes()
        write_text(file, text.replace("\n", "\r\n") if crlf else text)


def _merged(original: str, proposal: Proposal) -> str:
    """Only adds: what the user declared, and their comments, stay."""
    document = tomlkit.parse(original)

    def table(*keys: str) -> Any:
        parent: Any = document
        for key in ("tool", "isolation", *keys):
            if key not in parent:
                inline = isinstance(parent, tomlkit.items.InlineTable)
                parent[key] = (
                    tomlkit.inline_table() if inline else tomlkit.table(is_super_table=None)
                )
            parent = parent[key]
        return parent

    def extend(keys: tuple[str, ...], key: str, values: tuple[str, ...]) -> None:
        if values:
            listed = list(table(*keys).get(key, ()))
            new = [v for v in values if not any(Path(v).is_relative_to(old) for old in listed)]
            if key not in table(*keys):
                table(*keys)[key] = tomlkit.array().multiline(len(new) > 2)
            table(*keys)[key].extend(new)

    extend((), "protect", proposal.protect)
    extend(("chroma",), "production", proposal.production)
    for path in proposal.paths:
        table("paths", path.variable).setdefault("under", path.under)
        if path.template != "{path}":
            table("paths", path.variable).setdefault("template", path.template)
    for variable, template in proposal.server:
        table("chroma", "server").setdefault(variable, template)
    for service in proposal.services:
        declared = [
            name
            for name, entry in table("services").items()
            if SERVICE_KINDS.get(entry.get("kind", name).lower()) == service.kind
        ]
        entry = table("services", next(iter(declared), service.name))
        entry.setdefault("kind", service.kind)
        if service.setup:
            entry.setdefault("setup", service.setup)
    return tomlkit.dumps(document)
