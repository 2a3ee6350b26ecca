"""Requests to the daemon from an event loop, and the ways that this client shares with the terminal's."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.types import Event, Session
from infinity_daemon.errors import Unavailable

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Ways:
    start: Callable[[], Client]
    """Starts the daemon unless it is running."""
    relay: Callable[[Generator[Event, None, None], Callable[[Event], None]], Awaitable[None]]
    is_at_rest: Callable[[Session], bool]
    describe_waits: Callable[[Session], str]
    fenced: Callable[[str], str]
    patience_seconds: float
    """How long a turn waits for a daemon that has gone away."""


class Daemon:
    def __init__(self, ways: Ways) -> None:
        self.ways, self.client = ways, Client()
        self._was_started = False

    async def ask(self, request: Callable[[Client], T]) -> T:
        """Starts the daemon if need be. The request must be harmless to repeat."""
        return await asyncio.to_thread(self._ask, request)

    def _ask(self, request: Callable[[Client], T]) -> T:
        if not self._was_started:
            self.client, self._was_started = self.ways.start(), True
        try:
            return request(self.client)
        except (Unavailable, Disconnected):
            return request(self.ways.start())
