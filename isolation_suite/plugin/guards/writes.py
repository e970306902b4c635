"""The guard for an application's own write paths. In production it imports next to nothing."""

from __future__ import annotations

import os

from isolation_suite.plugin.run import active_run, has_signal


def assert_test_write_isolated(path: str | os.PathLike[str]) -> None:
    """Under a test signal, raise `IsolationError` unless `path` is disposable.

    It may be a path, an SQLite name or URL, or the URL of a server.
    """
    __tracebackhide__ = True
    if not (active_run() or has_signal()):
        return
    from isolation_suite.model.kind import Kind
    from isolation_suite.plugin import context, disk, locations
    from isolation_suite.plugin.control import Breach

    name = os.fsdecode(path)
    if locations.is_server(name):
        place = _server_in_danger(name)
        remedy = "Use a test database, or list the server in tool.isolation.chroma.disposable."
    else:
        file = locations.file_of(name)
        place = None if file is None or context.is_disposable(file) else disk.real(file)
        remedy = "Use tmp_path, or declare the variable that holds it in [tool.isolation.paths]."
    if place:
        message = f"refused a write to {place}, which is not disposable. {remedy}"
        context.refuse(Breach(Kind.PROTECTED_WRITE, place, "", "write", message))


def _server_in_danger(url: str) -> str | None:
    from isolation_suite.plugin.chroma.stores import Address, Server, Standing
    from isolation_suite.plugin.context import is_test_name

    address = Address.parse(url)
    standing, place = Server(address).verdict()
    in_test_database = is_test_name(address.prefix.rpartition("/")[2])
    safe = standing is Standing.DISPOSABLE or (standing is Standing.UNDECLARED and in_test_database)
    return None if safe else place
