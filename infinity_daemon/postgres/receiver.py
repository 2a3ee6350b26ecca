"""`Receiver`: a node's one listening connection. It passes on to this node's clients what the others broadcast."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from psycopg.sql import SQL, Identifier

from infinity_daemon.core.ids import session_of
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.postgres.broadcast import Broadcaster, RemoteWatchers
from infinity_daemon.postgres.database import Database
from infinity_daemon.postgres.notify_payloads import CHANNEL, Broadcast, DraftPiece, PayloadReader
from infinity_daemon.postgres.threads import SharedThreads

RECONNECT_SECONDS = 0.2
INBOX_CHANNEL = "infinity_inbox"
"""The channel on which the schema's `send` names a thread that has a ticket already, and now a new input too."""
Handler = Callable[[str], object]
"""Takes the payload of a notification."""


class Receiver:
    def __init__(
        self,
        database: Database,
        threads: SharedThreads,
        watchers: RemoteWatchers,
        broadcaster: Broadcaster,
        wake: Callable[[str], None],
    ) -> None:
        """`wake` has a thread look at its inbox, if it runs here."""
        self.has_connected = asyncio.Event()
        self._database = database
        self._threads = threads
        self._bus = threads.bus
        self._watchers = watchers
        self._broadcaster = broadcaster
        self._wake = wake
        self._reader = PayloadReader()
        self._received: asyncio.Queue[Broadcast] = asyncio.Queue()

    async def listen_forever(self, more_channels: Mapping[str, Handler], on_connected: Callable[[], None]) -> None:
        """Listen, and connect again after an outage. Whatever was sent before `on_connected` has been missed."""
        handlers = {**more_channels, INBOX_CHANNEL: self._wake, CHANNEL: self._take_payload}
        while True:
            with suppress(Unavailable):
                async with self._database.connection() as connection:
                    for channel in handlers:
                        await connection.execute(SQL("listen {}").format(Identifier(channel)))
                    self._reader = PayloadReader()
                    on_connected()
                    self.refresh()
                    self._broadcaster.greet()
                    self.has_connected.set()
                    async for notification in connection.notifies():
                        handlers[notification.channel](notification.payload)
            await asyncio.sleep(RECONNECT_SECONDS)

    def _take_payload(self, payload: str) -> None:
        broadcast = self._reader.take(payload)
        if broadcast and broadcast.run_id != self._broadcaster.run_id:
            self._received.put_nowait(broadcast)

    def refresh(self) -> None:
        """Make up for broadcasts that were lost, or never sent because a node died just after a commit."""
        self._watchers.remove_expired()
        self._broadcaster.repeat_watches()
        watched = [thread_id for thread_id in self._threads.logs if self._bus.is_watched_here(thread_id)]
        self._received.put_nowait(Broadcast(self._broadcaster.run_id, changed=dict.fromkeys(watched, False)))

    async def relay_forever(self) -> None:
        """Act on the broadcasts in order. That may read logs, which must not hold up the listening connection."""
        while True:
            broadcast = await self._received.get()
            self._note_watches(broadcast)
            self._relay_replacements(broadcast.replaced)
            await self._relay_changes(broadcast.changed)
            self._relay_failures(broadcast.failed)
            for piece in broadcast.pieces:  # These come last, since they reply to what the commits have asked.
                self._relay_piece(piece)

    def _note_watches(self, broadcast: Broadcast) -> None:
        if broadcast.is_greeting:
            self._broadcaster.repeat_watches()
        for session_id, is_watched in broadcast.watching.items():
            if not is_watched:
                self._watchers.remove(session_id, broadcast.run_id)
            elif self._watchers.add(session_id, broadcast.run_id):
                self._broadcaster.repeat_drafts(session_id)

    def _relay_replacements(self, replaced: dict[str, bool]) -> None:
        for session_id, is_gone in replaced.items():
            for thread_id in self._threads.running_in(session_id):
                self._wake(thread_id)  # It then finds that its ticket is gone.
            if is_gone:
                self._bus.deleted(session_id)
            else:
                self._bus.status_changed(session_id)

    async def _relay_changes(self, changed: dict[str, bool]) -> None:
        watched = [thread_id for thread_id in changed if self._bus.is_watched_here(thread_id)]
        await asyncio.gather(*map(self._read_new_commits, watched))
        for thread_id, has_prompt in changed.items():
            self._bus.status_changed(session_of(thread_id), has_prompt=has_prompt)

    async def _read_new_commits(self, thread_id: str) -> None:
        with suppress(InfinityError):
            await self._threads.state(thread_id)  # This tells the thread's listeners of each.

    def _relay_failures(self, failed: dict[str, str]) -> None:
        for thread_id, error in failed.items():
            self._bus.end_session(thread_id, InfinityError(error))
            self._bus.status_changed(session_of(thread_id))

    def _relay_piece(self, piece: DraftPiece) -> None:
        log = self._threads.logs.get(piece.thread_id)
        if log is None or log.thread is None or log.id in self._threads.running:
            return
        if log.thread.request_seq != piece.request_seq:
            return
        if piece.position <= 0 and not piece.is_repeat:  # The draft has been discarded, or begins anew.
            log.discard_draft()
        # After a lost piece the rest are left out, since a draft with a hole would mislead. The message still comes.
        if piece.position == len(log.draft) and log.thread.needs_model:
            log.extend_draft(piece.request_seq, Delta(piece.text, piece.thinking))
