"""How the fuzzer steers the plugin and hears of what it catches."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from isolation_suite.model.kind import Kind
    from isolation_suite.plugin.run import Owner


class Breach(NamedTuple):
    """A refused write, or a declared path that left its worker's folder."""

    kind: Kind
    target: str
    """The file, the store's folder or address, or the declared expression."""
    before: str
    """For a path that moved, where it was. Otherwise empty."""
    after: str
    """What was tried, such as `create_collection 'test-memory-1'`, or where the path is now."""
    message: str
    """The cause and the remedy, for the user."""

    def signed(self, owner: Owner) -> str:
        """The message, after the name of whoever asked."""
        if owner.teardown:
            return f"the teardown of fixture {owner.fixture!r}: {self.message}"
        fixture = f", in fixture {owner.fixture!r}" if owner.fixture else ""
        return f"{owner.test}{fixture}: {self.message}" if owner.test else self.message


class Control:
    """Set before `pytest_load_initial_conftests`. The defaults are plain pytest's."""

    enforce: bool = True
    """False where the project does not have the plugin: no file is guarded and no test is failed
    by us. The Chroma guard still refuses, and breaches are still told."""
    bind: bool = True
    """False: no storage variable is bound or checked."""
    unbound: tuple[str, ...] = ()
    """Declared variables to leave unset and unchecked."""
    protect: tuple[str, ...] = ()
    """More real paths. A Chroma store beneath one is production; files are not guarded."""
    sandboxed: bool = False
    """The sandbox sees what shells and C code write, so the kernel guard and witness stay off."""
    name_of: Callable[[Any], str] = attrgetter("nodeid")
    """The name by which a test or a file owns what it does."""
    on_breach: Callable[[Breach, Owner], None] | None = None
    """Called in the pytest process before the test's last report, for its children's too."""


control = Control()
