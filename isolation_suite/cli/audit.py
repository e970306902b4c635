"""`isolation-suite audit`: lists the test-named collections of a Chroma store, changing nothing."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.wording import format_count
from isolation_suite.plugin.chroma.inventory import Inventory, read_folder, read_server
from isolation_suite.plugin.context import is_test_name
from isolation_suite.report.text import inert


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="PATH|URL", help="a store's folder, or a server's address")
    server = parser.add_argument_group("for a server")
    server.add_argument(
        "--tenant",
        action="append",
        default=[],
        metavar="NAME",
        help="check this tenant instead of the one that the server offers; may be repeated",
    )
    server.add_argument(
        "--database",
        action="append",
        default=[],
        metavar="NAME",
        help="check this database instead of all that can be listed; may be repeated",
    )
    server.add_argument(
        "--token-variable",
        metavar="NAME",
        help="the environment variable that holds the server's token, such as CHROMA_API_KEY",
    )


def run(args: argparse.Namespace) -> int:
    inventory = _read(args)
    found = sorted(c for c in inventory.collections if is_test_name(c.name))
    for collection in found:
        print(inert(f"{collection.tenant}/{collection.database}/{collection.name}"))
    checked = format_count(len(inventory.collections), "collection")
    databases = format_count(inventory.databases, "database")
    summary = f"{len(found):,} test-named of {checked} in {databases}."
    print(inert(f"{summary} {inventory.limits}".rstrip()))
    return 1 if found else 0


def _read(args: argparse.Namespace) -> Inventory:
    if "://" not in args.store:
        if args.tenant or args.database or args.token_variable:
            raise UsageError("A folder is always checked whole. Leave out the server's options.")
        return read_folder(Path(args.store).expanduser())
    token = os.environ.get(args.token_variable, "").strip() if args.token_variable else None
    if token is not None and not (token and token.isascii() and token.isprintable()):
        raise UsageError("The variable given to --token-variable is not set to a token.")
    return read_server(args.store, args.tenant, args.database, token)
