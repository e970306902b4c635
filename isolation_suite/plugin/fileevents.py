"""The one audit hook: tells listeners of each Python-level file operation before it happens."""

from __future__ import annotations

import os
import sys
from _thread import _local
from stat import S_ISDIR, S_ISLNK, S_ISREG

from isolation_suite.plugin import disk
from isolation_suite.plugin.builtin import replace_os_function
from isolation_suite.plugin.disk import SEP, mode_of, paths, system

TYPE_CHECKING = False  # Every Python child of a test may load this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Listener = Callable[["FileEvent"], None]
    Events = tuple["FileEvent", ...]

CONNECT = "sqlite3.connect"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MOST_FOLDERS = 4096


class FileEvent:
    """`action` is read, write, rename, remove, rmdir, rmtree, mkdir, truncate, chmod, chown, utime,
    link, symlink or sqlite3.connect. `certain` is False where it may change nothing."""

    __slots__ = ("action", "certain", "path")

    def __init__(self, path: str, action: str, certain: bool) -> None:
        self.path = path
        self.action = action
        self.certain = certain

    def __repr__(self) -> str:
        return f"FileEvent({self.path!r}, {self.action!r}, {self.certain})"


class _Thread(_local):
    busy = False
    dir_fd: int | None = None
    follows = True


_thread = _Thread()
_listeners: list[Listener] = []
_readers: list[Listener] = []
_interests: dict[Listener, tuple[str, ...]] = {}
_wanted: tuple[str, ...] = ()
"""How the paths begin whose opening somebody must hear of."""
_command_listeners: list[Callable[[list[str], str], None]] = []
_real_folders: dict[str, str] = {}
"""Forgotten whenever a folder or symlink may move, since resolving costs more than a write."""
_handlers: dict[str, Callable[..., Events]] = {}


def subscribe(
    listener: Listener, *, reads: bool = False, prefixes: tuple[str, ...] = ("",)
) -> None:
    """A listener may raise to stop the operation. The other listeners still hear of it.

    `prefixes` saves time: the opening of a file whose path starts otherwise may go untold.
    """
    global _wanted
    _install()
    _interests[listener] = prefixes
    _wanted = sum(_interests.values(), ())
    _listeners.append(listener)
    if reads:
        _readers.append(listener)


def subscribe_to_commands(listener: Callable[[list[str], str], None]) -> None:
    """Hear the arguments and the working folder of each program that is started."""
    _install()
    _command_listeners.append(listener)


def subscribe_to_audit(event: str, listener: Callable[..., None]) -> None:
    """Hear the arguments of another audit event. A second hook would slow every `id()` call."""
    _install()

    def handle(*arguments: object) -> Events:
        listener(*arguments)
        return ()

    _handlers[event] = handle


def unsubscribe(listener: Callable[..., None]) -> None:
    for listeners in (_listeners, _readers, _command_listeners):
        if listener in listeners:
            listeners.remove(listener)
    _interests.pop(listener, None)


def database_path(database: Any) -> str | None:
    """The real file behind an SQLite name or URI. None for a database in memory."""
    name: str | None = system.fsdecode(database)
    if name and name.startswith("file:"):
        from isolation_suite.plugin.locations import file_of

        name = file_of(name)
    return _locate(name)[0] if name and name != ":memory:" else None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _handlers:
        return
    if event == "open" and type(target := arguments[0]) is str:
        # The common case, in few system calls: a plain name in a known, unwanted folder.
        if not (arguments[2] & _WRITING or _readers):
            return
        folder, _, name = target.rpartition(SEP)
        real_folder = _real_folders.get(folder) if folder else None
        if real_folder and not (real_folder + name).startswith(_wanted):
            try:
                if not system.access(target, 0, follow_symlinks=False):
                    return
                system.readlink(target)
            except (OSError, ValueError):
                return
    _tell(event, arguments)


def _tell(event: str, arguments: tuple[Any, ...]) -> None:
    thread = _thread
    if thread.busy:
        return
    thread.busy = True
    try:
        try:
            events = _handlers[event](*arguments)
        except (OSError, ValueError, TypeError):
            return  # The call itself is about to reject the same arguments.
        refusal = None
        for told in events:
            for listener in _readers if told.action == "read" else _listeners:
                try:
                    listener(told)
                except Exception as error:
                    refusal = refusal or error
        if refusal:
            raise refusal
    finally:
        thread.busy = False


def _locate(target: Any, dir_fd: int | None = None, follow: bool = True) -> tuple[str, int]:
    """The real path and its `st_mode`, 0 if missing. Raises if its folder is missing too."""
    if type(target) is not str:
        target = _described(target) if isinstance(target, int) else system.fsdecode(target)
    if not target.startswith(SEP):
        start = system.getcwd() if dir_fd is None or dir_fd < 0 else _described(dir_fd)
        target = paths.join(start, target)
    folder, _, name = target.rpartition(SEP)
    if name in ("", ".", "..") or SEP != "/":
        path = disk.real(target) if follow else disk.unfollowed(target)
        return path, mode_of(path)
    real_folder = _real_folders.get(folder)
    if real_folder is None:
        real_folder = paths.realpath(folder + SEP, strict=True).rstrip(SEP) + SEP
        if len(_real_folders) > _MOST_FOLDERS:
            _real_folders.clear()
        _real_folders[folder] = real_folder
    path = real_folder + name
    mode = mode_of(path)
    if follow and S_ISLNK(mode):
        path = disk.real(path)
        mode = mode_of(path)
    return path, mode


def _described(descriptor: int) -> str:
    path = disk.of_descriptor(descriptor)
    if path is None:
        raise ValueError(descriptor)
    return path


def _open(target: Any, _mode: str | None, flags: int) -> Events:
    writing = flags & _WRITING
    if not (writing or _readers) or isinstance(target, int):
        return ()
    path, mode = _locate(target, _thread.dir_fd)
    if not mode:
        return (FileEvent(path, "write", True),) if flags & os.O_CREAT else ()
    if not S_ISREG(mode) or (flags & os.O_EXCL and flags & os.O_CREAT):
        return ()
    if writing:
        return (FileEvent(path, "write", flags & os.O_TRUNC != 0),)
    return (FileEvent(path, "read", False),)


def _rename(source: Any, target: Any, source_fd: int, target_fd: int) -> Events:
    old, mode = _locate(source, source_fd, follow=False)
    new, replaced = _locate(target, target_fd, follow=False)
    if not S_ISREG(mode) or S_ISLNK(replaced):
        _real_folders.clear()
    if not mode or old == new:
        return ()
    return FileEvent(old, "rename", True), FileEvent(new, "rename", True)


def _removal(action: str, *, of_folder: bool) -> Callable[..., Events]:
    def handle(target: Any, dir_fd: int | None = None) -> Events:
        path, mode = _locate(target, dir_fd, follow=False)
        if not S_ISREG(mode):
            _real_folders.clear()
        if not mode or S_ISDIR(mode) != of_folder or (action == "rmdir" and system.listdir(path)):
            return ()
        return (FileEvent(path, action, True),)

    return handle


def _creation(action: str, target: Any, dir_fd: int) -> Events:
    path, mode = _locate(target, dir_fd, follow=False)
    return () if mode else (FileEvent(path, action, True),)


def _link(source: Any, target: Any, source_fd: int, target_fd: int) -> Events:
    path, mode = _locate(source, source_fd)
    created = _creation("link", target, target_fd)
    return (FileEvent(path, "link", False), *created) if mode and created else ()


def _change(action: str, target: Any, dir_fd: int | None = None) -> Events:
    path, mode = _locate(target, dir_fd, _thread.follows)
    return (FileEvent(path, action, True),) if mode else ()


def _connect(database: Any) -> Events:
    path = database_path(database)
    if path is None:
        return ()
    name = system.fsdecode(database)
    options = name.partition("?")[2].split("&") if name.startswith("file:") else []
    if "mode=ro" in options or "immutable=1" in options:
        return (FileEvent(path, "read", False),) if mode_of(path) else ()
    return (FileEvent(path, CONNECT, False),) if "mode=rw" not in options or mode_of(path) else ()


def _command(arguments: Any, folder: Any = None) -> Events:
    _real_folders.clear()
    words = arguments if isinstance(arguments, list | tuple) else [arguments]
    for listener in _command_listeners:
        listener([system.fsdecode(word) for word in words], disk.real(folder or "."))
    return ()


def _reveal_options(name: str) -> None:
    """Audit events leave out `follow_symlinks`, and the `dir_fd` of `os.open`."""
    original = getattr(os, name, None)
    if original is None:
        return

    def call(*arguments: Any, **options: Any) -> Any:
        if not options:
            return original(*arguments)
        before = _thread.dir_fd, _thread.follows
        _thread.dir_fd = options.get("dir_fd")
        _thread.follows = options.get("follow_symlinks", True)
        try:
            return original(*arguments, **options)
        finally:
            _thread.dir_fd, _thread.follows = before

    replace_os_function(name, call)


def _install() -> None:
    if _handlers:
        return
    _handlers.update(
        {
            "open": _open,
            "os.rename": _rename,
            "os.remove": _removal("remove", of_folder=False),
            "os.rmdir": _removal("rmdir", of_folder=True),
            "shutil.rmtree": _removal("rmtree", of_folder=True),
            "os.mkdir": lambda path, _mode, dir_fd: _creation("mkdir", path, dir_fd),
            "os.symlink": lambda _source, path, dir_fd: _creation("symlink", path, dir_fd),
            "os.link": _link,
            "os.truncate": lambda path, _length: _change("truncate", path),
            "os.chmod": lambda path, _mode, dir_fd: _change("chmod", path, dir_fd),
            "os.chown": lambda path, _user, _group, dir_fd: _change("chown", path, dir_fd),
            "os.utime": lambda path, _times, _ns, dir_fd: _change("utime", path, dir_fd),
            CONNECT: _connect,
            "os.system": _command,
            "os.posix_spawn": lambda _program, arguments, _env: _command(arguments),
            "subprocess.Popen": lambda _program, arguments, cwd, _env: _command(arguments, cwd),
        }
    )
    for name in ("open", "chmod", "chown", "utime"):
        _reveal_options(name)
    sys.addaudithook(_audit)
