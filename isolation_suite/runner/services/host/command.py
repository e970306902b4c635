"""Any other server, which the project's table says how to start. Its data is not read."""

from __future__ import annotations

import os
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path

from isolation_suite.model.exchange import DATA
from isolation_suite.plugin.chroma.server import free_port
from isolation_suite.runner.services.host.server import Server, on_loopback


class Command(Server):
    def __init__(self, kind: str, program: str, folder: Path) -> None:
        super().__init__(kind, program, folder)
        self._project, self._data, self._port = os.getcwd(), folder / DATA, free_port()

    def arguments(self) -> Sequence[str]:
        command = self.program.replace("{port}", str(self._port))
        return "/bin/sh", "-c", command.replace("{data}", shlex.quote(str(self._data)))

    def folder(self) -> str:
        return self._project

    def connect(self) -> socket.socket:
        return on_loopback(self._port)
