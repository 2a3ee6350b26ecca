"""`ThreadCache`: keeps threads in memory for a little while after their last use."""

import asyncio
from collections.abc import Awaitable, Callable

from infinity_daemon.system.clock import Timer
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.thread_log import ThreadLog

CACHED_THREADS = 256
CACHED_SECONDS = 30


class ThreadCache:
    def __init__(self, engine: Engine, tasks: Tasks, evict: Callable[[ThreadLog], Awaitable[None]]) -> None:
        """`evict` is given each thread whose time is up, and drops it."""
        self._threads = engine.threads
        self._clock = engine.dependencies.clock
        self._tasks = tasks
        self._evict = evict
        self._unused_since: dict[str, float] = {}
        """The threads in memory that nothing is using, oldest first."""
        self._timer = Timer(self._clock, self._start_sweeping)
        self._is_sweeping = False
        self._is_closed = False
        self._threads.on_unused = self._note_unused

    async def close(self) -> None:
        await asyncio.gather(*map(self._evict_if_unused, list(self._threads.logs)))
        self._is_closed = True
        self._timer.cancel()

    def _note_unused(self, log: ThreadLog) -> None:
        self._unused_since.pop(log.id, None)
        is_worth_keeping = log.may_be_indexed or (log.thread and log.thread.seq)
        if self._is_closed or not is_worth_keeping:
            self._threads.drop(log)
            return
        now = self._clock.now()
        self._unused_since[log.id] = now
        self._timer.no_later_than(now + CACHED_SECONDS)
        if len(self._unused_since) > CACHED_THREADS:
            self._start_sweeping()

    def _start_sweeping(self) -> None:
        if not self._is_sweeping:
            self._is_sweeping = True
            self._tasks.start(self._sweep())

    async def _sweep(self) -> None:
        try:
            while expired := self._expired():
                await asyncio.gather(*map(self._evict_if_unused, expired))
        finally:
            self._is_sweeping = False
        if self._unused_since:
            self._timer.no_later_than(min(self._unused_since.values()) + CACHED_SECONDS)

    def _expired(self) -> list[str]:
        """Return the threads whose time is up, and enough of the oldest to leave a quarter of the cache free."""
        surplus = len(self._unused_since) - CACHED_THREADS * 3 // 4
        now = self._clock.now()
        expired = []
        for place, (thread_id, since) in enumerate(self._unused_since.items()):
            # A time far ahead comes from a clock that has since been set back.
            if place < surplus or since + CACHED_SECONDS <= now or since > now + CACHED_SECONDS:
                expired.append(thread_id)
        return expired

    async def _evict_if_unused(self, thread_id: str) -> None:
        self._unused_since.pop(thread_id, None)
        log = self._threads.logs.get(thread_id)
        if log and not log.users:
            await self._evict(log)
