"""Config snapshots: restore the leaves that a test names, and fail it for those it does not.

Public names: `snapshot.ConfigSnapshot` (a context manager), `snapshot.ConfigLeakError`, and
`fixtures.TakeSnapshot` (the type of the `config_snapshot` fixture).

Every pytest run imports this package and `fixtures`, so neither imports the rest until it is used.
"""
