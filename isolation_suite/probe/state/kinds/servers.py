"""What the run's private servers hold: rows, sequences, schema objects, settings and keys."""

from __future__ import annotations

from typing import Any

from isolation_suite.model import stored
from isolation_suite.model.state import Harm, Store
from isolation_suite.model.stored import COUNTER, SLOW_COUNTER, TABLE, Stored
from isolation_suite.probe import servers
from isolation_suite.probe.state.part import Difference, Entries, Part, StateChange
from isolation_suite.probe.state.plain import BUILTINS, GONE

__builtins__ = BUILTINS

_MADE = " definition of table "


class Servers(Part):
    """Entries are by server and name. Only those that have changed are saved."""

    store = Store.SERVER
    on_disk = by_value = hurried = True

    def __init__(self) -> None:
        super().__init__(None)
        self.failure: str | None = None
        self._holders: dict[Any, str] = {}
        self._now: Entries = {}

    def read(self) -> Entries:
        self.differences()  # What came before the watch, as on import, is no test's doing.
        return {}

    def differences(self) -> list[Difference]:
        found = []
        for server in servers.running():
            try:
                changed = servers.ask(server, "look")
            except servers.Unreadable as error:
                self.failure, changed = f"the watch could not read {error}", ()
            for name, *values in changed:
                before, after = (Stored(*value) if value else GONE for value in values)
                self._now[server, name] = after
                self._holders[server, name] = (after if before is GONE else before).holder
                found += _steps((server, name), before, after)
        self.saved.update((key, after) for key, _, after in found)
        return found

    def name(self, path: str, key: Any) -> str:
        return str(key[1]).replace(" table ", _MADE if _MADE in key else " table ", 1)

    def holder(self, path: str, key: Any) -> str:
        return self._holders[key[:2]]

    def words(self, change: StateChange) -> tuple[str, ...]:
        """A table that comes, goes or gets other columns can matter to any user of its server."""
        before, after = _given(change.before), _given(change.after)
        some = before or after
        assert some
        if some.sort != TABLE or (before and after and before.text == after.text):
            return some.words
        return (some.words[0].removesuffix(" rows"),)

    def show(self, key: Any, value: Any) -> str:
        return stored.text_of(_given(value))

    def contrast(self, key: Any, before: Any, after: Any) -> tuple[str, str]:
        return stored.contrast(_given(before), _given(after))

    def harm(self, key: Any, before: Any, after: Any) -> Harm:
        if before is GONE:
            return Harm.MEDIUM
        if after is not GONE and after.sort in (COUNTER, SLOW_COUNTER):
            return Harm.LOW
        grew = after is not GONE and before.sort == TABLE and {*before.rows} < {*after.rows}
        return Harm.MEDIUM if grew else Harm.HIGH

    def is_warm_up(self, change: StateChange) -> bool:
        return change.after is not GONE and change.after.sort == SLOW_COUNTER

    def restorable(self, key: Any, before: Any, after: Any) -> bool:
        if before is GONE:
            return True
        if before.sort == TABLE:  # Columns that were added can be dropped.
            return after is not GONE and f"{after.text}\n".startswith(f"{before.text}\n")
        return bool(before.making) and (after is not GONE or before.sort == stored.OTHER)

    def write(self, key: Any, before: Any, after: Any) -> None:
        now = self._now[key[:2]]
        if GONE not in (now, before, after):
            before = stored.undone(now, before, after)
        elif now is GONE and before is not GONE and before.sort == TABLE:
            return
        servers.ask(key[0], "put", key[1], None if before is GONE else tuple(before))
        self.saved[key] = self._now[key[:2]] = before


def _steps(key: tuple[Any, str], before: Any, after: Any) -> list[Difference]:
    """A table comes and goes empty, so that its rows can be put back whoever has made it."""
    some = after if before is GONE else before
    if some.sort != TABLE or GONE not in (before, after):
        return [(key, before, after)]
    empty, made = some._replace(rows=()), (*key, _MADE)
    steps: list[Difference] = (
        [(made, GONE, empty), (key, empty, after)]
        if before is GONE
        else [(key, before, empty), (made, empty, GONE)]
    )
    return [step for step in steps if step[1] != step[2]]


def _given(value: Any) -> Stored | None:
    return None if value is GONE else value
