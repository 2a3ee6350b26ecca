"""`DaemonClient`: the synchronous client of the socket API, made usable from an event loop."""

import asyncio
import sys
from collections.abc import Callable
from typing import TypeVar

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.following import follow_events
from infinity_daemon.client.mismatches import mismatches
from infinity_daemon.client.starting import ensure_daemon
from infinity_daemon.client.types import Event
from infinity_daemon.errors import Unavailable
from infinity_daemon.paths import Paths

T = TypeVar("T")


class DaemonClient:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._client = Client(paths.socket)
        self._was_started = False

    async def request(self, make_request: Callable[[Client], T]) -> T:
        """Make a request, and start the daemon if need be. The request must be harmless to repeat."""
        return await asyncio.to_thread(self._request, make_request)

    async def read_file(self, session_id: str, name: str) -> bytes:
        """Return one of a session's files, without starting a daemon that the user has stopped."""
        return await asyncio.to_thread(self._client.file, session_id, name)

    async def stream_events(self, session_id: str, after: int, on_event: Callable[[Event], None]) -> None:
        """Hand on a session's events until this is cancelled, or fails with an InfinityError."""
        await follow_events(self._client, session_id, after, on_event)

    def _request(self, make_request: Callable[[Client], T]) -> T:
        if not self._was_started:
            self._start()
        try:
            return make_request(self._client)
        except (Unavailable, Disconnected):
            self._start()
            return make_request(self._client)

    def _start(self) -> None:
        daemon = ensure_daemon(self._paths)
        self._was_started = True
        for warning in mismatches(daemon.status):
            print(f"warning: {warning}", file=sys.stderr)  # Editors keep an agent's standard error as its log.
