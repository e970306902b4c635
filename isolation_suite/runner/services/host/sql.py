"""What the SQL servers share: which tables a test may have read, by its statements."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from isolation_suite.model.sql import find_writes
from isolation_suite.model.stored import MOST_ROWS, TABLE, Row, Stored
from isolation_suite.runner.services.host.server import Server, TooLarge

_NAME = r"""(?:[`"]?\w+[`"]?\.)?[`"]?\w+[`"]?"""
_WIPES = re.compile(
    rf"(?is)(?:truncate(?:\s+table)?|drop\s+table(?:\s+if\s+exists)?|delete\s+from)\s+"
    rf"({_NAME}(?:\s*,\s*{_NAME})*)(?:\s+(?:restart|continue|identity|cascade))*"
)
_READS_NO_ROWS = re.compile(
    r"(?is)(begin|start|commit|rollback|savepoint|release|set\s[^(]*$|show|use|describe|discard)\b"
    r"|create\s+table\s+if\s+not\s+exists\s+\S+\s*\(|$"
    r"|select\s+(?:\d+|'[^']*'|@@[\w.]+|(?:pg_catalog\.)?(?:version|database|current_schema)\(\))"
    r"(?:\s+as\s+\w+)?$|select\s+set_config\("
)
_MOST_WORDS = 60
_ASKED_FOR = Path("asked-for")


class Statement(NamedTuple):
    database: str
    text: str


class SqlServer(Server):
    def __init__(self, kind: str, program: str, folder: Path) -> None:
        super().__init__(kind, program, folder)
        self.statement_log = self.log
        self.has_written = False
        self._read_so_far = 0
        self._statements: list[Statement] = []
        self._unreturned_log = ""
        """What `take_mutations` has read from the log, and `new_statements` has not returned."""
        self._tables: set[str] = set()

    def is_first_request(self, database: str) -> bool:
        """A database that was asked for before and is gone was dropped, and stays so."""
        asked_for = _ASKED_FOR.read_text().split("\0") if _ASKED_FOR.exists() else []
        _ASKED_FOR.write_text("\0".join({*asked_for, database}))
        return database not in asked_for

    def new_statements(self) -> str:
        """Return the text that the log has gained since the last call."""
        self._read_log()
        text, self._unreturned_log = self._unreturned_log, ""
        return text

    def take_mutations(self) -> set[tuple[str, str]]:
        self._read_log()
        statements, self._statements = self._statements, []
        return {
            (f"{self.kind} database {statement.database}{self.where}", operation)
            for statement in statements
            for operation in find_writes(statement.text)
        }

    def _read_log(self) -> None:
        with self.statement_log.open("rb") as log:
            log.seek(self._read_so_far)
            text = log.read().decode(errors="replace")
            self._read_so_far = log.tell()
        self._statements += self.parse_log(text)
        self._unreturned_log += text

    def uses(self) -> dict[str, bool]:
        """A table that it empties before it uses any is not among those that it reads."""
        words, wiped = {self.word(): self.has_written}, set[str]()
        statements, self._statements, self.has_written = self._statements, [], False
        for each in (part.strip() for _, text in statements for part in text.split(";")):
            if wipes := _WIPES.fullmatch(each):
                wiped.update(map(self._table_word, wipes[1].split(",")))
            elif not _READS_NO_ROWS.match(each):
                rest = self._tables - wiped
                few = wiped and len(rest) <= _MOST_WORDS
                return words | dict.fromkeys(rest if few else [self.word("rows")], False)
        return words

    def parse_log(self, text: str) -> Iterator[Statement]:
        """Yield the statements in this new part of `statement_log`."""
        raise NotImplementedError

    def table(self, bare: Stored, name: str, rows: list[Row]) -> Stored:
        if len(rows) > MOST_ROWS:
            raise TooLarge(f"the table {name} has more than {MOST_ROWS:,} rows")
        self._tables.add(word := self._table_word(name))
        return bare._replace(sort=TABLE, rows=tuple(rows), words=(self.word("rows"), word))

    def _table_word(self, name: str) -> str:
        return self.word("table " + name.rpartition(".")[2].strip('`" \n\t').lower())
