"""Follows work to the threads, pools and children that do it, so that it keeps its owner.

A timer's write then belongs to the test that set the timer, and a pool's to the test that handed
in the task, whichever test is running when it happens.
"""

from __future__ import annotations

import os
import sys
from functools import partial, wraps

from isolation_suite.plugin.builtin import Builtin
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.imports import after_import
from isolation_suite.plugin.kernel import messages
from isolation_suite.plugin.run import (
    OWNER_VARIABLE,
    RUN_VARIABLE,
    Owner,
    Run,
    active_run,
    sessions,
    thread,
)

TYPE_CHECKING = False  # Most Python children of a test load this module, and `typing` is slow.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_following: list[bool] = []
_told_child = [True]
"""At first the variable may be the one that this process inherited."""


def current() -> Owner | None:
    """None where that is not known, and the running test is the best guess."""
    if thread.owner is not None:
        return thread.owner
    run, processes = active_run(), sys.modules.get("multiprocessing.process")
    if run is None or (
        run.reporter != system.getpid() and processes and processes.parent_process()
    ):
        return None  # A pool's worker that we did not follow serves whoever asks.
    return run.owner


def become(owner: str | None) -> None:
    """From now on this thread works for `owner`."""
    if owner != thread.owner:
        thread.owner = None if owner is None else Owner(owner)
        messages.tell(messages.OWNER, 0, owner and str(owner))


def before_child(*_: object) -> None:
    """The child is told through a variable that it inherits, and `os.environ` does not show."""
    if run := active_run():
        run.wake()
    if run in sessions and RUN_VARIABLE not in os.environ:
        forget_child()  # The test has cleared the environment, and its child must see that.
    elif owner := current():
        _told_child[:] = [True]
        system.putenv(OWNER_VARIABLE, owner)


def forget_child() -> None:
    """Or a program that C code starts later would be taken for that owner's."""
    if _told_child:
        _told_child.clear()
        system.unsetenv(OWNER_VARIABLE)


def after_child(pid: int) -> None:
    """It may have inherited none."""
    if _following and (owner := current()):
        messages.tell(messages.OWNER, pid, str(owner))


def follow() -> None:
    """Wrap the standard library's ways to hand work on. Safe to call again."""
    if not _following and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    _following[:] = [True]
    follow_programs()
    after_import("threading", _follow_threads)
    after_import("concurrent.futures.thread", _follow_thread_pools)
    after_import("concurrent.futures.process", _follow_process_pools)
    after_import("multiprocessing.pool", _follow_pools)
    after_import("multiprocessing.process", _follow_processes)


def follow_programs() -> None:
    """The part of `follow` that costs nothing until a program is started."""
    after_import("os", _follow_os)
    after_import("multiprocessing.util", _follow_spawning)


def _follow_os(module: Any) -> None:
    """Its ways to start a program pass the variables on as they are."""
    for name in ("system", "posix_spawn", "posix_spawnp"):
        if original := getattr(module, name, None):
            setattr(module, name, Builtin(partial(_announced, original), original, "os"))
    if hasattr(module, "register_at_fork"):
        module.register_at_fork(before=before_child)


def _follow_spawning(module: Any) -> None:
    module.spawnv_passfds = wraps(module.spawnv_passfds)(partial(_announced, module.spawnv_passfds))


def _announced(start: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    before_child()
    return start(*arguments, **options)


def _after_fork() -> None:
    run = active_run()
    owner, thread.owner = thread.owner or (run.owner if run else None), None
    become(owner)


class _Task:
    """A function that is called for the owner who handed it in, in any thread or process."""

    def __init__(self, function: Callable[..., Any], owner: str) -> None:
        self.__wrapped__, self._owner = function, owner

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        become(self._owner)
        return self.__wrapped__(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


class _Greeting:
    """Unpickled in a new process, it makes that process work for the owner."""

    def __init__(self, owner: str) -> None:
        self._owner = owner

    def __reduce__(self) -> tuple[Callable[[str], None], tuple[str]]:
        return become, (self._owner,)


def _wrap_tasks(cls: Any, *names: str) -> None:
    def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def hand_in(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if (owner := current()) and arguments:
                arguments = (_Task(arguments[0], str(owner)), *arguments[1:])
            elif owner and "func" in options:
                options["func"] = _Task(options["func"], str(owner))
            return original(self, *arguments, **options)

        return hand_in

    for name in names:
        setattr(cls, name, wrapped(getattr(cls, name)))


def _follow_thread_pools(module: Any) -> None:
    _wrap_tasks(module.ThreadPoolExecutor, "submit")


def _follow_process_pools(module: Any) -> None:
    _wrap_tasks(module.ProcessPoolExecutor, "submit")


def _follow_pools(module: Any) -> None:
    maps = ("map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
    _wrap_tasks(module.Pool, "apply_async", *maps)


def _follow_processes(module: Any) -> None:
    original = module.BaseProcess.start

    @wraps(original)
    def start(self: Any) -> Any:
        if owner := current():
            self._isolation_greeting = _Greeting(str(owner))
        try:
            return original(self)
        finally:
            vars(self).pop("_isolation_greeting", None)

    module.BaseProcess.start = start


def _follow_threads(module: Any) -> None:
    original, begin = module.Thread.start, module.Thread._bootstrap_inner
    starting: dict[int, tuple[Run | None, Owner | None]] = {}

    @wraps(original)
    def start(self: Any) -> Any:
        starting[id(self)] = active_run(), current()
        try:
            return original(self)
        finally:  # `start` returns only once the thread has begun.
            starting.pop(id(self), None)

    @wraps(begin)
    def bootstrap(self: Any) -> Any:
        thread.run, owner = starting.get(id(self), (None, None))
        become(owner)
        return begin(self)

    module.Thread.start, module.Thread._bootstrap_inner = start, bootstrap
