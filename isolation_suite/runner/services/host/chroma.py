"""The stand-in for Chroma servers. Its program is an interpreter that has chromadb."""

from __future__ import annotations

import socket
from pathlib import Path

from isolation_suite.plugin.chroma.server import launch
from isolation_suite.runner.services.host.server import Server, on_loopback


class Chroma(Server):
    def start(self, *, is_new: bool) -> None:
        launched = launch(Path.cwd(), keep=True, python=self.program)
        self.log, self._port = launched.log, launched.port
        self._process = launched.process

    def connect(self) -> socket.socket:
        return on_loopback(self._port)
