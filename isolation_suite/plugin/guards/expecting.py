"""For tests of the guards themselves."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from isolation_suite.plugin import context, relay
from isolation_suite.plugin.control import control
from isolation_suite.plugin.run import NOBODY


@contextmanager
def expect_refusal() -> Iterator[list[str]]:
    """Require that a guard refuses something in this block, and do not fail the test for it.

    After the block, the list holds the messages, those of the block's children included.
    """
    run = context.current_run()
    messages: list[str] = []
    listener, control.on_breach = control.on_breach, None
    earlier, run.breaches = run.breaches, []
    earlier_elsewhere = relay.take(run.folder)
    error = None
    try:
        yield messages
    except (context.IsolationError, sqlite3.DatabaseError, PermissionError) as raised:
        error = raised
    finally:
        breaches = [*run.breaches, *relay.take(run.folder)]
        messages += [breach.signed(owner or NOBODY) for owner, breach in breaches]
        control.on_breach, run.breaches = listener, earlier
        for owner, breach in earlier_elsewhere:
            relay.append(run.folder, owner, breach)
    if not messages:
        raise error or AssertionError("no guard refused anything in this block")
