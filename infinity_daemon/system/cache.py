"""Keeps threads in memory for a little while after their last use."""

import asyncio
from collections.abc import Awaitable, Callable

from infinity_daemon.system.clock import Timer
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.threads import Loaded

CACHED_THREADS = 256
CACHED_SECONDS = 30


class Cache:
    def __init__(self, engine: Engine, tasks: Tasks, put_away: Callable[[Loaded], Awaitable[None]]) -> None:
        """`put_away` is given each thread whose time is up, and drops it."""
        self._threads, self._clock, self._tasks, self._on_old = engine.threads, engine.parts.clock, tasks, put_away
        self._unused: dict[str, float] = {}
        """Loaded threads that nothing is using, and since when, oldest first."""
        self._sweep = Timer(self._clock, self._start_sweeping)
        self._sweeping = self._closed = False
        self._threads.on_unused = self._note_unused

    def _note_unused(self, loaded: Loaded) -> None:
        self._unused.pop(loaded.id, None)
        if self._closed or not (loaded.indexed or (loaded.thread and loaded.thread.seq)):
            self._threads.drop(loaded)
            return
        self._unused[loaded.id] = now = self._clock.now()
        self._sweep.no_later_than(now + CACHED_SECONDS)
        if len(self._unused) > CACHED_THREADS:
            self._start_sweeping()

    def _start_sweeping(self) -> None:
        if not self._sweeping:
            self._sweeping = True
            self._tasks.start(self._sweep_old())

    async def _sweep_old(self) -> None:
        try:
            while old := self._old():
                await asyncio.gather(*map(self._put_away, old))
        finally:
            self._sweeping = False
        if self._unused:
            self._sweep.no_later_than(next(iter(self._unused.values())) + CACHED_SECONDS)

    def _old(self) -> list[str]:
        surplus, now = len(self._unused) - CACHED_THREADS * 3 // 4, self._clock.now()
        return [
            id for n, (id, since) in enumerate(self._unused.items()) if n < surplus or since + CACHED_SECONDS <= now
        ]

    async def _put_away(self, thread_id: str) -> None:
        self._unused.pop(thread_id, None)
        if (loaded := self._threads.loaded.get(thread_id)) and not loaded.users:
            await self._on_old(loaded)

    async def close(self) -> None:
        await asyncio.gather(*map(self._put_away, list(self._threads.loaded)))
        self._closed = True
        self._sweep.cancel()
