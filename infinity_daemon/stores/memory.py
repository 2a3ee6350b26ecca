"""Stores that last as long as their objects, for tests and throwaway agents."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from infinity_daemon.core.ids import is_within, parent_of, session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict
from infinity_daemon.stores.base import (
    Due,
    Listed,
    SessionPart,
    StoredValue,
    file_name,
    id_taken,
    no_file,
    no_thread,
    overtaken,
    time_key,
)
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint


@dataclass(slots=True)
class _Session:
    logs: dict[str, list[Commit]] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    values: dict[str, bytes] = field(default_factory=dict)


class InMemoryConversationStore:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._system = _Session()
        """The holder of the system's own values."""
        self._busy: dict[str, None] = {}
        """The threads that have work. Unlike a set, a dict keeps their order, so that a run can be repeated."""
        self._deadlines: dict[str, float] = {}
        self._is_claimed = False

    def _session(self, thread_id: str | None) -> _Session:
        """Return a thread's session, to read from. One that is not there is empty."""
        if thread_id is None:
            return self._system
        return self._sessions.get(session_of(thread_id)) or _Session()

    def _existing_session(self, thread_id: str | None) -> _Session:
        if thread_id is not None and session_of(thread_id) not in self._sessions:
            raise no_thread(thread_id)
        return self._session(thread_id)

    def _last_seq(self, thread_id: str) -> int:
        log = self._session(thread_id).logs.get(thread_id)
        return log[-1].last if log else 0

    # Logs

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        if commit.is_first and parent_of(thread_id) is None:
            self._sessions.setdefault(thread_id, _Session())
        session = self._existing_session(thread_id)
        follows_seq = 0 if commit.is_first else commit.seq - 1
        if self._last_seq(thread_id) != follows_seq:
            raise overtaken(thread_id)
        if busy:
            self._busy[thread_id] = None
        session.logs.setdefault(thread_id, []).append(commit)

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        log = self._session(thread_id).logs.get(thread_id)
        if log is None:
            raise no_thread(thread_id)
        first = bisect_left(log, start, key=lambda commit: commit.last)
        stop = None if end is None else bisect_right(log, end, key=lambda commit: commit.seq)
        return log[first:stop]

    async def sync(self, thread_id: str) -> None:
        pass

    # Files

    async def put_file(self, session_id: str, data: bytes) -> str:
        name = file_name(data)
        self._existing_session(session_id).files[name] = data
        return name

    async def get_file(self, session_id: str, name: str) -> bytes:
        data = self._session(session_id).files.get(name)
        if data is None:
            raise no_file(name)
        return data

    async def files(self, session_id: str) -> list[str]:
        return sorted(self._session(session_id).files)

    # The index of work

    async def mark_idle(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        if self._last_seq(thread_id) == seq:
            self._busy.pop(thread_id, None)
            if wake_at is not None:
                self._deadlines[thread_id] = wake_at

    async def busy(self) -> list[str]:
        return list(self._busy)

    async def take_due(self, now: float, limit: int) -> Due:
        due = [thread_id for thread_id, at in self._deadlines.items() if at <= now][:limit]
        for thread_id in due:
            del self._deadlines[thread_id]
            self._busy[thread_id] = None
        return Due(due, min(self._deadlines.values(), default=None))

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        if self._is_claimed:
            raise Conflict("Another system is already running on this store.")
        self._is_claimed = True
        try:
            yield
        finally:
            self._is_claimed = False

    # The catalog of sessions

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        listed = [Listed(id, time_key(session.logs[id][0].at, id)) for id, session in self._sessions.items()]
        listed.sort(key=lambda session: session.cursor, reverse=True)
        return [session for session in listed if cursor is None or session.cursor < cursor][:limit]

    async def find(self, prefix: str) -> list[str]:
        return sorted(session_id for session_id in self._sessions if session_id.startswith(prefix))

    async def mentioning(self, thread_ids: list[str], text: str) -> set[str]:
        return set(thread_ids)  # This may name too many, since the caller searches each.

    async def threads(self, session_id: str) -> list[str]:
        return sorted(self._session(session_id).logs)

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        session = _Session()
        async for part in parts:
            if isinstance(part, bytes):
                session.files[file_name(part)] = part
            elif isinstance(part, StoredValue):
                session.values[part.key] = part.value
            else:
                thread_id, commits = part
                session.logs.setdefault(thread_id, []).extend(commits)
        if session_id in self._sessions:
            raise id_taken(session_id)
        self._sessions[session_id] = session

    async def delete(self, thread_id: str) -> None:
        if parent_of(thread_id):
            self._session(thread_id).logs.pop(thread_id, None)
        else:
            self._sessions.pop(thread_id, None)

    # Values

    async def get_value(self, session_id: str | None, key: str) -> bytes | None:
        return self._session(session_id).values.get(key)

    async def set_value(self, session_id: str | None, key: str, value: bytes | None, *, durable: bool = True) -> None:
        if value is None:
            self._session(session_id).values.pop(key, None)
        else:
            self._existing_session(session_id).values[key] = value

    async def swap_value(self, session_id: str | None, key: str, expected: bytes | None, value: bytes) -> bool:
        values = self._existing_session(session_id).values
        if values.get(key) != expected:
            return False
        values[key] = value
        return True

    async def list_values(
        self, session_id: str | None, prefix: str, after: str = "", limit: int | None = None
    ) -> list[StoredValue]:
        values = self._session(session_id).values
        keys = sorted(key for key in values if key.startswith(prefix) and key > after)
        return [StoredValue(key, values[key]) for key in keys[:limit]]


class InMemoryStateStore:
    def __init__(self) -> None:
        self._checkpoints: dict[str, bytes] = {}

    async def load(self, thread_id: str) -> Thread | None:
        return decode_checkpoint(self._checkpoints.get(thread_id, b""))

    async def save(self, thread: Thread) -> None:
        self._checkpoints[thread.id] = encode_checkpoint(thread)

    async def delete(self, thread_id: str) -> None:
        if parent_of(thread_id):
            self._checkpoints.pop(thread_id, None)
            return
        for doomed in [other for other in self._checkpoints if is_within(other, thread_id)]:
            del self._checkpoints[doomed]
