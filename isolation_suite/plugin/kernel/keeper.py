"""Judges the paused system calls of a run, from a process outside its filter."""

from __future__ import annotations

import errno
import marshal
from itertools import takewhile
from stat import S_ISDIR, S_ISREG

from isolation_suite.plugin import disk, proc, relay
from isolation_suite.plugin.disk import system
from isolation_suite.plugin.guards.canonical import covers, file_breach, held_by, walk
from isolation_suite.plugin.kernel import databases, messages
from isolation_suite.plugin.kernel.calls import Call, Effect, would_write
from isolation_suite.plugin.kernel.paused import Paused, Target
from isolation_suite.plugin.quietly import suppress
from isolation_suite.plugin.run import OWNER_VARIABLE, Owner

_ACTIONS = {Effect.REMOVE: "remove", Effect.MOVE: "rename", Effect.CHANGE: "a change"}


class _Session:
    """A pytest process: the run's own, a worker, or one that a test started."""

    def __init__(self, pid: int, folder: str, paths: tuple[str, ...], since: int) -> None:
        self.pid, self.folder, self.paths = pid, folder, paths
        self.since = since
        self.until: int | None = None
        """When `pytest.main()` returned, in the clock ticks that date processes."""


class Keeper:
    def __init__(self, calls: dict[int, list[Call]], host: int) -> None:
        self._calls, self._host = calls, host
        self._sessions: dict[str, _Session] = {}
        self._paths: tuple[str, ...] = ()
        self._linked: dict[tuple[int, int], str] | None = None
        self._owners: dict[int, tuple[int, str | None]] = {}
        """By thread or process id: when that started, and for whom it works."""
        self._unseen: set[str] = set()

    def judge(self, paused: Paused) -> int | None:
        for call in self._calls[paused.number]:
            try:
                if call.path is None and paused.arguments[0] == messages.DESCRIPTOR:
                    return self._hear(paused)
                if (answer := self._judge_call(paused, call)) is not None:
                    return answer
            except PermissionError as error:
                if str(error.filename).endswith(f"/{paused.pid}/mem"):
                    self._note_unseen(paused.pid)
            except Exception:  # Bad arguments, to which the kernel has its own answer.
                continue
        return None

    def _hear(self, paused: Paused) -> int:
        verb, subject, content = marshal.loads(paused.read(*paused.arguments[1:3]))
        if verb == messages.OWNER:
            pid = subject or paused.pid
            self._owners[pid] = proc.started(pid), content
        elif verb == messages.RELEASE:
            self._sessions[subject].until = content
        else:
            known = self._sessions.get(subject)
            since = known.since if known else proc.now()
            self._sessions[subject] = _Session(proc.group_of(paused.pid), subject, content, since)
            self._paths, self._linked = tuple({*self._paths, *content}), None
        return 0

    def _judge_call(self, paused: Paused, call: Call) -> int | None:
        target = paused.target(call)
        if not (path := self._at_stake(call, target, self._paths)):
            return None
        family = proc.family(paused.pid)
        sessions = self._sessions_of(family)
        paths = tuple(path for session in sessions for path in session.paths)
        if not (path := self._at_stake(call, target, paths)) or not _sees(paused.pid, path):
            return None
        with suppress(databases.Write):
            return databases.answer_reader(paused, call, target)
        if proc.started(sessions[0].pid) or proc.started(self._host):  # Or nobody is left to tell.
            program = proc.read(f"{family[0]}/comm").strip()
            breach = file_breach(path, _ACTIONS.get(call.effect, "write"), program)
            relay.append(sessions[0].folder, self._owner([paused.pid, *family]), breach)
        return -errno.EACCES

    def _at_stake(self, call: Call, target: Target, paths: tuple[str, ...]) -> str | None:
        """The canonical path that this call would change."""
        effect, status = call.effect, target.status
        if covers(paths, target.path):
            stays = effect == Effect.REMOVE and S_ISDIR(target.mode) and system.listdir(target.path)
            harmless = stays or would_write(effect, target.mode, target.flags) is False
            return None if harmless else target.path
        if effect == Effect.MOVE:
            return held_by(paths, target.path)
        if status and status.st_nlink > 1 and S_ISREG(target.mode) and call.follows:
            other_name = self._linked_files().get((status.st_dev, status.st_ino), "")
            writes = would_write(effect, target.mode, target.flags) is not False
            return other_name if writes and covers(paths, other_name) else None
        return None

    def _linked_files(self) -> dict[tuple[int, int], str]:
        if self._linked is None:
            self._linked = {(s.st_dev, s.st_ino): p for p, s in walk(self._paths) if s.st_nlink > 1}
        return self._linked

    def _sessions_of(self, family: list[int]) -> list[_Session]:
        """Those whose paths this process must leave alone, the one to report it first."""
        found = [s for s in reversed(self._sessions.values()) if self._holds(s, family)]
        return sorted(found, key=lambda s: (*family, s.pid).index(s.pid))

    def _holds(self, session: _Session, family: list[int]) -> bool:
        if session.until is None:
            return session.pid in (*family, self._host)
        younger = takewhile(lambda pid: pid != session.pid, family)
        return any(session.since <= proc.started(pid) <= session.until for pid in younger)

    def _owner(self, family: list[int]) -> Owner | None:
        """Of a thread, followed by its process and ancestors. None: whoever has the turn."""
        reporters = {session.pid for session in self._sessions.values()}
        for pid in takewhile(lambda pid: pid not in reporters, family):
            birth, owner = self._owners.get(pid, (None, None))
            if birth == proc.started(pid):
                return Owner(owner) if owner else None
            if pid in family[1:] and (owner := proc.variable(pid, OWNER_VARIABLE)):
                return Owner(owner)
        return None

    def _note_unseen(self, pid: int) -> None:
        program = proc.read(f"{pid}/comm").strip()
        if program not in self._unseen and proc.started(self._host):
            self._unseen.add(program)
            for session in self._sessions_of(proc.family(pid))[-1:]:
                with suppress(OSError):
                    relay.note_unseen(session.folder, program)


def _sees(pid: int, path: str) -> bool:
    """False in a sandbox or container that has other files under this name."""
    folder = path
    while not S_ISDIR(disk.mode_of(folder)):
        folder = disk.paths.dirname(folder)
    if system.readlink(f"/proc/{pid}/ns/mnt") == system.readlink("/proc/self/ns/mnt"):
        return True
    return disk.paths.samestat(system.stat(f"/proc/{pid}/root{folder}"), system.stat(folder))
