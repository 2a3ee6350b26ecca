"""Brings the synchronous client's events into an event loop."""

import asyncio
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress

from infinity_daemon.client.types import Event


async def relay(events: Generator[Event, None, None], handle: Callable[[Event], None]) -> None:
    """Read on a thread of its own, which holds up no exit and ends at the first event after this is cancelled."""
    loop, queue, is_over = asyncio.get_running_loop(), asyncio.Queue[Event | Exception](), threading.Event()

    def read() -> None:
        with closing(events), suppress(RuntimeError):  # The loop may have closed.
            try:
                while not is_over.is_set():
                    loop.call_soon_threadsafe(queue.put_nowait, next(events))
            except Exception as error:
                loop.call_soon_threadsafe(queue.put_nowait, error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while not isinstance(item := await queue.get(), Exception):
            handle(item)
        raise item
    finally:
        is_over.set()
