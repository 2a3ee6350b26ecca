"""Stores that last as long as their objects, for tests and throwaway agents."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.records import Commit, Created
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict
from infinity_daemon.stores.base import (
    Due,
    Listed,
    SessionPart,
    file_name,
    id_taken,
    no_file,
    no_thread,
    overtaken,
)
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint


class InMemoryConversationStore:
    def __init__(self) -> None:
        self._logs: dict[str, list[Commit]] = {}
        self._busy: dict[str, None] = {}
        self._deadlines: dict[str, float] = {}
        self._files: dict[tuple[str, str], bytes] = {}
        self._kept: dict[str, str] = {}
        self._claimed = False

    def _last(self, thread_id: str) -> int:
        return self._logs[thread_id][-1].last if thread_id in self._logs else 0

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        first = isinstance(commit.records[0], Created)
        if not (first and parent_of(thread_id) is None) and session_of(thread_id) not in self._logs:
            raise no_thread(thread_id)
        if self._last(thread_id) != (0 if first else commit.seq - 1):
            raise overtaken(thread_id)
        if busy:
            self._busy[thread_id] = None
        self._logs.setdefault(thread_id, []).append(commit)

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        if (log := self._logs.get(thread_id)) is None:
            raise no_thread(thread_id)
        stop = None if end is None else bisect_right(log, end, key=lambda commit: commit.seq)
        return log[bisect_left(log, start, key=lambda commit: commit.last) : stop]

    async def sync(self, thread_id: str) -> None:
        pass

    async def rest(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        if self._last(thread_id) == seq:
            self._busy.pop(thread_id, None)
            if wake_at is not None:
                self._deadlines[thread_id] = wake_at

    async def busy(self) -> list[str]:
        return list(self._busy)

    async def take_due(self, now: float, limit: int) -> Due:
        due = [id for id, at in self._deadlines.items() if at <= now][:limit]
        for id in due:
            del self._deadlines[id]
            self._busy[id] = None
        return Due(due, min(self._deadlines.values(), default=None))

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        cursors = sorted((f"{log[0].at:017.3f}_{id}", id) for id, log in self._logs.items() if parent_of(id) is None)
        return [Listed(id, mark) for mark, id in reversed(cursors) if cursor is None or mark < cursor][:limit]

    async def find(self, prefix: str) -> list[str]:
        return sorted(id for id in self._logs if id.startswith(prefix) and parent_of(id) is None)

    async def threads(self, session_id: str) -> list[str]:
        return sorted(id for id in self._logs if session_of(id) == session_id)

    async def files(self, session_id: str) -> list[str]:
        return sorted(name for session, name in self._files if session == session_id)

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        given = [part async for part in parts]
        if session_id in self._logs:
            raise id_taken(session_id)
        for part in given:
            if isinstance(part, bytes):
                self._files[session_id, file_name(part)] = part
            else:
                self._logs.setdefault(part[0], []).extend(part[1])

    async def delete(self, thread_id: str) -> None:
        self._logs = {id: log for id, log in self._logs.items() if thread_id not in (id, session_of(id))}
        self._files = {key: data for key, data in self._files.items() if key[0] != thread_id}

    async def put_file(self, session_id: str, data: bytes) -> str:
        if session_id not in self._logs:
            raise no_thread(session_id)
        name = file_name(data)
        self._files[session_id, name] = data
        return name

    async def get_file(self, session_id: str, name: str) -> bytes:
        if (data := self._files.get((session_id, name))) is None:
            raise no_file(name)
        return data

    async def keep(self, name: str, value: str) -> str:
        return self._kept.setdefault(name, value)

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        if self._claimed:
            raise Conflict("Another system is already running on this store.")
        self._claimed = True
        try:
            yield
        finally:
            self._claimed = False


class InMemoryStateStore:
    def __init__(self) -> None:
        self._checkpoints: dict[str, bytes] = {}

    async def load(self, thread_id: str) -> Thread | None:
        return decode_checkpoint(data) if (data := self._checkpoints.get(thread_id)) else None

    async def save(self, thread: Thread) -> None:
        self._checkpoints[thread.id] = encode_checkpoint(thread)

    async def delete(self, thread_id: str) -> None:
        self._checkpoints = {id: data for id, data in self._checkpoints.items() if thread_id not in lineage(id)}
