"""`follow_events`: brings a thread's events from the synchronous client into an event loop."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NoReturn

from infinity_daemon.client.api import Client
from infinity_daemon.client.resources.threads import PATIENCE_SECONDS
from infinity_daemon.client.types import Event


async def follow_events(
    client: Client,
    thread_id: str,
    after: int,
    on_event: Callable[[Event], None],
    patience_seconds: float = PATIENCE_SECONDS,
) -> NoReturn:
    """Hand each event of `Client.events` to `on_event`, until this is cancelled or the stream raises an error."""
    loop = asyncio.get_running_loop()
    queue = asyncio.Queue[Event | Exception]()
    is_over = threading.Event()
    connection: socket.socket | None = None

    def remember(opened: socket.socket) -> None:
        nonlocal connection
        connection = opened

    def read() -> None:
        events = client.events(thread_id, after, patience_seconds, on_connect=remember)
        with closing(events), suppress(RuntimeError):  # The loop may have closed.
            try:
                while not is_over.is_set():
                    loop.call_soon_threadsafe(queue.put_nowait, next(events))
            except Exception as error:
                loop.call_soon_threadsafe(queue.put_nowait, error)

    # A thread of the loop's own pool would hold up the program's exit.
    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            event = await queue.get()
            if isinstance(event, Exception):
                raise event
            on_event(event)
    finally:
        is_over.set()
        # The reader would hold the stream until its next event, and an open stream mutes notifications.
        if connection is not None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
