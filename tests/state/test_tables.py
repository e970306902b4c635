"""The tables by which two states of an SQLite database in memory are compared."""

import sqlite3

from isolation_suite.model.stored import MOST_ROWS
from isolation_suite.probe.state.kinds.tables import tables_of


def test_the_last_row_of_a_long_table_is_read():
    database = sqlite3.connect(":memory:")
    database.execute("create table t (n)")
    database.executemany("insert into t values (?)", ((n,) for n in range(MOST_ROWS + 1)))
    assert tables_of(database)["t"].rows[-1] == (MOST_ROWS,)
