"""A thread's events for one reader: what is stored, then what happens, with nothing missed or repeated."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.records import Commit, ViewChanged
from infinity_daemon.core.status import Prompt, SessionStatus
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, InfinityError, Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.hub import Discarded, Listener
from infinity_daemon.system.paging import PAGE_RECORDS
from infinity_daemon.system.threads import entries_of

T = TypeVar("T")
MAX_BEHIND = 10_000
RETRY_SECONDS = 1


@dataclass(frozen=True, slots=True)
class View:
    view_type: str
    content: Any


ThreadEvent = Entry | Delta | Discarded | View | Prompt | SessionStatus


class Feed(Listener):
    def __init__(self, engine: Engine, thread_id: str, after: int) -> None:
        self._engine, self._id, self._after = engine, thread_id, after
        self._items: deque[Entry | Delta | Discarded | View] = deque()
        self._news = asyncio.Event()
        self._seq = 0
        self._changed = self._behind = False
        self._error: InfinityError | None = None
        self._essence: object = None
        self._prompts: tuple[Prompt, ...] = ()

    def committed(self, thread: Thread, commit: Commit) -> None:
        self._changed = True
        if thread.id == self._id and commit.last > self._seq:  # One that seemed to fail may have been replayed.
            self._behind |= commit.seq > self._seq + 1
            self._seq = commit.last
            self._add(*self._engine.hub.once(self._id, "items", lambda: _items_of(commit)))
        self._news.set()

    def reloaded(self, thread: Thread) -> None:
        if thread.id == self._id and thread.seq != self._seq:
            self._behind = True
            self._news.set()

    def status_changed(self, session_id: str, *, asks: bool) -> None:
        self._changed = True
        self._news.set()

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        if thread_id == self._id:
            self._add(piece)
            self._news.set()

    def ended(self, error: InfinityError) -> None:
        self._error = error
        self._news.set()

    def _add(self, *items: Entry | Delta | Discarded | View) -> None:
        self._items += items
        if self._behind or len(self._items) > MAX_BEHIND:  # It will catch up from the log.
            self._items.clear()
            self._behind = True

    async def batches(self) -> AsyncGenerator[list[ThreadEvent]]:
        """Each has all that has happened since the reader took the last."""
        with self._engine.hub.listening(self, self._id):
            while True:
                async for batch in self._replay():
                    yield batch
                while not self._behind:
                    self._news.clear()
                    if batch := await self._live():
                        yield batch
                    if self._error and not self._items:
                        raise self._error
                    if not (self._items or self._changed or self._behind):
                        await self._news.wait()
                yield [Discarded()]

    async def _replay(self) -> AsyncGenerator[list[ThreadEvent]]:
        threads = self._engine.threads
        thread = await self._outlasting(partial(threads.state, self._id))
        loaded = threads.logs.get(self._id)
        self._items = deque([*(View(*view) for view in thread.views.items()), *(loaded.draft if loaded else ())])
        self._changed, self._behind, last = True, False, thread.seq
        self._seq = last
        if not (loaded and loaded.is_synced):  # A reader resumes by number, so it sees nothing that could be undone.
            with suppress(Unavailable, Conflict):
                await threads.conversations.sync(self._id)
        for start in range(max(self._after, thread.base) + 1, last + 1, PAGE_RECORDS):
            end = min(start + PAGE_RECORDS - 1, last)
            yield [*await self._outlasting(partial(threads.entries, self._id, start, end))]
        self._after = last

    async def _live(self) -> list[ThreadEvent]:
        """A status comes after the messages that led to it, and before any later ones."""
        status, last = None, None
        if self._changed and not self._error:
            self._changed = False
            status, essence = await self._outlasting(self._session)
            last = next((thread.seq for thread in status.threads if thread.id == self._id), None)
        items, batch = [], list[ThreadEvent]()
        while self._items and not (last and isinstance(next_one := self._items[0], Entry) and next_one.seq > last):
            items.append(item := self._items.popleft())
            self._after = item.seq if isinstance(item, Entry) else self._after
        for thinking, group in groupby(items, lambda item: item.thinking if isinstance(item, Delta) else None):
            if len(pieces := list(group)) > 1 and thinking is not None:
                pieces = [Delta("".join(piece.text for piece in pieces if isinstance(piece, Delta)), thinking)]
            batch += pieces
        if status and not self._behind and essence != self._essence:
            batch += [*(prompt for prompt in status.prompts if prompt not in self._prompts), status]
            self._essence, self._prompts = essence, status.prompts
        return batch

    async def _outlasting(self, read: Callable[[], Awaitable[T]]) -> T:
        """An outage of the store does not end the events."""
        while True:
            try:
                return await read()
            except Unavailable:
                if self._error:
                    raise
            await self._engine.parts.clock.sleep(RETRY_SECONDS)

    async def _session(self) -> tuple[SessionStatus, object]:
        """Its status, and the part of that whose change is news."""
        lock, found = self._engine.hub.once(self._id, "status", lambda: (asyncio.Lock(), list[Any]()))
        async with lock:
            if not found:
                status = await self._engine.threads.status(session_of(self._id))
                threads = [(thread.id, thread.status, thread.waits, thread.backlogs) for thread in status.threads]
                found += status, (status.status, status.error, status.metadata, status.prompts, status.usage, threads)
        return found[0], found[1]


def _items_of(commit: Commit) -> list[Entry | View]:
    return [*entries_of(commit), *(View(r.view_type, r.content) for r in commit.records if isinstance(r, ViewChanged))]
