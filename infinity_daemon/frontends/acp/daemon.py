"""`DaemonClient`: the synchronous client of the socket API, made usable from an event loop."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.types import Event, Session
from infinity_daemon.errors import Unavailable

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Ways:
    """The behaviour that an editor shares with the terminal. The command passes it in, being a layer above."""

    start: Callable[[], Client]
    """Starts the daemon unless it is running."""
    relay: Callable[[Generator[Event, None, None], Callable[[Event], None]], Awaitable[None]]
    """Reads events in a thread, and hands each to a function on the event loop."""
    is_at_rest: Callable[[Session], bool]
    """Says whether a session has nothing more to do for now, which ends a turn."""
    describe_waits: Callable[[Session], str]
    fenced: Callable[[str], str]
    """Puts text in a Markdown code block."""
    patience_seconds: float
    """How long a turn waits for a daemon that has gone away."""


class DaemonClient:
    def __init__(self, ways: Ways) -> None:
        self.ways = ways
        self._client = Client()
        self._was_started = False

    async def request(self, make_request: Callable[[Client], T]) -> T:
        """Make a request, and start the daemon if need be. The request must be harmless to repeat."""
        return await asyncio.to_thread(self._request, make_request)

    def _request(self, make_request: Callable[[Client], T]) -> T:
        if not self._was_started:
            self._client = self.ways.start()
            self._was_started = True
        try:
            return make_request(self._client)
        except (Unavailable, Disconnected):
            return make_request(self.ways.start())

    async def read_file(self, session_id: str, name: str) -> bytes:
        """Return one of a session's files, without starting a daemon that the user has stopped."""
        return await asyncio.to_thread(self._client.file, session_id, name)

    async def stream_events(self, session_id: str, after: int, on_event: Callable[[Event], None]) -> None:
        """Hand on a session's events until this is cancelled, or fails with an InfinityError."""
        connection: socket.socket | None = None

        def remember(opened: socket.socket) -> None:
            nonlocal connection
            connection = opened

        events = self._client.events(session_id, after, self.ways.patience_seconds, on_connect=remember)
        try:
            await self.ways.relay(events, on_event)
        finally:
            # The reading thread would hold the stream until its next event, and an open stream mutes notifications.
            if connection is not None:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
