"""`Broadcaster`: tells the other nodes what happens here. None of it is durable, and none of it needs to be.

Each node says which sessions its clients watch. Replies in those are passed on as they are written, and their commits
are announced at once. Other commits are announced a few times a second, for lists of sessions.
"""

import asyncio
import time
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean
from infinity_daemon.errors import Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.postgres.database import Database
from infinity_daemon.postgres.notify_payloads import CHANNEL, Broadcast, DraftPiece, to_payloads
from infinity_daemon.postgres.threads import SharedThreads
from infinity_daemon.system.events.bus import Discarded, Listener

SHORTEST_GAP_SECONDS = 0.01
LONGEST_DELAY_SECONDS = 0.25
"""How long what is not urgent waits for more to go with it."""
MISSED_HEARTBEATS = 3
"""A watch is repeated at each heartbeat, and counts as ended once this many repeats are missing."""
NOTIFY = f"select pg_notify('{CHANNEL}', payload) from unnest(%s::text[]) payload"


class RemoteWatchers:
    """The sessions that clients of other nodes watch."""

    def __init__(self, heartbeat_seconds: float) -> None:
        self._lifetime_seconds = MISSED_HEARTBEATS * heartbeat_seconds
        self._expiries: dict[str, dict[str, float]] = {}
        """The time at which each watch ends, by session and then by the watching node's run id."""

    def is_watched(self, session_id: str) -> bool:
        return session_id in self._expiries

    def add(self, session_id: str, run_id: str) -> bool:
        """Note a watch or renew it, and return whether it is new."""
        expiries = self._expiries.setdefault(session_id, {})
        is_new = run_id not in expiries
        expiries[run_id] = time.monotonic() + self._lifetime_seconds
        return is_new

    def remove(self, session_id: str, run_id: str) -> None:
        expiries = self._expiries.get(session_id, {})
        expiries.pop(run_id, None)
        if not expiries:
            self._expiries.pop(session_id, None)

    def remove_expired(self) -> None:
        now = time.monotonic()
        for session_id, expiries in list(self._expiries.items()):
            for run_id, expiry in list(expiries.items()):
                if expiry < now:
                    self.remove(session_id, run_id)


class Broadcaster(Listener):
    """Gathers what it hears into the next broadcast, which `send_forever` sends."""

    def __init__(self, database: Database, threads: SharedThreads, watchers: RemoteWatchers, run_id: str) -> None:
        self.run_id = run_id
        self._database = database
        self._threads = threads
        self._watchers = watchers
        self._next = Broadcast(run_id)
        self._has_content = asyncio.Event()
        self._is_urgent = asyncio.Event()

    # What it hears on the bus

    def committed(self, thread: Thread, commit: Commit) -> None:
        self.announce_change(thread.id, has_prompt=any(prompts(thread)))

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        # The bus also carries the pieces that other nodes have sent here, and those must not go round again.
        if not self._watchers.is_watched(session_of(thread_id)) or thread_id not in self._threads.running:
            return
        log = self._threads.logs[thread_id]
        delta = piece if isinstance(piece, Delta) else Delta("")
        position = len(log.draft) - 1
        self._next.pieces.append(DraftPiece(thread_id, log.draft_request_seq, position, delta.text, delta.thinking))
        self._schedule(is_urgent=True)

    def watching_changed(self, session_id: str, is_watched: bool) -> None:
        self._next.watching[session_id] = is_watched
        self._schedule(is_urgent=is_watched)
        if not is_watched:
            self._threads.release_watched(session_id)

    # What it is told to announce

    def announce_change(self, thread_id: str, *, has_prompt: bool = False) -> None:
        self._next.changed[thread_id] = has_prompt or self._next.changed.get(thread_id, False)
        self._schedule(is_urgent=self._watchers.is_watched(session_of(thread_id)))

    def announce_replacement(self, session_id: str, *, is_gone: bool) -> None:
        self._next.replaced[session_id] = is_gone
        self._schedule(is_urgent=True)

    def announce_failure(self, thread_id: str, error: str) -> None:
        self._next.failed[thread_id] = clean(error)
        self._schedule(is_urgent=True)

    def greet(self) -> None:
        """Ask the other nodes what they watch."""
        self._next.is_greeting = True
        self._schedule(is_urgent=True)

    def repeat_watches(self) -> None:
        for session_id in self._threads.bus.watched_sessions:
            self.watching_changed(session_id, True)

    def repeat_drafts(self, session_id: str) -> None:
        """Send all that has been written so far of the session's replies."""
        for thread_id in self._threads.running_in(session_id):
            log = self._threads.logs[thread_id]
            for position, delta in enumerate(log.draft):
                piece = DraftPiece(
                    thread_id, log.draft_request_seq, position, delta.text, delta.thinking, is_repeat=True
                )
                self._next.pieces.append(piece)
            self.announce_change(thread_id)

    # Sending

    def _schedule(self, *, is_urgent: bool) -> None:
        self._has_content.set()
        if is_urgent:
            self._is_urgent.set()

    async def send_forever(self) -> None:
        while True:
            await self._has_content.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_DELAY_SECONDS):
                    await self._is_urgent.wait()
            await self.flush()
            await asyncio.sleep(SHORTEST_GAP_SECONDS)

    async def flush(self) -> None:
        """Send what has been gathered. If that fails, the others make up for it at their next heartbeat."""
        broadcast = self._next
        self._next = Broadcast(self.run_id)
        self._has_content.clear()
        self._is_urgent.clear()
        with suppress(Unavailable):
            await self._database.rows(NOTIFY, to_payloads(broadcast))
