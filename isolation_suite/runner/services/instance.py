"""One private server, as the driver sees it: a confined job with a folder of data."""

from __future__ import annotations

import marshal
import os
import socket
import stat
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from isolation_suite.errors import UsageError
from isolation_suite.model.exchange import CONTROL, DATA
from isolation_suite.model.secrets import mask
from isolation_suite.sandbox.copy.blueprint import Entry
from isolation_suite.sandbox.copy.tree import Tree
from isolation_suite.sandbox.inside import wire
from isolation_suite.sandbox.interface import Job, Sandbox

_LOOK_EVERY = 0.001
_SECONDS_TO_DIE = 5.0


class Template:
    """The data that servers start on. Its copies are reused, and only what differs is put back."""

    def __init__(self, sandbox: Sandbox, folder: Path | None = None) -> None:
        self.is_blank = folder is None
        self._sandbox, self._folder = sandbox, folder
        self._free: list[Tree] = []
        self._entries: dict[str, Entry] = {}
        for path in folder.rglob("*") if folder else ():
            mode = path.lstat().st_mode
            if not stat.S_ISSOCK(mode):
                source = os.readlink(path) if stat.S_ISLNK(mode) else str(path)
                self._entries[str(path).removeprefix(str(folder))] = Entry(mode, source)

    def take(self) -> Tree:
        try:
            tree = self._free.pop()
        except IndexError:
            folder = self._sandbox.scratch.folder("d")
            folder.chmod(stat.S_IRWXU)
            tree = Tree(folder, self._entries, self._sandbox.closing)
        tree.restore({})
        return tree

    def give_back(self, tree: Tree) -> None:
        self._free.append(tree)

    def discard(self) -> None:
        for tree in self._free:
            tree.close()
            self._sandbox.scratch.discard(Path(tree.path))
        if self._folder:
            self._sandbox.scratch.discard(self._folder)


class Instance:
    def __init__(
        self, sandbox: Sandbox, template: Template, kind: str, program: str, env: dict[str, str]
    ) -> None:
        """Returns once the server answers. `program` is a path, or a shell command."""
        self.kind, self.template = kind, template
        self._sandbox, self._lock = sandbox, threading.Lock()
        payload = marshal.dumps((kind, program, template.is_blank))
        self._process = sandbox.start(Job(payload, 0, env))
        self._tree = template.take()
        self._data = self._process.folder / DATA
        os.rename(self._tree.path, self._data)
        self._control = socket.socket(socket.AF_UNIX)
        try:
            with wire.short_path(str(self._process.folder / CONTROL)) as path:
                while self._control.connect_ex(path) and self._process.wait(0) is None:
                    time.sleep(_LOOK_EVERY)
            self._ask("start", failure="would not start")
        except BaseException:
            self.close()
            raise

    def attach(
        self, exchange: Path, name: str, where: str, *, watched: bool, keeps_requests: bool
    ) -> None:
        """From now on it serves this run, whose probe can reach it under this name."""
        with socket.socket(socket.AF_UNIX) as listener:
            with wire.short_path(str(exchange / name)) as path:
                listener.bind(path)
            listener.listen()
            self._ask("attach", where, watched, keeps_requests, descriptors=[listener.fileno()])

    def serve(self, client: socket.socket) -> socket.socket:
        """Return the channel on which the server asks whether this client may log in."""
        login_channel, far_end = socket.socketpair()
        with self._lock, client, far_end:
            wire.send(self._control, ("serve",), [client.fileno(), far_end.fileno()])
        return login_channel

    def check(self) -> None:
        """Raises `UsageError` if the server has died."""
        self._ask("check")

    def freeze(self) -> Template:
        """Stop it, and keep its data for others to start on."""
        self._ask("stop")
        self._end()
        self._tree.close()
        return Template(self._sandbox, Path(self._tree.path))

    def close(self) -> None:
        self._end()
        self.template.give_back(self._tree)

    def _end(self) -> None:
        self._control.close()
        self._process.kill()
        with suppress(FileNotFoundError):
            os.rename(self._data, self._tree.path)
        self._process.close()

    def _ask(self, *order: object, descriptors: Sequence[int] = (), failure: str = "died") -> None:
        try:
            with self._lock:
                wire.send(self._control, order, descriptors)
                wire.receive(self._control)
        except (OSError, EOFError):
            self._process.wait(_SECONDS_TO_DIE)
            raise UsageError(
                f"the private {self.kind} server {failure}, so the tests that use it cannot be "
                f"checked. Its log ends:\n\n{mask(self._process.output().strip())}"
            ) from None
