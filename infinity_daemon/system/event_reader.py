"""`EventReader`: a thread's events for one reader. First what is stored, then what happens, none missed or repeated."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.records import Commit, ViewChanged
from infinity_daemon.core.status import Prompt, SessionStatus
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, InfinityError, Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.events.bus import Discarded, Listener
from infinity_daemon.system.paging import in_pages
from infinity_daemon.system.threads import entries_of

T = TypeVar("T")
MAX_BEHIND = 10_000
RETRY_SECONDS = 1


@dataclass(frozen=True, slots=True)
class View:
    """The content of one of a thread's views. None means that the view has gone."""

    view_type: str
    content: Any


ThreadEvent = Entry | Delta | Discarded | View | Prompt | SessionStatus
_Pending = Entry | Delta | Discarded | View


class EventReader(Listener):
    def __init__(self, engine: Engine, thread_id: str, after: int) -> None:
        self._engine = engine
        self._id = thread_id
        self._given_seq = after
        """The number of the last message that the reader has been given."""
        self._heard_seq = 0
        """The number of the last record that this has heard of."""
        self._pending: deque[_Pending] = deque()
        self._is_behind = False
        """True if events have been missed, so that the log has to be read again."""
        self._status_is_stale = False
        self._given_status: SessionStatus | None = None
        self._error: InfinityError | None = None
        self._news = asyncio.Event()

    # Listening

    def committed(self, thread: Thread, commit: Commit) -> None:
        self._status_is_stale = True
        is_new = thread.id == self._id and commit.last > self._heard_seq  # A doubtful commit may have been replayed.
        if is_new:
            self._is_behind |= commit.seq > self._heard_seq + 1
            self._heard_seq = commit.last
            views = [View(view.view_type, view.content) for view in commit.records if isinstance(view, ViewChanged)]
            self._add(*entries_of(commit), *views)
        self._news.set()

    def reloaded(self, thread: Thread) -> None:
        if thread.id == self._id and thread.seq != self._heard_seq:
            self._is_behind = True
            self._news.set()

    def status_changed(self, session_id: str, *, has_prompt: bool) -> None:
        self._status_is_stale = True
        self._news.set()

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        if thread_id == self._id:
            self._add(piece)
            self._news.set()

    def ended(self, error: InfinityError) -> None:
        self._error = error
        self._news.set()

    def _add(self, *events: _Pending) -> None:
        self._pending += events
        if self._is_behind or len(self._pending) > MAX_BEHIND:
            self._pending.clear()
            self._is_behind = True

    # Reading

    async def batches(self) -> AsyncGenerator[list[ThreadEvent]]:
        """Yield lists of events. Each has all that has happened since the reader took the last."""
        with self._engine.bus.listening(self, self._id):
            while True:
                async for batch in self._stored_batches():
                    yield batch
                while not self._is_behind:
                    self._news.clear()
                    if batch := await self._live_batch():
                        yield batch
                    if self._error and not self._pending:
                        raise self._error
                    if not (self._pending or self._status_is_stale or self._is_behind):
                        await self._news.wait()
                yield [Discarded()]

    async def _stored_batches(self) -> AsyncGenerator[list[ThreadEvent]]:
        threads = self._engine.threads
        thread = await self._despite_outages(partial(threads.state, self._id))
        log = threads.logs.get(self._id)
        last = thread.seq
        stretches = thread.messages.stretches(max(self._given_seq, thread.base) + 1, last)
        self._pending = deque(View(view_type, content) for view_type, content in thread.views.items())
        self._pending += log.draft if log else ()
        self._heard_seq = last
        self._is_behind = False
        self._status_is_stale = True
        if not (log and log.is_synced):  # A reader resumes by number, so it must see nothing that could be undone.
            with suppress(Unavailable, Conflict):
                await threads.conversations.sync(self._id)
        for start, end in in_pages(stretches):
            yield [*await self._despite_outages(partial(threads.entries, self._id, start, end))]
        self._given_seq = last

    async def _live_batch(self) -> list[ThreadEvent]:
        """Return what is pending. A status comes after the messages that led to it, and before any later ones."""
        if self._error or not self._status_is_stale:
            return self._take_pending(until_seq=None)
        self._status_is_stale = False
        status = await self._despite_outages(partial(self._engine.threads.status, session_of(self._id)))
        batch = self._take_pending(next((thread.seq for thread in status.threads if thread.id == self._id), None))
        before = self._given_status
        if not self._is_behind and (before is None or _essence(status) != _essence(before)):
            batch += [prompt for prompt in status.prompts if before is None or prompt not in before.prompts]
            batch.append(status)
            self._given_status = status
        return batch

    def _take_pending(self, until_seq: int | None) -> list[ThreadEvent]:
        """Remove and return the pending events up to a record, with each run of deltas joined into one."""
        taken: list[ThreadEvent] = []
        while self._pending:
            event = self._pending[0]
            if isinstance(event, Entry):
                if until_seq and event.seq > until_seq:
                    break
                self._given_seq = event.seq
            self._pending.popleft()
            previous = taken[-1] if taken else None
            if isinstance(event, Delta) and isinstance(previous, Delta) and previous.thinking == event.thinking:
                taken[-1] = Delta(previous.text + event.text, event.thinking)
            else:
                taken.append(event)
        return taken

    async def _despite_outages(self, read: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await read()
            except Unavailable:
                if self._error:
                    raise
            await self._engine.dependencies.clock.sleep(RETRY_SECONDS)


def _essence(status: SessionStatus) -> object:
    """Return the part of a status whose change is news. Times and record numbers change with every commit."""
    threads = [vars(thread) | {"seq": None} for thread in status.threads]
    return status.status, status.error, status.metadata, status.prompts, status.usage, threads
