"""What nodes tell each other through LISTEN and NOTIFY. None of it is durable, and none of it needs to be.

Each node says which sessions its clients watch. Replies to those are passed on as they are written, and their commits
are announced at once. Other commits are announced a few times a second, for lists of sessions.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from psycopg.sql import SQL, Identifier

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.postgres.bulletins import Bulletin, Piece, Reader, payloads
from infinity_daemon.postgres.database import Database
from infinity_daemon.postgres.threads import SharedThreads
from infinity_daemon.system.events.bus import Discarded, Listener

PROMPT_SECONDS = 0.01
LEISURELY_SECONDS = 0.25
MISSED_BEATS = 3


class Watchers(dict[str, dict[str, float]]):
    """By session: the other nodes that watch it, and until when that holds."""

    def add(self, session_id: str, node: str, until: float) -> bool:
        is_new = node not in self.setdefault(session_id, {})
        self[session_id][node] = until
        return is_new

    def remove(self, session_id: str, node: str) -> None:
        self.get(session_id, {}).pop(node, None)
        if not self.get(session_id, True):
            del self[session_id]

    def expire(self) -> None:
        now = time.monotonic()
        for session_id, node in [(id, node) for id, nodes in self.items() for node, at in nodes.items() if at < now]:
            self.remove(session_id, node)


class News(Listener):
    def __init__(
        self, database: Database, threads: SharedThreads, watchers: Watchers, node: str, beat_seconds: float
    ) -> None:
        self._database, self._threads, self._bus, self._node = database, threads, threads.bus, node
        self._lasts_seconds = MISSED_BEATS * beat_seconds
        self._watchers = watchers
        self._next = Bulletin(node)
        self._reader = Reader()
        self.listening = asyncio.Event()
        self._due, self._urgent = asyncio.Event(), asyncio.Event()
        self._heard: asyncio.Queue[Bulletin] = asyncio.Queue()

    # Telling

    def committed(self, thread: Thread, commit: Commit) -> None:
        self.changed(thread.id, asks=any(prompts(thread)))

    def changed(self, thread_id: str, *, asks: bool = False) -> None:
        self._next.changed[thread_id] = asks or self._next.changed.get(thread_id, False)
        self._tell(urgent=session_of(thread_id) in self._watchers)

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        if session_of(thread_id) in self._watchers and thread_id in self._threads.running:
            loaded = self._threads.logs[thread_id]
            delta = piece if isinstance(piece, Delta) else Delta("")
            self._next.pieces.append(
                Piece(thread_id, loaded.draft_request_seq, len(loaded.draft) - 1, delta.text, delta.thinking, False)
            )
            self._tell(urgent=True)

    def watching_changed(self, session_id: str, is_watched: bool) -> None:
        self._next.watching[session_id] = is_watched
        self._tell(urgent=is_watched)
        if not is_watched:
            self._threads.let_go(session_id)

    def replaced(self, session_id: str, *, gone: bool) -> None:
        self._next.replaced[session_id] = gone
        self._tell(urgent=True)

    def failed(self, thread_id: str, trouble: str) -> None:
        self._next.failed[thread_id] = clean(trouble)
        self._tell(urgent=True)

    def beat(self) -> None:
        """Say again what is watched here, and look at it, in case a node died between a commit and its news."""
        self._watchers.expire()
        self._repeat_watches()
        watched = {id: False for id in self._threads.logs if self._threads.is_watched_here(id)}
        self._heard.put_nowait(Bulletin(None, changed=watched))

    def _repeat_watches(self) -> None:
        for session_id in self._bus.watched_sessions:
            self.watching_changed(session_id, True)

    def _tell(self, *, urgent: bool) -> None:
        self._due.set()
        if urgent:
            self._urgent.set()

    async def tell(self) -> None:
        while True:
            await self._due.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(LEISURELY_SECONDS):
                    await self._urgent.wait()
            await self.flush()
            await asyncio.sleep(PROMPT_SECONDS)

    async def flush(self) -> None:
        news, self._next = self._next, Bulletin(self._node)
        self._due.clear()
        self._urgent.clear()
        with suppress(Unavailable):
            await self._database.rows("select pg_notify('infinity_news', p) from unnest(%s::text[]) p", payloads(news))

    # Hearing

    async def listen(self, others: Mapping[str, Callable[[str], object]], on_connected: Callable[[], None]) -> None:
        """`others` has more channels, each with what takes its payloads."""
        handlers = {**others, "infinity_news": self._hear}
        while True:
            with suppress(Unavailable):
                async with self._database.connection() as connection:
                    for channel in handlers:
                        await connection.execute(SQL("listen {}").format(Identifier(channel)))
                    on_connected()
                    self.beat()
                    self._reader, self._next.is_new = Reader(), True
                    self._tell(urgent=True)
                    self.listening.set()
                    async for notice in connection.notifies():
                        handlers[notice.channel](notice.payload)
            await asyncio.sleep(0.2)

    def _hear(self, payload: str) -> None:
        if bulletin := self._reader.take(payload):
            self._heard.put_nowait(bulletin)

    async def relay(self, wake: Callable[[str], None]) -> None:
        while True:
            if (news := await self._heard.get()).node != self._node:
                await self._take(news, wake)

    async def _take(self, news: Bulletin, wake: Callable[[str], None]) -> None:
        threads, bus, node = self._threads, self._bus, news.node or ""
        if news.is_new:
            self._repeat_watches()
        for session_id, is_watched in news.watching.items():
            if not is_watched:
                self._watchers.remove(session_id, node)
            elif self._watchers.add(session_id, node, time.monotonic() + self._lasts_seconds):
                self._repeat_drafts(session_id)
        for session_id, gone in news.replaced.items():
            for thread_id in [id for id in threads.running if session_of(id) == session_id]:
                wake(thread_id)
            bus.deleted(session_id) if gone else bus.status_changed(session_id)
        await asyncio.gather(*map(self._catch_up, filter(threads.is_watched_here, news.changed)))
        for thread_id, asks in news.changed.items():
            bus.status_changed(session_of(thread_id), has_prompt=asks)
        for thread_id, trouble in news.failed.items():
            if threads.is_watched_here(thread_id):
                bus.end_session(thread_id, InfinityError(trouble))
            bus.status_changed(session_of(thread_id))
        for thread_id, cue, place, text, thinking, is_repeat in news.pieces:
            loaded = threads.logs.get(thread_id)
            if loaded and loaded.thread and loaded.thread.request_seq == cue and thread_id not in threads.running:
                if place <= 0 and not is_repeat:
                    loaded.discard_draft()
                if place == len(loaded.draft) and loaded.thread.needs_model:
                    loaded.extend_draft(cue, Delta(text, thinking))

    async def _catch_up(self, thread_id: str) -> None:
        with suppress(InfinityError):
            await self._threads.state(thread_id)

    def _repeat_drafts(self, session_id: str) -> None:
        for thread_id in self._threads.running:
            if session_of(thread_id) == session_id:
                loaded = self._threads.logs[thread_id]
                self._next.pieces += [
                    Piece(thread_id, loaded.draft_request_seq, n, d.text, d.thinking, True)
                    for n, d in enumerate(loaded.draft)
                ]
                self.changed(thread_id)
